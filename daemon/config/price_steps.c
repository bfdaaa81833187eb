/* Fills the gaps in a price, the same way for the config and for LiteLLM's file. */
#include "daemon/config/price_steps.h"

struct price_step price_steps_blank(uint64_t above_tokens)
{
    return (struct price_step){above_tokens, PRICE_UNSET, PRICE_UNSET,
                               PRICE_UNSET,  PRICE_UNSET, PRICE_UNSET};
}

static void fall_back(uint64_t *figure, uint64_t otherwise)
{
    if (*figure == PRICE_UNSET)
        *figure = otherwise;
}

void price_steps_inherit(struct price *price)
{
    for (uint32_t i = 1; i < price->step_count; i++) {
        struct price_step *step = &price->steps[i], *below = step - 1;
        fall_back(&step->input, below->input);
        fall_back(&step->output, below->output);
        fall_back(&step->cache_read, below->cache_read);
        fall_back(&step->cache_write, below->cache_write);
        fall_back(&step->reasoning, below->reasoning);
    }
}

void price_steps_finish(struct price *price)
{
    price->free = price->step_count > 0;
    for (uint32_t i = 0; i < price->step_count; i++) {
        struct price_step *step = &price->steps[i];
        fall_back(&step->cache_read, step->input);
        fall_back(&step->cache_write, step->input);
        fall_back(&step->reasoning, step->output);
        if (step->input | step->output | step->cache_read | step->cache_write | step->reasoning)
            price->free = false;
    }
}
