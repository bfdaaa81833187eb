/* Applies a hold's steps to tallies exactly once, whoever is killed or stopped and when.
 *
 * The swap that applies a step also stamps the tally with that hold and step. Whoever next replaces
 * the stamp first marks the step done in the hold. So a step has been applied exactly if it is
 * marked or its stamp stands, and any process can finish another's work. */
#pragma once

#include "client/engine/worker.h"
#include "proto/tally.h"

/* Nothing of it is taken yet. */
static inline void hold_write(struct hold *hold, segment_ref cell, uint8_t generation,
                              uint64_t amount, uint32_t label, const struct policy_limit *limit,
                              enum tier tier, uint8_t flags)
{
    atomic_store_explicit(&hold->status.bits, hold_status_of(cell, generation),
                          memory_order_relaxed);
    atomic_store_explicit(&hold->mark, UINT64_MAX, memory_order_relaxed);
    atomic_store_explicit(&hold->dropped, false, memory_order_relaxed);
    hold->amount = amount;
    hold->label = label;
    hold->kind = limit->kind;
    hold->unit = limit->unit;
    hold->tier = tier;
    hold->flags = flags | (limit->flags & LIMIT_SHARED ? HOLD_SHARED : 0);
}

static inline uint64_t hold_stamp(const struct worker *worker, const struct hold *hold,
                                  enum hold_step step)
{
    return (uint64_t)worker_ref(worker, hold) << 8 | (hold->status.generation & 63U) << 2 | step;
}

static inline bool hold_is_done(struct hold *hold, enum hold_step step)
{
    return atomic_load_explicit(&hold->status.done[step], memory_order_acquire);
}

/* Fetches the hold that the tally's next step will look at. */
static inline void hold_prefetch_last(const struct worker *worker, uint128 tally)
{
    if ((tally_stamp(tally) & 3) != STEP_RETIRED)
        __builtin_prefetch(worker_place(worker, (segment_ref)(tally_stamp(tally) >> 8)));
}

void hold_acknowledge(const struct worker *worker, shared_word *tally, uint64_t stamp);

/* Loads the tally for a step. Fails if the step has been applied already. */
static inline bool hold_begin(const struct worker *worker, struct hold *hold, enum hold_step step,
                              shared_word *tally, uint128 *seen)
{
    *seen = word_load(tally);
    uint64_t stamp = tally_stamp(*seen);
    struct hold *last = worker_block(worker, (segment_ref)(stamp >> 8), sizeof *last);
    if (last && (stamp & 3) != STEP_RETIRED && unlikely(!hold_is_done(last, stamp & 3)))
        hold_acknowledge(worker, tally, stamp);
    return !hold_is_done(hold, step);
}

/* Fails if the tally has changed since hold_begin. The caller's hazard keeps the hold from reuse,
 * so marking it needs no swap. */
static inline bool hold_commit(const struct worker *worker, struct hold *hold, enum hold_step step,
                               shared_word *tally, uint128 seen, int64_t change)
{
    uint128 next = tally_changed(seen, hold->label, change, hold_stamp(worker, hold, step));
    if (!word_swap(tally, &seen, next))
        return false;
    atomic_store_explicit(&hold->status.done[step], 1, memory_order_release);
    return true;
}

static inline int64_t hold_amount(const struct hold *hold)
{
    return (int64_t)(hold->amount & AMOUNT_MAX);
}

ALWAYS_INLINE void hold_apply(const struct worker *worker, struct hold *hold, enum hold_step step,
                              shared_word *tally, int64_t change)
{
    uint128 seen;
    while (hold_begin(worker, hold, step, tally, &seen) &&
           unlikely(!hold_commit(worker, hold, step, tally, seen, change)))
        continue;
}

/* Usage is charged before its hold is released, so in between it counts twice and never not at all.
 */
ALWAYS_INLINE void hold_charge_and_release(const struct worker *worker, struct hold *hold,
                                           struct cell *cell, uint64_t usage)
{
    if (usage)
        hold_apply(worker, hold, STEP_CHARGE, &cell->word, (int64_t)usage);
    hold_apply(worker, hold, STEP_RELEASE, &cell->quota.held, -hold_amount(hold));
}

/* Takes the hold if that is still to do, charges `usage` to a quota, and releases the hold. `spill`
 * is the hold after one that spills. */
void hold_finish(const struct worker *worker, struct hold *hold, struct hold *spill,
                 uint64_t usage);
/* A finished hold's own part of `usage`; its spill has the rest. */
uint64_t hold_own_part(const struct hold *hold, uint64_t usage);
/* Makes a finished hold's stamps point nowhere, so that its record can be reused. */
void hold_retire(const struct worker *worker, struct hold *hold);
