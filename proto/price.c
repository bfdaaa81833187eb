/* Prices a call: exact in atto-dollars, then rounded to the nearest nano-dollar, halves up. */
#include "proto/price.h"

#define ATTO_PER_NANO UINT64_C(1000000000)

uint64_t price_cost(const struct price *price, const struct token_counts *counts)
{
    if (price->step_count == 0)
        return UINT64_MAX; /* no price is never free */
    const struct price_step *step = &price->steps[price->step_count - 1];
    while (step != price->steps && counts->input <= step->above_tokens)
        step--;

    /* The parts of a side add up to a 64-bit count, so a side fits in 128 bits. */
    uint64_t uncached = counts->input - counts->cache_read - counts->cache_write;
    uint128 input = (uint128)uncached * step->input +
                    (uint128)counts->cache_read * step->cache_read +
                    (uint128)counts->cache_write * step->cache_write;
    uint128 output = (uint128)(counts->output - counts->reasoning) * step->output +
                     (uint128)counts->reasoning * step->reasoning;
    uint128 total;
    if (__builtin_add_overflow(input + ATTO_PER_NANO / 2, output, &total))
        return UINT64_MAX;
    /* Below 18 dollars, where the compiler divides by multiplying. */
    if (total >> 64 == 0)
        return (uint64_t)total / ATTO_PER_NANO;
    total /= ATTO_PER_NANO;
    return total >> 64 ? UINT64_MAX : (uint64_t)total;
}
