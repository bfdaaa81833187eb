/* Words for how far a refused request would have gone past its limit. */
#pragma once

#include "daemon/ledger/events.h"

/* Fills the event's `figure`: "10500/10000 tokens/day". `length_ns` is a rate's or a window's. */
void figure_write(const struct policy *policy, uint64_t length_ns, struct event *event);
