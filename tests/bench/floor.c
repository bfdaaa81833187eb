/* The floor: the least that a five-tier check in shared memory can do. One clock reading, and for
 * each tier a hash, a cache line and a compare-and-swap. Keys that collide share a bucket, and
 * there is no policy, undoing, decision or statistic. */
#define XXH_INLINE_ALL
#include <stdatomic.h>
#include <xxhash.h>

#include "tests/bench/contender.h"

struct line {
    _Alignas(64) _Atomic uint64_t full_at_ns;
};

static struct line *lines;
static size_t line_mask;

static void open_floor(const struct setting *setting)
{
    line_mask = power_of_two_from(3 * setting->callers + 1000) - 1;
    lines = map_shared(setting->place, (line_mask + 1) * sizeof *lines);
}

static inline struct line *line_of(const char *key, size_t size)
{
    struct line *line = &lines[XXH3_64bits_withSeed(key, size, 1) & line_mask];
    __builtin_prefetch(line, 1);
    return line;
}

static inline bool spend(struct line *line, uint64_t now_ns)
{
    uint64_t seen = atomic_load_explicit(&line->full_at_ns, memory_order_relaxed);
    for (uint64_t next; (next = bucket_after(seen, now_ns));)
        if (atomic_compare_exchange_weak(&line->full_at_ns, &seen, next))
            return true;
    return false;
}

static inline bool check(const struct arrival *arrival)
{
    struct line *token = line_of(arrival->token, TOKEN_SIZE);
    struct line *ip = line_of(arrival->ip, arrival->ip_size);
    struct line *user = line_of(arrival->user, arrival->user_size);
    struct line *channel = line_of(arrival->channel, CHANNEL_SIZE);
    uint64_t now_ns = monotonic_ns();
    return spend(lines, now_ns) && spend(ip, now_ns) && spend(token, now_ns) &&
           spend(user, now_ns) && spend(channel, now_ns);
}

DEFINE_RUN(check)

const struct contender floor_contenders[] = {{"floor", open_floor, run_check}, {0}};
