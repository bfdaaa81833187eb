/* Finishes and retires holds on seats and quotas. */
#include "client/engine/hold.h"

void hold_acknowledge(const struct worker *worker, shared_word *tally, uint64_t stamp)
{
    struct hold *hold = worker_place(worker, (segment_ref)(stamp >> 8));
    union hold_status seen = {.bits = atomic_load(&hold->status.bits)}, done = {.bits = seen.bits};
    uint64_t expected = seen.bits;
    done.done[stamp & 3] = 1;
    /* Stamps are retired before their record is reused, so while this one stands, what we read is
     * its hold. If the swap then fails, the hold has moved on, and the step was marked. */
    if (tally_stamp(word_load(tally)) == stamp)
        atomic_compare_exchange_strong(&hold->status.bits, &expected, done.bits);
}

uint64_t hold_own_part(const struct hold *hold, uint64_t usage)
{
    return hold->flags & HOLD_SPILLS ? amount_least(usage, atomic_load(&hold->mark)) : usage;
}

/* The quota takes what fits under its limit at the moment of the swap. That part is noted first. It
 * only falls as the tally rises, so a finisher that was stopped cannot note a wrong one later. */
static void charge_what_fits(const struct worker *worker, struct hold *hold, struct cell *cell,
                             uint64_t usage)
{
    for (unsigned tries = 0; tries < WALK_MAX; tries++) {
        uint128 seen;
        uint64_t noted = atomic_load(&hold->mark);
        if (!hold_begin(worker, hold, STEP_CHARGE, cell, &seen))
            return;
        /* A lease from before the quota spilled may just have put its note in the term's place. */
        uint64_t term = atomic_load(&cell->quota.term);
        uint64_t room = tally_label(seen) > hold->label || term & TERM_FINISHED
                            ? hold->amount
                            : amount_left(term, tally_value_in(seen, hold->label));
        uint64_t own = amount_least(usage, room);
        if (atomic_compare_exchange_strong(&hold->mark, &noted, own) &&
            hold_commit(worker, hold, STEP_CHARGE, cell, seen, (int64_t)own))
            return;
    }
}

/* A finished hold is left unread, as most are that the daemon comes to. */
void hold_finish(const struct worker *worker, struct hold *hold, struct hold *spill, uint64_t usage)
{
    struct cell *cell = worker_cell(worker, hold->status.cell);
    if (!cell || hold_is_done(hold, STEP_RELEASE))
        return;
    hold_apply(worker, hold, STEP_TAKE, cell, hold_amount(hold));
    if (spill) {
        charge_what_fits(worker, hold, cell, usage);
        hold_finish(worker, spill, NULL, usage - hold_own_part(hold, usage));
    }
    hold_charge_and_release(worker, hold, cell, spill ? 0 : usage);
}

/* The stamp keeps its other bits, so that the tally never returns to a value that a stopped worker
 * has read. */
static void retire(shared_word *tally, uint64_t stamp)
{
    uint128 seen = word_load(tally);
    while (tally_stamp(seen) == stamp &&
           !word_swap(tally, &seen,
                      tally_make(tally_value(seen), tally_label(seen), stamp | STEP_RETIRED)))
        continue;
}

void hold_retire(const struct worker *worker, struct hold *hold)
{
    struct cell *cell = worker_cell(worker, hold->status.cell);
    if (!cell)
        return;
    uint64_t note = TERM_FINISHED | worker_ref(worker, hold);
    if (atomic_load(&cell->quota.term) == note)
        atomic_compare_exchange_strong(&cell->quota.term, &note, 0);
    retire(&cell->word, hold_stamp(worker, hold, STEP_CHARGE));
    retire(&cell->quota.held, hold_stamp(worker, hold, STEP_RELEASE));
}
