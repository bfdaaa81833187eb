/* Carries buckets over to a new policy's rates at the moment of the change. A key's next call would
 * do so too, but until then its bucket would refill, and be judged idle, at the old rate. */
#pragma once

#include "daemon/segment/state.h"

/* For keys on their tier's default or a remembered plan. `worker` is on the new policy. */
void carry_rates(const struct worker *worker, const struct policy *last);
