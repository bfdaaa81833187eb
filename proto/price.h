/* What a call costs. Pure integer arithmetic, rounded once a call. */
#pragma once

#include <stdbool.h>

#include "proto/vocabulary.h"

enum { PRICE_STEPS_MAX = 6 };

/* Reads and writes of the cache are part of `input`, and reasoning is part of `output`. */
struct token_counts {
    uint64_t input, output, cache_read, cache_write, reasoning;
};

/* Atto-dollars (1e-18) a token, for a whole call whose input is above `above_tokens`. */
struct price_step {
    uint64_t above_tokens;
    uint64_t input, output, cache_read, cache_write, reasoning;
};

/* Steps ascend, and the first applies from zero. With no steps the model has no price. */
struct price {
    uint32_t step_count;
    bool free; /* every figure is zero */
    struct price_step steps[PRICE_STEPS_MAX];
};

/* Nano-dollars, or UINT64_MAX past what 64 bits hold. The parts must not exceed their wholes. */
uint64_t price_cost(const struct price *price, const struct token_counts *counts);

/* As much of that as one call can count. */
static inline uint64_t price_of_call(const struct price *price, const struct token_counts *counts)
{
    uint64_t cost = price_cost(price, counts);
    return cost < CALL_AMOUNT_MAX ? cost : CALL_AMOUNT_MAX;
}
