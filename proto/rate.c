/* Defines rates, and carries a bucket's debt from one rate to another. */
#include "proto/rate.h"

#include "proto/loan.h"

enum { POWER_BITS = 4, POWER_MAX = 15 };

static uint64_t greatest_common_divisor(uint64_t a, uint64_t b)
{
    while (b) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static uint128 encode(uint64_t number)
{
    uint64_t power = 0;
    for (; number % 10 == 0 && power < POWER_MAX; power++)
        number /= 10;
    return (uint128)number << POWER_BITS | power;
}

uint64_t rate_decode(uint64_t code)
{
    uint64_t number = code >> POWER_BITS;
    for (uint64_t power = code & POWER_MAX; power; power--)
        number *= 10;
    return number;
}

uint32_t rate_length_code(uint64_t length_ns)
{
    uint128 code = encode(length_ns);
    return code <= UINT32_MAX ? (uint32_t)code : 0;
}

bool rate_define(struct rate *rate, uint64_t amount, uint64_t length_ns, uint64_t burst)
{
    if (length_ns == 0 || length_ns >> RATE_TIME_BITS)
        return false;
    if (amount == 0) {
        *rate = (struct rate){.ticks_per_ns = 1, .ticks_per_unit = length_ns};
        return burst == 0;
    }
    uint128 code = encode(amount);
    uint64_t common = greatest_common_divisor(amount, length_ns);
    *rate = (struct rate){amount / common, length_ns / common, (uint64_t)code};
    return code < RATE_CODE_LENT && rate->ticks_per_ns <= UINT32_MAX &&
           rate_ticks(rate, burst) / rate->ticks_per_ns >> (RATE_TIME_BITS - 1) == 0;
}

bool rate_of_word(struct rate *rate, uint128 word, uint64_t length_ns)
{
    uint64_t amount = rate_decode(rate_code_of(word));
    return amount && rate_code_of(word) < RATE_CODE_LENT && rate_define(rate, amount, length_ns, 0);
}

uint128 rate_convert(uint128 word, const struct rate *to, uint64_t length_ns, uint64_t now)
{
    struct rate from = loan_rate_of(word, 1);
    /* A host's share stands for the whole: the bucket is full again when the share would be. */
    if (from.code & RATE_CODE_LENT && from.ticks_per_ns) {
        uint64_t full_in_ns = rate_ns_to_repay(&from, rate_debt(&from, word, now));
        return rate_word_saturating(to, (uint128)full_in_ns * to->ticks_per_ns, now);
    }
    if (!rate_of_word(&from, word, length_ns))
        return rate_word(to, 0, now);
    uint128 debt = rate_debt(&from, word, now);
    if (debt == 0)
        return rate_word(to, 0, now);
    uint128 units = debt / from.ticks_per_unit;
    uint128 part = debt % from.ticks_per_unit * to->ticks_per_unit;
    debt = rate_ticks(to, units < AMOUNT_MAX ? (uint64_t)units : AMOUNT_MAX) +
           (part + from.ticks_per_unit - 1) / from.ticks_per_unit;
    return rate_word_saturating(to, debt, now);
}
