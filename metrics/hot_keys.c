/* The Space-Saving sketch, split into small sets so that counting a key costs one short scan.
 *
 * A new key replaces the lightest of its set and inherits that weight, so a heavy key cannot be
 * displaced by a flood of light ones. Only the weight counted since its arrival is reported. */
#include "metrics/hot_keys.h"

#include <glib.h>
#include <math.h>

#include "proto/hash.h"

enum { SETS = 128, WAYS = 8 };

/* One request fades below this in three minutes. */
#define WEIGHT_SHOWN_MIN 0.05
/* Keeps a key's first request from reading as a high rate. */
#define SECONDS_MIN 5.0

struct entry {
    uint64_t hash;
    double weight, inherited;
    double refused, seconds; /* since its arrival, and decayed like the weight */
    uint8_t size;
    char name[HOT_KEY_NAME_MAX];
};

struct hot_keys {
    uint64_t seed;
    struct entry entries[SETS * WAYS];
};

struct hot_keys *hot_keys_new(uint64_t seed)
{
    struct hot_keys *keys = g_new0(struct hot_keys, 1);
    keys->seed = seed;
    return keys;
}

void hot_keys_free(struct hot_keys *keys)
{
    g_free(keys);
}

static struct entry *own_or_lightest(struct entry *set, uint64_t hash)
{
    struct entry *lightest = set;
    for (struct entry *entry = set; entry < set + WAYS; entry++) {
        if (entry->hash == hash)
            return entry;
        if (entry->weight < lightest->weight)
            lightest = entry;
    }
    return lightest;
}

void hot_keys_count(struct hot_keys *keys, const struct key_name *name, double weight, bool refused)
{
    size_t size = MIN(name->size, HOT_KEY_NAME_MAX);
    uint64_t hash = XXH3_64bits_withSeed(name->bytes, size, keys->seed);
    struct entry *entry = own_or_lightest(&keys->entries[hash % SETS * WAYS], hash);
    if (entry->hash != hash || entry->weight - entry->inherited < WEIGHT_SHOWN_MIN) {
        *entry = (struct entry){hash, entry->weight, entry->weight, .size = (uint8_t)size};
        memcpy(entry->name, name->bytes, size);
    }
    entry->weight += weight;
    entry->refused += refused ? weight : 0;
}

void hot_keys_age(struct hot_keys *keys, double seconds)
{
    double kept = exp(-seconds / HOT_KEYS_MEMORY_SECONDS);
    for (struct entry *entry = keys->entries; entry < keys->entries + SETS * WAYS; entry++) {
        if (entry->weight < WEIGHT_SHOWN_MIN / 2) /* or it would end as a slow subnormal */
            continue;
        entry->weight *= kept;
        entry->inherited *= kept;
        entry->refused *= kept;
        entry->seconds += (HOT_KEYS_MEMORY_SECONDS - entry->seconds) * (1 - kept);
    }
}

static struct hot_key describe(const struct entry *entry, double per_second)
{
    struct hot_key key = {.name.size = entry->size,
                          .per_second = per_second,
                          .refused_per_second = entry->refused / MAX(entry->seconds, SECONDS_MIN)};
    memcpy(key.name.bytes, entry->name, entry->size);
    return key;
}

size_t hot_keys_top(const struct hot_keys *keys, struct hot_key *top, size_t most)
{
    size_t count = 0;
    for (const struct entry *entry = keys->entries; entry < keys->entries + SETS * WAYS; entry++) {
        double own = entry->weight - entry->inherited,
               per_second = own / MAX(entry->seconds, SECONDS_MIN);
        if (own < WEIGHT_SHOWN_MIN)
            continue;
        size_t place = count;
        while (place > 0 && top[place - 1].per_second < per_second)
            place--;
        if (place == most)
            continue;
        count += count < most;
        memmove(&top[place + 1], &top[place], (count - place - 1) * sizeof *top);
        top[place] = describe(entry, per_second);
    }
    return count;
}
