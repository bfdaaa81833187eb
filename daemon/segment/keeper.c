/* Paces the keeper's work: leases, idle keys and room. */
#include "daemon/segment/keeper.h"

#include "daemon/log.h"
#include "daemon/segment/files.h"
#include "daemon/segment/reap.h"
#include "daemon/segment/room.h"
#include "daemon/segment/sweep.h"
#include "daemon/tiers.h"

#define REAP_INTERVAL_NS (100 * NS_PER_MS)
#define PROBE_INTERVAL_NS (300 * NS_PER_MS)
#define GROWTH_RETRY_NS (10 * NS_PER_SECOND)
#define LEFT_SEGMENT_STAYS_NS (2 * NS_PER_SECOND) /* for the calls still in it */
#define RETIRED_POLICY_STAYS_NS NS_PER_SECOND
#define PRESSURE_LASTS_NS NS_PER_SECOND
/* A table at its capacity is 83% full. */
#define PRESSED_FILL 0.88
#define GROWING_FILL 0.5
#define RINGS_GROWING_FILL 0.7
#define CROWDED_FILL 0.93

enum {
    ROUND_US = 20000,
    ROUNDS_A_PASS = 50,       /* for a small table */
    RELAXED_SLOTS_MAX = 1000, /* a round, which keeps an idle daemon near 1% of a core */
    PRESSED_SLOTS = 32768,
    SAMPLES_A_SECOND = 40000, /* of all workers together */
    SAMPLE_INTERVAL_LEAST_NS = 50000,
};

struct keeper {
    struct segment *segment;
    GThread *thread;
    GMutex lock;
    GCond wake;
    bool stopping;

    uint64_t reap_at, probe_at, grow_at, active_until;
    uint64_t samples_seen;
    struct lease_watch watch;
    uint64_t sweep_cursors[TABLE_COUNT];
    double fills[TABLE_COUNT][POOL_KINDS];
};

/* Every thread that decides samples within 20 ms, so the samples show whether any does. */
static bool has_traffic(struct keeper *keeper, const struct worker *worker)
{
    uint64_t samples = atomic_load(&worker->header->sample_count);
    if (samples != keeper->samples_seen)
        keeper->active_until = worker->now + PRESSURE_LASTS_NS;
    keeper->samples_seen = samples;
    return worker->now < keeper->active_until;
}

static void beat(struct keeper *keeper, const struct worker *worker)
{
    struct segment *segment = keeper->segment;
    uint32_t busy = MIN(segment_worker_count(worker->header), g_get_num_processors());
    worker->header->heartbeat_ns = worker->now;
    worker->header->sample_interval_ns =
        MAX(busy * (uint32_t)(NS_PER_SECOND / SAMPLES_A_SECOND), SAMPLE_INTERVAL_LEAST_NS);
    if (g_mutex_trylock(&segment->room_lock)) {
        segment_write_header(segment);
        if (worker->now >= segment->retired_at + RETIRED_POLICY_STAYS_NS)
            segment_drop_retired(segment);
        g_mutex_unlock(&segment->room_lock);
    }
}

/* How many blocks to add. Cells grow towards what a full tier would need, going by the keys so far.
 * Rings are large and few keys need them, so they grow by the least step, unless they ran short. */
static uint64_t blocks_to_add(const struct worker *worker, enum tier tier, unsigned kind)
{
    double size = (double)room_size(worker, tier, kind),
           used = (double)room_used(worker, tier, kind);
    bool is_crowded = used >= size * CROWDED_FILL;
    if (kind != POOL_CELLS)
        return is_crowded ? (uint64_t)size : used > size * RINGS_GROWING_FILL;
    double keys = (double)room_used(worker, tier, POOL_KEYS);
    double at_capacity = used / MAX(keys, 1) * (double)room_capacity(worker, tier) / CROWDED_FILL;
    if (used < size * GROWING_FILL || (!is_crowded && at_capacity <= size))
        return 0;
    return (uint64_t)CLAMP(at_capacity - size, 1, 3 * size);
}

static void add_room(struct keeper *keeper, const struct worker *worker, enum tier tier)
{
    for (unsigned kind = POOL_CELLS; kind < POOL_KINDS && worker->now >= keeper->grow_at; kind++) {
        double fill = room_fill(worker, tier, kind), before = keeper->fills[tier][kind];
        keeper->fills[tier][kind] = fill;
        uint64_t blocks = fill > (fill == before ? CROWDED_FILL : GROWING_FILL)
                              ? blocks_to_add(worker, tier, kind)
                              : 0;
        g_autoptr(GError) error = NULL;
        if (blocks && !room_grow(keeper->segment, tier, kind, blocks, &error)) {
            log_line("no more room for the %s tier's counters: %s", tier_name(tier),
                     error->message);
            keeper->grow_at = worker->now + GROWTH_RETRY_NS;
            keeper->fills[tier][kind] = 0;
        }
    }
}

static void tend_table(struct keeper *keeper, struct worker *worker, enum tier tier, bool traffic)
{
    bool pressed = traffic && (room_fill(worker, tier, POOL_KEYS) > PRESSED_FILL ||
                               room_fill(worker, tier, POOL_CELLS) > CROWDED_FILL);
    uint64_t size = room_size(worker, tier, POOL_KEYS);
    uint64_t slots = pressed ? PRESSED_SLOTS : MIN(size / ROUNDS_A_PASS + 1, RELAXED_SLOTS_MAX);
    keeper->segment->keys_reclaimed[tier] +=
        sweep_slots(worker, tier, &keeper->sweep_cursors[tier], slots, pressed);
    add_room(keeper, worker, tier);
}

void keeper_round(struct keeper *keeper)
{
    struct segment *segment = keeper->segment;
    struct worker *worker = segment_worker(segment);
    beat(keeper, worker);
    if (segment->has_left_file && worker->now >= segment->left_at + LEFT_SEGMENT_STAYS_NS)
        files_remove_next(segment);
    if (worker->now >= keeper->probe_at) {
        keeper->probe_at = worker->now + PROBE_INTERVAL_NS;
        reap_workers(segment);
    }
    if (worker->now >= keeper->reap_at) {
        keeper->reap_at = worker->now + REAP_INTERVAL_NS;
        reap_leases(segment, worker, &keeper->watch);
    }
    bool traffic = has_traffic(keeper, worker);
    for (enum tier tier = 0; tier < TABLE_COUNT; tier++)
        tend_table(keeper, worker, tier, traffic);
}

static void *run(void *context)
{
    struct keeper *keeper = context;
    g_mutex_lock(&keeper->lock);
    while (!keeper->stopping) {
        g_mutex_unlock(&keeper->lock);
        keeper_round(keeper);
        g_mutex_lock(&keeper->lock);
        if (!keeper->stopping)
            g_cond_wait_until(&keeper->wake, &keeper->lock, g_get_monotonic_time() + ROUND_US);
    }
    g_mutex_unlock(&keeper->lock);
    /* Workers then look at once for a new segment. */
    keeper->segment->header->heartbeat_ns = 0;
    return NULL;
}

struct keeper *keeper_new(struct segment *segment)
{
    struct keeper *keeper = g_new0(struct keeper, 1);
    keeper->segment = segment;
    g_mutex_init(&keeper->lock);
    g_cond_init(&keeper->wake);
    return keeper;
}

void keeper_start(struct keeper *keeper)
{
    keeper->thread = g_thread_new("keeper", run, keeper);
}

void keeper_free(struct keeper *keeper)
{
    g_mutex_lock(&keeper->lock);
    keeper->stopping = true;
    g_cond_signal(&keeper->wake);
    g_mutex_unlock(&keeper->lock);
    if (keeper->thread)
        g_thread_join(keeper->thread);
    g_mutex_clear(&keeper->lock);
    g_cond_clear(&keeper->wake);
    g_free(keeper);
}
