/* Works out the segment's geometry. */
#include "daemon/segment/room.h"

#include <math.h>
#include <sys/mman.h>

#include "client/engine/pool.h"
#include "daemon/segment/files.h"

/* Keys are found fastest near their home, which a fuller table would crowd them out of. */
#define KEY_SLACK 1.21
#define CELL_SLACK 1.15
#define MAPPED_BYTES_LEAST (UINT64_C(2) << 30)
#define MAPPED_BYTES_MOST ((uint64_t)SEGMENT_REF_BYTES << 32)
/* Docker and Kubernetes give /dev/shm 64 MB, which must hold the policy too. */
#define DEFAULT_BYTES_MOST (UINT64_C(46) << 20)
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum {
    LINE_BYTES = 64,
    PAGE_BYTES = 4096,
    HUGE_PAGE_BYTES = 2 << 20,
    MAPPED_GROWTH = 8,
    RESIZE_FACTOR = 2,
    KEYS_PER_BUCKET = 2,
    BUCKETS_LEAST = 16384, /* chains never split, so leave some for a later, larger capacity */
    SPARE_KEYS = 16,
    SPARE_CELLS = 1024,
    MODEL_NAMES = 4096,
    DEFAULT_KEYS = 220000, /* of all tiers together */
    SAMPLED_MARKS = 2048,
    COUNTED_MARKS = 2 << 20, /* of an extent: half a millisecond of the daemon's loop */
};

/* Rings beyond these few are added as keys get busy. */
static const struct {
    uint32_t least, windows_each;
} ring_shares[RING_LEVELS] = {{256, 1}, {64, 32}, {16, 128}, {4, 1024}};

static void count_profile(const struct policy_profile *profile, uint32_t *cells, uint32_t *windows,
                          bool *is_named)
{
    bool has_slot_rate = false, remembers = false;
    uint32_t own_cells = 0, own_windows = 0;
    for (const struct policy_limit *limit = profile->limits;
         limit < profile->limits + profile->count; limit++) {
        bool in_slot = limit->length_code && !has_slot_rate;
        has_slot_rate |= in_slot;
        uint32_t counters = 1 + (limit->spill != SPILL_REJECT);
        own_cells += counters - in_slot + (limit->flags & LIMIT_SHARED ? counters : 0);
        own_windows += limit->kind == KIND_WINDOW;
        remembers |= (limit->flags & LIMIT_FROM_FIRST_USE) != 0;
        *is_named |= limit->kind == KIND_QUOTA || limit->flags & (LIMIT_EACH_MODEL | LIMIT_SHARED);
    }
    *cells = MAX(*cells, own_cells + remembers);
    *windows = MAX(*windows, own_windows);
}

/* Calls `visit` with each record of an index. */
static void each_record(const struct policy *policy, const struct policy_index *index,
                        void (*visit)(const struct policy *, const void *, void *), void *context)
{
    const _Atomic uint64_t *words = policy_at(policy, index->words);
    for (uint64_t i = 0; index->words && i <= index->mask; i++)
        if (words[i])
            visit(policy, policy_at(policy, (policy_ref)words[i]), context);
}

struct key_size {
    uint32_t cells, windows;
    bool is_named;
};

static void count_plan(const struct policy *policy, const void *record, void *context)
{
    struct key_size *size = context;
    const struct policy_plan *plan = record;
    count_profile(policy_at(policy, plan->profile), &size->cells, &size->windows, &size->is_named);
}

static void count_entry(const struct policy *policy, const void *record, void *context)
{
    const struct policy_entry *entry = record;
    struct tier_needs *listed = context;
    struct key_size size = {0};
    if (entry->profile)
        count_profile(policy_at(policy, entry->profile), &size.cells, &size.windows,
                      &size.is_named);
    listed->keys++;
    listed->cells += size.cells + 1;
    listed->windows += size.windows;
}

/* The most that one key takes, on the tier's default or on any plan that a request can name. */
static struct key_size size_of_key(const struct policy *policy, enum tier tier)
{
    struct key_size size = {.is_named =
                                tier != TIER_IP && tier != TIER_USER && !tier_is_extra(tier)};
    count_profile(policy_at(policy, policy->tiers[tier].profile), &size.cells, &size.windows,
                  &size.is_named);
    if ((tier == TIER_TOKEN || tier == TIER_USER) && policy->plans.count) {
        each_record(policy, &policy->plans, count_plan, &size);
        size.is_named = true;
        size.cells++;
    }
    size.cells += size.is_named;
    return size;
}

/* With default capacities the segment starts small enough for a container, and the keeper adds the
 * rest if that many keys do come. */
static void fit_defaults(struct segment_needs *needs)
{
    uint64_t keys = 0;
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        keys += needs->tiers[tier].keys;
    for (int round = 0; round < 30 && keys <= DEFAULT_KEYS && needs->leases <= 1 << 15 &&
                        segment_bytes_for(needs) > DEFAULT_BYTES_MOST;
         round++) {
        for (enum tier tier = TIER_IP; tier <= TIER_USER; tier++) {
            needs->tiers[tier].cells -= needs->tiers[tier].cells / 10;
            needs->tiers[tier].windows -= needs->tiers[tier].windows / 4;
        }
    }
}

struct segment_needs segment_needs_of(const struct policy *policy,
                                      const uint32_t capacity[TIER_COUNT], uint32_t leases)
{
    struct segment_needs needs = {.leases = leases};
    needs.tiers[TIER_MODEL] = (struct tier_needs){MODEL_NAMES, MODEL_NAMES, 0};
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        struct key_size size = size_of_key(policy, tier);
        struct tier_needs listed = {0};
        each_record(policy, &policy->tiers[tier].entries, count_entry, &listed);
        uint32_t keys = MAX(capacity[tier], listed.keys);
        /* Any user with a lease gets a name, for the books. */
        uint64_t names = tier == TIER_USER && !size.is_named ? MIN(keys, leases) : 0;
        needs.tiers[tier] = (struct tier_needs){
            .keys = keys,
            .cells = (uint64_t)keys * size.cells + listed.cells + names,
            .windows = (uint64_t)keys * size.windows + listed.windows,
        };
    }
    fit_defaults(&needs);
    return needs;
}

static segment_ref carve(struct geometry *geometry, uint64_t bytes)
{
    uint64_t start = geometry->backed_bytes;
    geometry->backed_bytes = (start + bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
    return (segment_ref)(start / SEGMENT_REF_BYTES);
}

static uint64_t size_of(const struct pool *pool)
{
    return pool_size(pool, pool_extent_count(pool));
}

/* Adds at least half as much again, so that the extents last. Fails if they have not. */
static bool extend(struct geometry *geometry, struct pool *pool, uint64_t wanted, size_t mark_bytes,
                   size_t block_bytes)
{
    uint64_t size = size_of(pool);
    if (wanted <= size)
        return true;
    uint64_t count = MAX(wanted - size, size / 2);
    if (pool->extent_count == EXTENTS_MAX || count > UINT32_MAX)
        return false;
    struct extent *extent = &pool->extents[pool->extent_count++];
    extent->count = (uint32_t)count;
    extent->marks = carve(geometry, count * mark_bytes + 2 * MARK_WINDOW);
    /* A guess at a key's slot may fall a window past the last. */
    extent->blocks = carve(geometry, count * block_bytes + MARK_WINDOW * sizeof(struct key_slot));
    return true;
}

static bool extend_pool(struct geometry *geometry, enum tier tier, unsigned kind, uint64_t wanted)
{
    return extend(geometry, &geometry->tables[tier].pools[kind], wanted, 1, pool_block_bytes(kind));
}

static bool plan_table(struct geometry *geometry, enum tier tier, const struct tier_needs *needs)
{
    struct table *table = &geometry->tables[tier];
    if (tier_is_extra(tier) && needs->keys == 0)
        return true;
    if (!table->buckets) {
        table->bucket_count = MAX(needs->keys / KEYS_PER_BUCKET, BUCKETS_LEAST);
        table->buckets = carve(geometry, (uint64_t)table->bucket_count * sizeof(segment_ref));
    }
    uint64_t cells = (uint64_t)((double)needs->cells * CELL_SLACK) + SPARE_CELLS;
    bool planned = extend_pool(geometry, tier, POOL_KEYS,
                               (uint64_t)ceil(needs->keys * KEY_SLACK) + SPARE_KEYS) &&
                   extend_pool(geometry, tier, POOL_CELLS, cells);
    for (unsigned level = 0; planned && tier != TIER_MODEL && level < RING_LEVELS; level++)
        planned = extend_pool(geometry, tier, POOL_RINGS + level,
                              needs->windows / ring_shares[level].windows_each +
                                  ring_shares[level].least);
    return planned;
}

static bool check_bounds(const struct geometry *geometry, bool planned, GError **error)
{
    if (planned && geometry->backed_bytes + PAGE_BYTES <= geometry->mapped_bytes &&
        size_of(&geometry->leases) <= 1U << LEASE_INDEX_BITS)
        return true;
    g_set_error(error, SEGMENT_ERROR, 0,
                geometry->mapped_bytes == MAPPED_BYTES_MOST
                    ? "a segment holds at most 64 GiB and 16 million leases: lower `capacity`"
                    : "this segment cannot grow that far: restart slotgated, which moves it to a "
                      "larger one if /dev/shm has room for both");
    return false;
}

bool room_plan(struct geometry *geometry, const struct segment_needs *needs, GError **error)
{
    bool is_new = geometry->backed_bytes == 0;
    if (is_new)
        carve(geometry, sizeof(struct segment_header));
    bool planned = extend(geometry, &geometry->leases, MAX(needs->leases, 1),
                          sizeof(union lease_state), sizeof(struct lease_record));
    for (enum tier tier = 0; planned && tier < TABLE_COUNT; tier++)
        planned = plan_table(geometry, tier, &needs->tiers[tier]);
    if (is_new)
        geometry->mapped_bytes =
            CLAMP(geometry->backed_bytes / PAGE_BYTES * PAGE_BYTES * MAPPED_GROWTH,
                  MAPPED_BYTES_LEAST, MAPPED_BYTES_MOST);
    return check_bounds(geometry, planned, error);
}

bool room_suits(const struct geometry *geometry, const struct segment_needs *needs)
{
    struct geometry grown, fresh = {0};
    memcpy(&grown, geometry, sizeof grown);
    if (!room_plan(&fresh, needs, NULL))
        return true;
    bool suits = room_plan(&grown, needs, NULL);
    uint64_t slots = 0, fresh_slots = 0;
    for (enum tier tier = 0; tier < TABLE_COUNT; tier++) {
        suits &= fresh.tables[tier].bucket_count / RESIZE_FACTOR <
                 MAX(grown.tables[tier].bucket_count, 1);
        slots += size_of(&grown.tables[tier].pools[POOL_KEYS]);
        fresh_slots += size_of(&fresh.tables[tier].pools[POOL_KEYS]);
    }
    return suits && slots < RESIZE_FACTOR * fresh_slots;
}

uint64_t segment_bytes_for(const struct segment_needs *needs)
{
    struct geometry geometry = {0};
    room_plan(&geometry, needs, NULL);
    return geometry.backed_bytes;
}

static void note_shapes(const struct policy_profile *profile, uint64_t *fingerprint)
{
    for (uint32_t i = 0; i < profile->count; i++)
        *fingerprint += profile->limits[i].shape;
}

static void note_plan_shapes(const struct policy *policy, const void *record, void *context)
{
    note_shapes(policy_at(policy, ((const struct policy_plan *)record)->profile), context);
}

static uint64_t shapes_of(const struct policy *policy, enum tier tier)
{
    uint64_t fingerprint = 0;
    note_shapes(policy_at(policy, policy->tiers[tier].profile), &fingerprint);
    each_record(policy, &policy->plans, note_plan_shapes, &fingerprint);
    return fingerprint;
}

void room_allow_for_change(struct segment *segment, const struct policy *next,
                           struct segment_needs *needs)
{
    const struct worker *worker = segment_worker(segment);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        if (shapes_of(segment->policy, tier) == shapes_of(next, tier))
            continue;
        /* Old counters stay until their key is idle, and a slot keeps its first rate. */
        uint64_t more = room_used(worker, tier, POOL_KEYS) * (size_of_key(next, tier).cells + 1);
        needs->tiers[tier].cells =
            MAX(needs->tiers[tier].cells, room_used(worker, tier, POOL_CELLS) + more);
    }
}

/* Both are advice, which an older kernel declines. */
void room_warm(struct segment *segment, uint64_t from_bytes, uint64_t to_bytes)
{
    char *base = (char *)segment->header;
    uint64_t start = from_bytes / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    madvise(base + start, to_bytes - start, MADV_POPULATE_WRITE);
    madvise(base + start, (to_bytes - start) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_COLLAPSE);
}

bool room_grow(struct segment *segment, enum tier tier, unsigned kind, uint64_t blocks,
               GError **error)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&segment->room_lock);
    struct geometry *geometry = &segment->policy->geometry, planned;
    struct pool *pool = &geometry->tables[tier].pools[kind];
    memcpy(&planned, geometry, sizeof planned);
    if (!check_bounds(&planned, extend_pool(&planned, tier, kind, size_of(pool) + blocks), error) ||
        !files_back(segment, planned.backed_bytes, 2 * (uint64_t)segment->policy->size, error))
        return false;
    uint32_t added = pool->extent_count;
    pool->extents[added] = planned.tables[tier].pools[kind].extents[added];
    gate_attachment(segment->gate)->backed_bytes = geometry->backed_bytes = planned.backed_bytes;
    atomic_store(&pool->extent_count, added + 1);
    return true;
}

uint64_t room_size(const struct worker *worker, enum tier tier, unsigned kind)
{
    return size_of(pool_of(worker, tier, kind));
}

/* The padding after the marks is zero, so whole windows can be read. */
static uint64_t count_taken(const struct worker *worker, const struct extent *extent,
                            uint64_t count)
{
    const _Atomic uint8_t *marks = worker_place(worker, extent->marks);
    uint64_t taken = 0;
    for (uint64_t at = 0; at < count; at += MARK_WINDOW) {
        uint32_t vacant = pool_match(marks + at, MARK_FREE);
        taken += vacant == 0xffff ? 0 : MARK_WINDOW - (uint64_t)__builtin_popcount(vacant);
    }
    return taken;
}

static uint64_t estimate_taken(const struct worker *worker, const struct pool *pool, uint64_t most)
{
    uint64_t taken = 0;
    for (uint32_t i = 0; i < pool_extent_count(pool); i++) {
        uint64_t count = pool->extents[i].count, read = MIN(count, most);
        taken += count_taken(worker, &pool->extents[i], read) * count / read;
    }
    return taken;
}

uint64_t room_used(const struct worker *worker, enum tier tier, unsigned kind)
{
    return estimate_taken(worker, pool_of(worker, tier, kind), COUNTED_MARKS);
}

double room_fill(const struct worker *worker, enum tier tier, unsigned kind)
{
    uint64_t size = room_size(worker, tier, kind);
    return size ? (double)estimate_taken(worker, pool_of(worker, tier, kind), SAMPLED_MARKS) /
                      (double)size
                : 0;
}

uint64_t room_capacity(const struct worker *worker, enum tier tier)
{
    uint64_t size = MAX(room_size(worker, tier, POOL_KEYS), SPARE_KEYS);
    return (uint64_t)((double)(size - SPARE_KEYS) / KEY_SLACK);
}
