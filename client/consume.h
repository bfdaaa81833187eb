/* What a lease needs from the daemon's socket. */
#pragma once

#include "client/slotgate.h"

/* A cost above zero is meant, whether or not the caller has said so. */
static inline bool usage_has_cost(const slotgate_usage *usage)
{
    return usage->has_cost || usage->cost_nanodollars;
}

/* With `late_usage` NULL, waits until the settled lease is on disk. Otherwise corrects what was
 * booked for a lease that ended without a settle; the usage carries its cost. */
int consume_lease(slotgate *gate, uint64_t segment_id, uint64_t serial,
                  const slotgate_usage *late_usage);
