/* A peer: a bare hash table of buckets, in shards that each have a process-shared mutex. It knows a
 * key by its 64-bit hash, and never frees one. */
#include "tests/bench/locked.h"

enum { SHARDS = 64 };

struct entry {
    uint64_t hash, full_at_ns;
};

struct table {
    struct {
        _Alignas(64) pthread_mutex_t mutex;
    } locks[SHARDS];
    struct entry entries[];
};

static struct table *table;
static size_t shard_size;

static void open_table(const struct setting *setting)
{
    shard_size = power_of_two_from(2 * 3 * setting->callers / SHARDS + 16);
    table = map_shared(setting->place, sizeof *table + SHARDS * shard_size * sizeof(struct entry));
    for (int i = 0; setting->worker == 0 && i < SHARDS; i++)
        share_mutex(&table->locks[i].mutex);
}

static inline bool spend(unsigned tier, const char *key, size_t size, uint64_t now_ns)
{
    uint64_t hash = XXH3_64bits_withSeed(key, size, tier);
    size_t shard = hash % SHARDS, place = hash / SHARDS & (shard_size - 1);
    struct entry *entries = &table->entries[shard * shard_size];
    pthread_mutex_lock(&table->locks[shard].mutex);
    while (entries[place].hash && entries[place].hash != hash)
        place = (place + 1) & (shard_size - 1);
    entries[place].hash = hash;
    bool admitted = spend_locked(&entries[place].full_at_ns, now_ns);
    pthread_mutex_unlock(&table->locks[shard].mutex);
    return admitted;
}

static inline bool check(const struct arrival *arrival)
{
    return check_each_tier(spend, arrival);
}

DEFINE_RUN(check)

const struct contender table_contenders[] = {{"table", open_table, run_check}, {0}};
