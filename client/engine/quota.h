/* Quotas and seats: which period a counter is in, and how much of it is left. */
#pragma once

#include "client/engine/claim.h"
#include "client/engine/hold.h"

/* The anchor that the quota's periods repeat from, or 0 for the calendar's own. */
uint32_t quota_anchor(const struct worker *worker, const struct party *party,
                      const struct policy_limit *limit);
/* When the period that holds `time` ends, by the calendar. */
uint32_t quota_next_boundary(const struct worker *worker, const struct policy_limit *limit,
                             uint32_t anchor, uint32_t time);
/* When the period with this label ends, as last worked out. */
uint32_t quota_end_of(const struct cell *cell, uint32_t label);
/* Reads the counter of the claim's `shape` in the period of its `label`. */
void quota_read_purse(const struct worker *worker, struct claim *claim, uint64_t base);

void quota_read(const struct worker *worker, struct claim *claim, bool low_priority);
bool quota_fits(struct claim *claim, uint64_t need, uint64_t amount);
struct shortfall quota_shortfall(const struct worker *worker, const struct claim *claim,
                                 uint64_t need);
bool quota_prepare(const struct worker *worker, struct claim *claim);
bool quota_take(const struct worker *worker, struct claim *claim);
/* Changes usage outside any lease. */
void quota_adjust(struct cell *cell, uint32_t label, int64_t change);

static inline uint32_t quota_calendar_of(const struct policy_limit *limit, uint32_t anchor)
{
    return (limit->calendar ^ anchor * 0x9e3779b1U) | 1;
}

/* Whether the period with this label is running, and ends by the limit's own calendar. */
static inline bool quota_is_plainly_in(const struct worker *worker,
                                       const struct policy_limit *limit, const struct cell *cell,
                                       uint32_t label)
{
    return label == FOREVER ||
           (worker_unix_ns(worker) < label * NS_PER_SECOND &&
            atomic_load_explicit(&cell->quota.moved, memory_order_relaxed) >> 32 != label &&
            atomic_load_explicit(&cell->calendar, memory_order_relaxed) ==
                quota_calendar_of(limit, limit->anchor));
}

/* These fail if the counter would hold more than `most`, or has gone on to another period. */
bool quota_take_for_good(const struct worker *worker, enum tier tier, struct cell *cell,
                         uint32_t label, uint64_t amount, uint64_t most);

ALWAYS_INLINE bool quota_take_hold(const struct worker *worker, struct cell *cell,
                                   struct hold *hold, uint64_t most)
{
    uint32_t label = hold->label;
    uint128 held;
    while (hold_begin(worker, hold, STEP_TAKE, cell, &held)) {
        uint128 used = word_load(&cell->word);
        if (unlikely(tally_label(held) > label || tally_label(used) > label ||
                     tally_value_in(held, label) + tally_value_in(used, label) + hold->amount >
                         most))
            return false;
        if (likely(hold_commit(worker, hold, STEP_TAKE, cell, held, hold_amount(hold))))
            break;
    }
    return true;
}

/* Undoes quota_take_for_good. */
void quota_give_back(const struct worker *worker, enum tier tier, struct cell *cell, uint32_t label,
                     uint64_t amount);
