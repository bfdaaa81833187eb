/* A pace is the commonest claim in its smallest form: a request rate that is kept in its key's slot
 * and has room. Its burst is under 2^62 ticks, so any debt that fits is reckoned in 64 bits. */
#pragma once

#include "client/engine/bucket.h"
#include "client/slotgate.h"
#include "proto/loan.h"

struct pace {
    struct word_halves seen, charged;
    const struct policy_limit *limit;
    struct key_slot *slot;
    uint64_t debt; /* with the charge, and with what other hosts are known to owe */
    uint8_t tier;
};

ALWAYS_INLINE bool pace_is_in(struct key_slot *slot, const struct policy_limit *limit)
{
    return likely(slot && atomic_load_explicit(&slot->rate_length, memory_order_relaxed) ==
                              limit->length_code);
}

/* Works out the charge on top of the slot's word. Fails if it does not fit, or the word is another
 * rate's. The caller sees to it that a share has not lapsed. This is rate_debt and rate_word in
 * halves, which compilers keep in registers. */
ALWAYS_INLINE bool pace_weigh(struct pace *pace, uint64_t now, uint64_t requests)
{
    const struct policy_limit *limit = pace->limit;
    const struct rate *rate = &limit->rate;
    struct word_halves seen = word_load_halves(&pace->slot->rate);
    uint64_t code = rate->code, ticks_per_ns = rate->ticks_per_ns, elsewhere = 0;
    uint64_t burst_ticks = limit->burst_ticks;
    if (code == RATE_CODE_LENT) {
        code |= seen.high >> (RATE_DUE_BITS - 64);
        ticks_per_ns = loan_quanta_of(code);
        burst_ticks = amount_least(ticks_per_ns, rate->ticks_per_ns) * limit->quantum_ticks;
        elsewhere = loan_elsewhere_of(code) * limit->step_ticks;
    }
    uint128 ticks = (uint128)now * ticks_per_ns;
    uint64_t low = (uint64_t)ticks, high = (uint64_t)(ticks >> 64) | code << (RATE_DUE_BITS - 64);
    int64_t ahead = (int64_t)(seen.high - high - (seen.low < low));
    uint64_t owed = (seen.low - low) & ~(uint64_t)(ahead >> 63);
    uint64_t debt = owed + requests * rate->ticks_per_unit;
    if (unlikely((seen.high ^ high) >> (RATE_DUE_BITS - 64) || ahead > 0 ||
                 requests > limit->capacity || (owed | debt) >> 63 || debt > burst_ticks))
        return false;
    pace->seen = seen;
    pace->debt = debt + elsewhere;
    pace->charged = (struct word_halves){low + debt, high + (low + debt < low)};
    return true;
}

enum { PACE_RANK_SPARE = 15 };

/* Orders shares as numbers whose spare low bits are 0. */
ALWAYS_INLINE uint64_t share_rank(double share)
{
    uint64_t bits;
    memcpy(&bits, &share, sizeof bits);
    return bits & ~(uint64_t)PACE_RANK_SPARE;
}

/* Orders paces by the share of their burst in use. */
ALWAYS_INLINE uint64_t pace_rank(const struct pace *pace)
{
    return share_rank((double)(int64_t)pace->debt * pace->limit->share_per_tick);
}

ALWAYS_INLINE bool pace_swap(struct pace *pace)
{
    return word_swap_halves(&pace->slot->rate, pace->seen, pace->charged);
}

/* Fails if others have since taken the room. */
ALWAYS_INLINE bool pace_take(struct pace *pace, uint64_t now, uint64_t requests)
{
    while (unlikely(!pace_swap(pace)))
        if (!pace_weigh(pace, now, requests))
            return false;
    return true;
}

ALWAYS_INLINE void decision_name_limit(slotgate_decision *decision,
                                       const struct policy_limit *limit, enum tier tier)
{
    decision->tier = (int8_t)tier;
    decision->kind = limit->kind;
    decision->unit = limit->unit;
    decision->limit = limit->amount;
    memcpy(decision->limit_name, limit->name, sizeof decision->limit_name);
}

/* Takes the charge back, as far as it has not refilled. */
static inline void pace_undo(const struct worker *worker, const struct policy_limit *limit,
                             struct key_slot *slot, uint128 charged, uint64_t requests)
{
    struct rate rate = limit->flags & LIMIT_SHARED
                           ? loan_rate_of(charged, limit->rate.ticks_per_unit)
                           : limit->rate;
    bucket_undo(worker, &slot->rate, &rate, charged, requests);
}

ALWAYS_INLINE uint64_t pace_remaining(const struct policy_limit *limit, uint64_t debt)
{
    return amount_left(limit->burst_ticks, debt) / limit->rate.ticks_per_unit;
}

/* Makes a pace's limit the decision's. The debt is under 2^63 ticks. */
ALWAYS_INLINE void pace_describe(const struct worker *worker, const struct policy_limit *limit,
                                 enum tier tier, uint64_t debt, slotgate_decision *decision)
{
    decision_name_limit(decision, limit, tier);
    decision->remaining = pace_remaining(limit, debt);
    decision->reset =
        ((double)(int64_t)worker_unix_ns(worker) + (double)(int64_t)debt * limit->ns_per_tick) *
        1e-9;
}
