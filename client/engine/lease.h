/* Lease records: the write-ahead note of what a worker holds, and its outbox once it has ended. One
 * swap of the state word decides how a lease ends, whoever else is trying. */
#pragma once

#include "client/engine/pool.h"
#include "client/slotgate.h"

enum { LEASE_HOLDS_MAX = 320, LEASE_DEFAULT_TTL_MS = 600000 };

struct lease {
    _Atomic uint64_t *state_word;
    struct lease_record *record;
    union lease_state state; /* as last seen */
    uint64_t serial;         /* of one that this thread has claimed */
};

/* What the holder of a new lease must know of it. */
struct lease_grant {
    uint64_t serial, channel_tag;
    struct lease_usage estimate;
    const struct price *price; /* or NULL */
    bool is_paced;             /* it may hold something of a rate or a window */
};

/* Walks a lease's holds, through its extensions. */
struct hold_cursor {
    struct lease_record *record;
    uint32_t index, left;
};

static inline struct hold_cursor lease_holds(const struct lease *lease)
{
    uint32_t count = lease->state.hold_count;
    return (struct hold_cursor){lease->record, 0,
                                count < LEASE_HOLDS_MAX ? count : LEASE_HOLDS_MAX};
}

static inline struct hold *lease_next_hold(const struct worker *worker, struct hold_cursor *cursor)
{
    if (cursor->left == 0)
        return NULL;
    if (unlikely(cursor->index == LEASE_HOLDS)) {
        cursor->record = worker_block(worker, cursor->record->more, sizeof *cursor->record);
        cursor->index = 0;
    }
    cursor->left = cursor->record ? cursor->left - 1 : 0;
    return cursor->record ? &cursor->record->holds[cursor->index++] : NULL;
}

static inline uint32_t lease_index_of(uint64_t serial)
{
    return serial & ((1U << LEASE_INDEX_BITS) - 1);
}

static inline uint32_t lease_generation_of(uint64_t serial)
{
    return lease_index_of(serial >> LEASE_INDEX_BITS);
}

static inline _Atomic segment_ref *lease_key(struct lease_record *record, enum tier tier)
{
    return &record->keys[tier - TIER_TOKEN];
}

static inline uint64_t lease_charge_of(const struct lease_usage *usage, const struct hold *hold)
{
    if (hold->unit == UNIT_REQUESTS || atomic_load_explicit(&hold->dropped, memory_order_acquire))
        return 0;
    uint64_t amount = hold->unit == UNIT_MONEY ? usage->cost_nanodollars
                                               : usage->input_tokens + usage->output_tokens;
    return amount < AMOUNT_MAX ? amount : AMOUNT_MAX;
}

/* What the hold's counter is to be charged, for a lease that has ended. */
static inline uint64_t lease_usage_for(const struct lease *lease, const struct hold *hold)
{
    return lease->state.phase == PHASE_ABORTED
               ? 0
               : lease_charge_of(&lease->record->usage[lease->state.usage_side], hold);
}

static inline uint64_t lease_room(const struct worker *worker)
{
    const struct pool *pool = &worker->policy->geometry.leases;
    return pool_size(pool, pool_extent_count(pool));
}

/* Most segments have one extent of leases. */
static inline bool lease_exists(const struct worker *worker, uint64_t index)
{
    return likely(index < worker->policy->geometry.leases.extents[0].count) ||
           index < lease_room(worker);
}

/* One that exists. Field by field, since a copy of the whole would wait for these stores. */
static inline void lease_load(const struct worker *worker, uint64_t index, struct lease *lease)
{
    const struct extent *extent = pool_extent_of(&worker->policy->geometry.leases, &index);
    lease->state_word = (_Atomic uint64_t *)worker_place(worker, extent->marks) + index;
    lease->record = (struct lease_record *)worker_place(worker, extent->blocks) + index;
    lease->state.bits = atomic_load(lease->state_word);
}

static inline struct lease lease_at(const struct worker *worker, uint64_t index)
{
    struct lease lease = {0};
    lease_load(worker, index, &lease);
    return lease;
}

/* Sets this thread's lease hazard, and fails if the record has since been given to another. */
static inline bool lease_find(struct worker *worker, uint64_t serial, struct lease *lease)
{
    if (!lease_exists(worker, lease_index_of(serial)))
        return false;
    lease_load(worker, lease_index_of(serial), lease);
    atomic_exchange(&worker->record->lease_hazard, worker_ref(worker, lease->record));
    lease->state.bits = atomic_load(lease->state_word);
    return lease->state.generation == lease_generation_of(serial) &&
           lease->state.phase != PHASE_FREE && lease->record->serial == serial;
}

/* Each claims a record under this thread's lease hazard: with room for LEASE_HOLDS holds and none
 * yet, or with `hold_count` of them. */
bool lease_claim_one(struct worker *worker, struct lease *lease);
bool lease_claim(struct worker *worker, uint32_t hold_count, struct lease *lease);

static inline uint64_t lease_ttl_ns(const slotgate_request *request)
{
    return (request->ttl_ms ? request->ttl_ms : LEASE_DEFAULT_TTL_MS) * NS_PER_MS;
}

void lease_write_id(struct lease_record *record, slotgate_text id);

/* Writes all of a claimed record but its holds. It is booked to no key yet. */
static inline void lease_write(const struct worker *worker, struct lease_record *record,
                               const slotgate_request *request, const struct lease_usage *estimate,
                               unsigned flags, uint64_t requests)
{
    bool has_id = request->id.data && !(flags & LEASE_CHARGES_ONLY);
    record->flags = flags | (has_id ? LEASE_HAS_ID : 0);
    record->began_at = worker->now / LEASE_TICK_NS;
    atomic_store_explicit(&record->expires_at_ns, worker->now + lease_ttl_ns(request),
                          memory_order_relaxed);
    record->began_unix_ns = worker_unix_ns(worker);
    record->requests = requests;
    record->usage[0] = *estimate;
#pragma GCC unroll 5
    for (enum tier tier = TIER_TOKEN; tier < TABLE_COUNT; tier++)
        atomic_store_explicit(lease_key(record, tier), 0, memory_order_relaxed);
    if (has_id)
        lease_write_id(record, request->id);
}

/* While a record is only claimed, the keeper touches it only if we are dead, so a store will do. */
static inline void lease_leave_claimed(struct lease *lease, enum lease_phase phase,
                                       uint32_t hold_count)
{
    union lease_state next = lease->state;
    next.phase = phase;
    next.hold_count = hold_count;
    lease->state.bits = next.bits;
    atomic_store_explicit(lease->state_word, next.bits, memory_order_release);
}

/* Publishes a claimed record, once it is written, before any hold is taken. */
static inline void lease_begin_opening(struct lease *lease, uint32_t hold_count)
{
    lease_leave_claimed(lease, PHASE_OPENING, hold_count);
}

/* These fail if the state has changed, which they then note in `lease`. */
static inline bool lease_change(struct lease *lease, union lease_state next)
{
    if (!atomic_compare_exchange_strong(lease->state_word, &lease->state.bits, next.bits))
        return false;
    lease->state = next;
    return true;
}

static inline bool lease_enter(struct lease *lease, enum lease_phase phase)
{
    union lease_state next = lease->state;
    next.phase = phase;
    return lease_change(lease, next);
}

/* Gives back the first `hold_count` holds of a lease that never opened. */
bool lease_abort(const struct worker *worker, struct lease *lease, uint32_t hold_count);
/* With `usage` NULL, the last noted usage stands. */
bool lease_update(struct lease *lease, const struct lease_usage *usage);
/* With `usage` NULL, the last noted usage stands, as an estimate. */
bool lease_end(const struct worker *worker, struct lease *lease, const struct lease_usage *usage);

/* Does what is left of an ended or aborted lease's charges and releases. Anyone may, at any time.
 */
void lease_finish(const struct worker *worker, const struct lease *lease);
/* Gives back what an open lease holds in one tier. */
void lease_drop_tier(const struct worker *worker, const struct lease *lease, enum tier tier);
/* For the daemon, once the lease is finished and under no hazard. */
void lease_free(const struct worker *worker, struct lease *lease);
