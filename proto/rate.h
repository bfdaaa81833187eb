/* Token buckets, as exact integer arithmetic on one word (the generic cell rate algorithm).
 *
 * The word holds `due`, the time at which the bucket is full again, in ticks of 1/ticks_per_ns
 * nanoseconds. A tick is chosen so that one unit takes a whole number of them, so nothing drifts.
 * The word's high bits say which amount those ticks belong to, so that a change of amount can carry
 * the usage over. */
#pragma once

#include <stdbool.h>

#include "proto/vocabulary.h"

enum { RATE_CODE_BITS = 36, RATE_DUE_BITS = 92, RATE_TIME_BITS = 60 };
/* In a code: the word holds a host's share of the rate. See proto/loan.h. */
#define RATE_CODE_LENT (UINT64_C(1) << (RATE_CODE_BITS - 1))

struct rate {
    uint64_t ticks_per_ns, ticks_per_unit;
    uint64_t code; /* the amount, as digits << 4 | a power of ten */
};

/* Fails unless the amount has at most 9 significant digits, the rate in lowest terms is under 2^32
 * a nanosecond, and the burst refills within 18 years. A zero amount needs a zero burst. */
bool rate_define(struct rate *rate, uint64_t amount, uint64_t length_ns, uint64_t burst);
/* The rate that a word was last charged at. Fails for one never charged, lent or corrupt. */
bool rate_of_word(struct rate *rate, uint128 word, uint64_t length_ns);
/* The word that owes as many units under `to` as `word` does under its own rate, at `now`. */
uint128 rate_convert(uint128 word, const struct rate *to, uint64_t length_ns, uint64_t now);

/* A length in 32 bits, or 0 if it has more than 8 significant digits. */
uint32_t rate_length_code(uint64_t length_ns);
/* The amount or the length that a code stands for. */
uint64_t rate_decode(uint64_t code);

static inline uint64_t rate_code_of(uint128 word)
{
    return (uint64_t)(word >> RATE_DUE_BITS);
}

static inline uint128 rate_due(uint128 word)
{
    return word << RATE_CODE_BITS >> RATE_CODE_BITS;
}

static inline bool rate_owns(const struct rate *rate, uint128 word)
{
    return rate_code_of(word) == rate->code;
}

static inline uint128 rate_ticks(const struct rate *rate, uint64_t units)
{
    return (uint128)units * rate->ticks_per_unit;
}

static inline uint128 rate_word(const struct rate *rate, uint128 debt, uint64_t now)
{
    return ((uint128)rate->code << RATE_DUE_BITS) + (uint128)now * rate->ticks_per_ns + debt;
}

/* How many ticks the bucket is short of full. The word is the rate's own, or 0. */
static inline uint128 rate_debt(const struct rate *rate, uint128 word, uint64_t now)
{
    uint128 full = rate_word(rate, 0, now);
    return word > full ? word - full : 0;
}

/* As rate_word, for a debt that no limit has bounded. It stops at 36 years of uptime. */
static inline uint128 rate_word_saturating(const struct rate *rate, uint128 debt, uint64_t now)
{
    uint128 most = (uint128)((UINT64_C(1) << RATE_TIME_BITS) - 1 - now) *
                   (rate->ticks_per_ns ? rate->ticks_per_ns : UINT32_MAX); /* a share of nothing */
    return rate_word(rate, debt < most ? debt : most, now);
}

static inline uint64_t rate_divide_up(uint128 ticks, uint64_t divisor)
{
    if (ticks >> 63 == 0)
        return ((uint64_t)ticks + divisor - 1) / divisor;
    uint128 quotient = (ticks + divisor - 1) / divisor;
    return quotient >> 63 ? INT64_MAX : (uint64_t)quotient;
}

static inline uint64_t rate_units_owed(const struct rate *rate, uint128 debt)
{
    return rate_divide_up(debt, rate->ticks_per_unit);
}

static inline uint64_t rate_ns_to_repay(const struct rate *rate, uint128 debt)
{
    return rate_divide_up(debt, rate->ticks_per_ns);
}
