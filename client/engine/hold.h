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

/* The hold that the tally's stamp names, unless its step is known to be marked. A settle leaves a
 * note of its hold in the cell, which spares the next call a look into another lease. */
static inline struct hold *hold_in_doubt(const struct worker *worker, const struct cell *cell,
                                         uint128 tally)
{
    segment_ref ref = (segment_ref)(tally_stamp(tally) >> 8);
    if (atomic_load_explicit(&cell->quota.term, memory_order_acquire) == (TERM_FINISHED | ref) ||
        (tally_stamp(tally) & 3) == STEP_RETIRED)
        return NULL;
    return worker_block(worker, ref, sizeof(struct hold));
}

/* Only for one that keeps the record from being freed meanwhile, since freeing takes the note away.
 */
static inline void hold_note_finished(const struct worker *worker, const struct hold *hold,
                                      struct cell *cell)
{
    if ((int64_t)atomic_load_explicit(&cell->quota.term, memory_order_relaxed) <= 0)
        atomic_store_explicit(&cell->quota.term, TERM_FINISHED | worker_ref(worker, hold),
                              memory_order_release);
}

/* Fetches the hold that the tally's next step will look at. */
static inline void hold_prefetch_last(const struct worker *worker, const struct cell *cell,
                                      uint128 tally)
{
    const struct hold *last = hold_in_doubt(worker, cell, tally);
    if (last)
        __builtin_prefetch(last);
}

void hold_acknowledge(const struct worker *worker, shared_word *tally, uint64_t stamp);

/* Loads a tally, and sees to it that the step that it names is marked. */
static inline uint128 hold_load_tally(const struct worker *worker, const struct cell *cell,
                                      shared_word *tally)
{
    uint128 seen = word_load(tally);
    struct hold *last = hold_in_doubt(worker, cell, seen);
    if (last && unlikely(!hold_is_done(last, tally_stamp(seen) & 3)))
        hold_acknowledge(worker, tally, tally_stamp(seen));
    return seen;
}

static inline shared_word *hold_tally(struct cell *cell, enum hold_step step)
{
    return step == STEP_CHARGE ? &cell->word : &cell->quota.held;
}

/* Loads the tally for a step. Fails if the step has been applied already. */
static inline bool hold_begin(const struct worker *worker, struct hold *hold, enum hold_step step,
                              struct cell *cell, uint128 *seen)
{
    *seen = hold_load_tally(worker, cell, hold_tally(cell, step));
    return !hold_is_done(hold, step);
}

/* Fails if the tally has changed since hold_begin. The caller's hazard keeps the hold from reuse,
 * so marking it needs no swap. */
static inline bool hold_commit(const struct worker *worker, struct hold *hold, enum hold_step step,
                               struct cell *cell, uint128 seen, int64_t change)
{
    uint128 next = tally_changed(seen, hold->label, change, hold_stamp(worker, hold, step));
    if (!word_swap(hold_tally(cell, step), &seen, next))
        return false;
    atomic_store_explicit(&hold->status.done[step], 1, memory_order_release);
    return true;
}

static inline int64_t hold_amount(const struct hold *hold)
{
    return (int64_t)(hold->amount & AMOUNT_MAX);
}

ALWAYS_INLINE void hold_apply(const struct worker *worker, struct hold *hold, enum hold_step step,
                              struct cell *cell, int64_t change)
{
    uint128 seen;
    while (hold_begin(worker, hold, step, cell, &seen) &&
           unlikely(!hold_commit(worker, hold, step, cell, seen, change)))
        continue;
}

/* Usage is charged before its hold is released, so in between it counts twice and never not at all.
 */
ALWAYS_INLINE void hold_charge_and_release(const struct worker *worker, struct hold *hold,
                                           struct cell *cell, uint64_t usage)
{
    if (usage)
        hold_apply(worker, hold, STEP_CHARGE, cell, (int64_t)usage);
    hold_apply(worker, hold, STEP_RELEASE, cell, -hold_amount(hold));
}

/* Takes the hold if that is still to do, charges `usage` to a quota, and releases the hold. `spill`
 * is the hold after one that spills. */
void hold_finish(const struct worker *worker, struct hold *hold, struct hold *spill,
                 uint64_t usage);
/* A finished hold's own part of `usage`; its spill has the rest. */
uint64_t hold_own_part(const struct hold *hold, uint64_t usage);
/* Makes a finished hold's stamps point nowhere, so that its record can be reused. */
void hold_retire(const struct worker *worker, struct hold *hold);
