/* Lease records: the write-ahead note of what a worker holds, and its outbox once it has ended. One
 * swap of the state word decides how a lease ends, whoever else is trying. */
#pragma once

#include "client/engine/worker.h"

enum { LEASE_HOLDS_MAX = 320 };

struct lease {
    _Atomic uint64_t *state_word;
    struct lease_record *record;
    union lease_state state; /* as last seen */
    uint64_t serial;         /* of one that this thread has claimed */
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

/* What the hold's counter is to be charged, for a lease that has ended. */
uint64_t lease_usage_for(const struct lease *lease, const struct hold *hold);

uint64_t lease_room(const struct worker *worker);
/* `index` is below lease_room. */
struct lease lease_at(const struct worker *worker, uint64_t index);
/* Sets this thread's lease hazard, and fails if the record has since been given to another. */
bool lease_find(struct worker *worker, uint64_t serial, struct lease *lease);

/* Claims a record with room for `hold_count` holds, under this thread's lease hazard. */
bool lease_claim(struct worker *worker, uint32_t hold_count, struct lease *lease);
/* Publishes a claimed record, once it is written, before any hold is taken. */
void lease_begin_opening(struct lease *lease);

/* These fail if the state has changed, which they then note in `lease`. */
bool lease_change(struct lease *lease, union lease_state next);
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
