/* Completes prices whose source leaves some figures out. */
#pragma once

#include "proto/price.h"

#define PRICE_UNSET UINT64_MAX

/* A step with every figure unset. */
struct price_step price_steps_blank(uint64_t above_tokens);
/* Gives each unset figure the value that the step below has for it. */
void price_steps_inherit(struct price *price);
/* Unset cache figures become their step's input, and unset reasoning its output. Every step must
 * have those two. */
void price_steps_finish(struct price *price);
