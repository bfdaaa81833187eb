/* A tally counts seats or a quota in one word: a value, the period that it belongs to, and a stamp
 * that names the last hold to change it. A period's label is the Unix time at which it was due to
 * end when it began, so labels only rise. */
#pragma once

#include "proto/vocabulary.h"

enum { TALLY_STAMP_BITS = 40, TALLY_LABEL_BITS = 32 };
#define TALLY_STAMP_MASK ((UINT64_C(1) << TALLY_STAMP_BITS) - 1)

static inline uint128 tally_make(uint64_t value, uint32_t label, uint64_t stamp)
{
    return ((uint128)value << TALLY_LABEL_BITS | label) << TALLY_STAMP_BITS | stamp;
}

static inline uint64_t tally_stamp(uint128 tally)
{
    return (uint64_t)tally & TALLY_STAMP_MASK;
}

static inline uint32_t tally_label(uint128 tally)
{
    return (uint32_t)(tally >> TALLY_STAMP_BITS);
}

static inline uint64_t tally_value(uint128 tally)
{
    return (uint64_t)(tally >> (TALLY_STAMP_BITS + TALLY_LABEL_BITS));
}

static inline uint64_t tally_value_in(uint128 tally, uint32_t label)
{
    return tally_label(tally) == label ? tally_value(tally) : 0;
}

/* A change in a later period starts from zero, and one in an earlier period is passed over. */
static inline uint128 tally_changed(uint128 tally, uint32_t label, int64_t change, uint64_t stamp)
{
    if (label < tally_label(tally))
        return tally_make(tally_value(tally), tally_label(tally), stamp);
    int64_t value = (int64_t)tally_value_in(tally, label) + change;
    value = value < 0 ? 0 : value > (int64_t)AMOUNT_MAX ? (int64_t)AMOUNT_MAX : value;
    return tally_make((uint64_t)value, label, stamp);
}

/* a - b, or 0. */
static inline uint64_t amount_left(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline uint64_t amount_least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}
