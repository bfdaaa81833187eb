/* A pace is the commonest claim in its smallest form: a request rate that is kept in its key's slot
 * and has room. Its burst is under 2^63 ticks, so any debt that fits is reckoned in 64 bits. */
#pragma once

#include "client/engine/worker.h"
#include "client/slotgate.h"

struct pace {
    uint128 seen, charged;
    const struct policy_limit *limit;
    struct key_slot *slot;
    uint64_t debt; /* with the charge */
    uint8_t tier;
};

ALWAYS_INLINE bool pace_is_in(struct key_slot *slot, const struct policy_limit *limit)
{
    return likely(slot && atomic_load_explicit(&slot->rate_length, memory_order_relaxed) ==
                              limit->length_code);
}

/* Works out the charge on top of `seen`. Fails if it does not fit, or the word is another rate's.
 */
ALWAYS_INLINE bool pace_weigh(struct pace *pace, uint128 seen, uint64_t now, uint64_t requests)
{
    const struct policy_limit *limit = pace->limit;
    const struct rate *rate = &limit->rate;
    uint128 full = rate_word(rate, 0, now), ahead = seen - full;
    int64_t high = (int64_t)(ahead >> 64);
    uint64_t debt = (uint64_t)ahead & ~(uint64_t)(high >> 63);
    if (unlikely(!rate_owns(rate, seen) || high > 0 || requests > limit->capacity ||
                 debt > (limit->capacity - requests) * rate->ticks_per_unit))
        return false;
    pace->seen = seen;
    pace->debt = debt + requests * rate->ticks_per_unit;
    pace->charged = full + pace->debt;
    return true;
}

enum { PACE_RANK_SPARE = 15 };

/* Orders shares as numbers whose spare low bits are 0. Both parts are under 2^63. */
ALWAYS_INLINE uint64_t share_rank(uint64_t part, uint64_t whole)
{
    double share = (double)(int64_t)part / (double)(int64_t)whole;
    uint64_t bits;
    memcpy(&bits, &share, sizeof bits);
    return bits & ~(uint64_t)PACE_RANK_SPARE;
}

/* Orders paces by the share of their burst in use. */
ALWAYS_INLINE uint64_t pace_rank(const struct pace *pace)
{
    return share_rank(pace->debt, pace->limit->capacity * pace->limit->rate.ticks_per_unit);
}

/* Fails if others have since taken the room. */
ALWAYS_INLINE bool pace_take(struct pace *pace, uint64_t now, uint64_t requests)
{
    for (uint128 seen = pace->seen; unlikely(!word_swap(&pace->slot->rate, &seen, pace->charged));)
        if (!pace_weigh(pace, seen, now, requests))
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

/* Makes a request rate with this debt the decision's limit. */
ALWAYS_INLINE void pace_describe(const struct worker *worker, const struct policy_limit *limit,
                                 enum tier tier, uint128 debt, slotgate_decision *decision)
{
    uint64_t owed = rate_units_owed(&limit->rate, debt);
    decision_name_limit(decision, limit, tier);
    decision->remaining = owed < limit->capacity ? limit->capacity - owed : 0;
    decision->reset = worker_unix_time_in(worker, rate_ns_to_repay(&limit->rate, debt));
}
