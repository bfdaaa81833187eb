/* Refunds and forced charges of token buckets. Each is one swap, so a kill leaves it whole or
 * undone. */
#include "client/engine/bucket.h"

#include "proto/loan.h"

static uint128 ticks_least(uint128 a, uint128 b)
{
    return a < b ? a : b;
}

/* Does nothing if the bucket has just gone over to another rate. */
static void repay(const struct worker *worker, shared_word *word, const struct rate *rate,
                  uint128 ticks)
{
    for (uint128 seen = word_load(word); rate_owns(rate, seen);) {
        uint128 repaid = ticks_least(ticks, rate_debt(rate, seen, worker->now));
        if (repaid == 0 || word_swap(word, &seen, seen - repaid))
            return;
    }
}

void bucket_undo(const struct worker *worker, shared_word *word, const struct rate *rate,
                 uint128 charged, uint64_t units)
{
    repay(worker, word, rate,
          ticks_least(rate_ticks(rate, units), rate_debt(rate, charged, worker->now)));
}

/* Wraps, since only differences are used. */
static uint64_t ticks_to_ns(const struct rate *rate, uint128 ticks)
{
    return (uint64_t)((ticks + rate->ticks_per_ns - 1) / rate->ticks_per_ns);
}

/* A share changes while leases are open, so its refunds go by a count of all the units that have
 * left it: refilled, refunded, or passed on. The daemon adds to the count before it moves the time,
 * so the count read first gives too few, and the time read first too many. */
static uint64_t refill_since(const struct worker *worker, const struct rate *rate, uint64_t time)
{
    return rate_units_owed(rate, (uint128)amount_left(worker->now, time) * rate->ticks_per_ns);
}

uint64_t bucket_before_charge(const struct worker *worker, struct cell *cell,
                              const struct rate *rate)
{
    uint64_t refunded = atomic_load(&cell->rate.refunded);
    if (likely(!(rate->code & RATE_CODE_LENT)))
        return refunded;
    atomic_store(&cell->rate.ticks_per_unit, rate->ticks_per_unit);
    uint64_t drained_at = 0;
    if (atomic_compare_exchange_strong(&cell->rate.drained_at_ns, &drained_at, worker->now))
        return refunded;
    return refunded + amount_left(refill_since(worker, rate, drained_at), 1);
}

void bucket_note_charge(const struct worker *worker, struct hold *hold, const struct rate *rate,
                        uint128 charged, uint64_t refunded)
{
    uint64_t mark =
        unlikely(rate->code & RATE_CODE_LENT)
            ? refunded + rate_units_owed(rate, rate_debt(rate, charged, worker->now)) - 1
            : ticks_to_ns(rate, rate_due(charged) + rate_ticks(rate, refunded));
    atomic_store_explicit(&hold->mark, mark, memory_order_relaxed);
    hold->label = (uint32_t)rate->code;
}

static bool read_rate(const struct cell *cell, uint128 word, struct rate *rate)
{
    if (likely(!(rate_code_of(word) & RATE_CODE_LENT)))
        return rate_of_word(rate, word, cell->rate.length_ns);
    *rate = loan_rate_of(word, atomic_load(&cell->rate.ticks_per_unit));
    return rate->ticks_per_unit;
}

static double units_per_ns(const struct rate *rate)
{
    return (double)rate->ticks_per_ns / (double)rate->ticks_per_unit;
}

/* The least that the bucket can have owed at any time since the charge: what it owed then, less the
 * refill and every refund since. */
static uint128 least_debt_since(const struct worker *worker, const struct hold *hold,
                                const struct rate *rate, uint64_t refunded)
{
    uint64_t mark = atomic_load_explicit(&hold->mark, memory_order_relaxed);
    uint128 refunds = rate_ticks(rate, refunded);
    uint64_t refunds_ns = (uint64_t)(refunds / rate->ticks_per_ns);
    int64_t ns = (int64_t)(mark - refunds_ns - worker->now);
    uint128 ticks = ns > 0 ? (uint128)ns * rate->ticks_per_ns : 0;
    return ticks - ticks_least(ticks, refunds - (uint128)refunds_ns * rate->ticks_per_ns);
}

/* How much of a charge is sure not to have refilled. The bucket repays charges in their order, so
 * that is what it has owed throughout, or else the charge less all the refill since. */
static uint128 unrefilled(const struct worker *worker, const struct hold *hold,
                          const struct rate *rate, uint64_t age_ns, uint64_t refunded)
{
    uint128 charge = rate_ticks(rate, hold->amount);
    uint128 alone = charge - ticks_least(charge, (uint128)age_ns * rate->ticks_per_ns);
    uint128 queued = least_debt_since(worker, hold, rate, refunded);
    return alone > queued ? alone : queued;
}

/* As unrefilled, in the ticks of a rate that may have changed since the charge. */
static uint128 refundable(const struct worker *worker, const struct cell *cell,
                          const struct hold *hold, const struct rate *rate, uint64_t age_ns,
                          uint64_t refunded)
{
    struct rate then;
    bool is_lent = rate->code & RATE_CODE_LENT;
    if (is_lent != !!(hold->flags & HOLD_SHARED))
        return 0;
    if (unlikely(is_lent)) {
        uint64_t refill = refill_since(worker, rate, atomic_load(&cell->rate.drained_at_ns));
        int64_t owed_throughout = (int64_t)(atomic_load(&hold->mark) - refunded - refill);
        return owed_throughout > 0 ? rate_ticks(rate, (uint64_t)owed_throughout) : 0;
    }
    if (hold->label == (uint32_t)rate->code)
        return unrefilled(worker, hold, rate, age_ns, refunded);
    if (!rate_of_word(&then, (uint128)hold->label << RATE_DUE_BITS, cell->rate.length_ns))
        return 0;
    double sooner = (units_per_ns(rate) - units_per_ns(&then)) * (double)age_ns;
    uint64_t whole = rate_units_owed(&then, unrefilled(worker, hold, &then, age_ns, refunded));
    return sooner < (double)whole ? rate_ticks(rate, whole - (sooner > 0 ? (uint64_t)sooner : 0))
                                  : 0;
}

/* The refund is counted before it is made, so that later ones allow for it. */
void bucket_refund(const struct worker *worker, struct cell *cell, const struct hold *hold,
                   uint64_t age_ns, uint64_t units)
{
    struct rate rate;
    if (!read_rate(cell, word_load(&cell->word), &rate))
        return;
    uint64_t refunded = atomic_load(&cell->rate.refunded);
    uint128 ticks;
    do
        ticks = ticks_least(rate_ticks(&rate, units),
                            refundable(worker, cell, hold, &rate, age_ns, refunded));
    while (ticks && !atomic_compare_exchange_weak(&cell->rate.refunded, &refunded,
                                                  refunded + rate_units_owed(&rate, ticks)));
    repay(worker, &cell->word, &rate, ticks);
}

void bucket_force_charge(const struct worker *worker, struct cell *cell, uint64_t units)
{
    struct rate rate;
    for (uint128 seen = word_load(&cell->word); read_rate(cell, seen, &rate);) {
        uint128 debt = rate_debt(&rate, seen, worker->now) + rate_ticks(&rate, units);
        if (word_swap(&cell->word, &seen, rate_word_saturating(&rate, debt, worker->now)))
            return;
    }
}

bool bucket_is_full(uint128 word, uint64_t length_ns, uint64_t now)
{
    struct rate rate = loan_rate_of(word, 1);
    return !(rate.code & RATE_CODE_LENT || rate_of_word(&rate, word, length_ns)) ||
           rate_debt(&rate, word, now) == 0;
}
