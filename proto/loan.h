/* How a host of a cluster holds its share of a limit, as arithmetic.
 *
 * Each host counts in its own counters, up to its share, and the hosts' shares add up to no more
 * than the limit. A share of a bucket is that part of its burst and of its refill. It stands in the
 * bucket's word, in place of the rate's code, so one swap tests both. Any other share stands in a
 * loan cell beside the counter. */
#pragma once

#include "proto/policy.h"
#include "proto/tally.h"

enum {
    SHARE_BITS = 20,
    SHARE_QUANTA_MAX = (1 << SHARE_BITS) - 1,
    ELSEWHERE_STEPS_MAX = (1 << (RATE_CODE_BITS - 1 - SHARE_BITS)) - 1,
    RESERVED_AMOUNT_LEAST = 100, /* a smaller limit has no reserve, and is lent whole */
};

/* What a loan cell's tally has in its stamp. Above these is the period's end as last reported. */
enum {
    LOAN_WATCHED = 1, /* the daemon has yet to settle it with Redis, so it is not idle */
    LOAN_POLLED = 2,  /* the daemon looks so often that workers need not mark it */
    LOAN_FLAG_BITS = 8,
};

/* What workers have asked of a loan since the daemon looked: a count of calls, whether one is
 * waiting, and above those the most that one lacked room for. */
enum { ASKED_CALLS_MAX = (1 << 13) - 1, ASKED_TRIP = 1 << 13, ASKED_NEED_SHIFT = 14 };

enum { SHAPE_LOAN = KIND_COUNT + 1 };

/* The shape of a counter's loan cell. Only quotas have periods, so the kind fits in their place. */
static inline uint32_t loan_shape_of(uint32_t counter)
{
    uint32_t kind = shape_kind(counter);
    return (counter - kind + SHAPE_LOAN) | (kind == KIND_QUOTA ? 0 : (PERIOD_MONTH + kind) << 5);
}

static inline uint32_t loan_counter_shape(uint32_t loan)
{
    uint32_t period = shape_period(loan);
    return period <= PERIOD_MONTH ? loan - SHAPE_LOAN + KIND_QUOTA
                                  : loan - SHAPE_LOAN - (period << 5) + period - PERIOD_MONTH;
}

/* `elsewhere` is the other hosts' debt, in the limit's steps. It only describes decisions. */
static inline struct rate loan_rate(uint64_t quanta, uint64_t elsewhere, uint64_t ticks_per_unit)
{
    return (struct rate){quanta, ticks_per_unit, RATE_CODE_LENT | elsewhere << SHARE_BITS | quanta};
}

static inline uint64_t loan_quanta_of(uint64_t code)
{
    return code & SHARE_QUANTA_MAX;
}

static inline uint64_t loan_elsewhere_of(uint64_t code)
{
    return code >> SHARE_BITS & ELSEWHERE_STEPS_MAX;
}

static inline struct rate loan_rate_of(uint128 word, uint64_t ticks_per_unit)
{
    return (struct rate){loan_quanta_of(rate_code_of(word)), ticks_per_unit, rate_code_of(word)};
}

static inline uint64_t loan_part_of(uint64_t capacity, uint64_t per_million)
{
    per_million = amount_least(per_million, 1000000);
    return capacity / 1000000 * per_million + capacity % 1000000 * per_million / 1000000;
}

static inline uint64_t loan_reserve_of(uint64_t capacity, uint64_t per_million)
{
    return capacity < RESERVED_AMOUNT_LEAST ? 0 : loan_part_of(capacity, per_million);
}
