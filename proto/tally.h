/* A tally counts seats or a quota in one word: a value, the period that it belongs to, and a stamp
 * that names the last hold to change it. A period's label is the Unix time at which it was due to
 * end when it began, so labels only rise. */
#pragma once

#include "proto/vocabulary.h"

/* The high half is the value and the stamp's low byte; the low half, the label and the stamp's
 * rest. */
static inline uint128 tally_make(uint64_t value, uint32_t label, uint64_t stamp)
{
    uint64_t high = value << 8 | (uint8_t)stamp,
             low = (uint64_t)label << 32 | (uint32_t)(stamp >> 8);
    return (uint128)high << 64 | low;
}

static inline uint64_t tally_stamp(uint128 tally)
{
    return (uint64_t)(uint32_t)tally << 8 | (uint8_t)(tally >> 64);
}

static inline uint32_t tally_label(uint128 tally)
{
    return (uint32_t)((uint64_t)tally >> 32);
}

static inline uint64_t tally_value(uint128 tally)
{
    return (uint64_t)(tally >> 64) >> 8;
}

static inline uint64_t tally_value_in(uint128 tally, uint32_t label)
{
    return tally_label(tally) == label ? tally_value(tally) : 0;
}

/* A change in a later period starts from zero, and one in an earlier period is passed over. */
static inline uint128 tally_changed(uint128 tally, uint32_t label, int64_t change, uint64_t stamp)
{
    uint32_t own_label = tally_label(tally);
    uint64_t value = tally_value(tally);
    if (__builtin_expect(label != own_label, 0)) {
        value = label > own_label ? 0 : value;
        change = label > own_label ? change : 0;
        label = label > own_label ? label : own_label;
    }
    value += (uint64_t)change;
    if (__builtin_expect(value > AMOUNT_MAX, 0))
        value = change < 0 ? 0 : AMOUNT_MAX;
    return tally_make(value, label, stamp);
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

/* Whether part / whole is less than other_part / other_whole. */
static inline bool share_is_less(uint64_t part, uint64_t whole, uint64_t other_part,
                                 uint64_t other_whole)
{
    return (uint128)part * other_whole < (uint128)other_part * whole;
}
