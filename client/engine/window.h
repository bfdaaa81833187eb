/* Sliding windows, as a log of entries that each hold an expiry and the total taken up to then.
 *
 * The newest entry is the cell's word, so a charge that joins it is one swap. Usage is that total
 * less the total of the last entry that has expired. Older entries lie in a ring, which grows with
 * the key's traffic. Up to 1,000 requests, an entry spans a millisecond; otherwise 2% of the
 * length. With no room for a larger ring, entries span longer, which is safe. */
#pragma once

#include "client/engine/worker.h"

struct window_reading {
    uint128 word;
    uint64_t used;
    uint32_t live; /* entries not yet expired, the newest included */
};

/* Names a charge, for its refund. */
struct window_receipt {
    uint64_t expiry;
    uint32_t number;
};

/* All go by the worker's `now`. `cell` may be NULL here, for a window never charged. */
void window_read(const struct worker *worker, struct cell *cell, struct window_reading *reading);
/* When usage will have fallen to `used`, which is below the reading's. */
uint64_t window_time_of(const struct worker *worker, struct cell *cell,
                        const struct window_reading *reading, uint64_t used);
/* When the newest entry expires, on the worker's clock. */
uint64_t window_empty_at(uint128 word);
/* All that was charged since the window was last empty. It wraps. */
uint64_t window_total(uint128 word);

/* Charges on top of the reading, or fails if the window has changed since. */
bool window_try_charge(const struct worker *worker, enum tier tier, struct cell *cell,
                       struct window_reading *reading, uint64_t amount, uint32_t exact_amount,
                       struct window_receipt *receipt);
void window_force_charge(const struct worker *worker, enum tier tier, struct cell *cell,
                         uint64_t amount);
void window_refund(const struct worker *worker, struct cell *cell, struct window_receipt receipt,
                   uint64_t amount);
void window_clear(struct cell *cell);

/* The amount of a window that is kept to the millisecond, and otherwise 0. */
static inline uint32_t window_exact_amount(const struct policy_limit *limit)
{
    return limit->unit == UNIT_REQUESTS && limit->amount <= 1000 ? (uint32_t)limit->amount : 0;
}
