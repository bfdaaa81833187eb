/* A limit's standing, as every answer gives it. */
#pragma once

#include "daemon/control/call.h"
#include "daemon/segment/inspect.h"

Slotgate__LimitUsage *usage_describe_limit(struct call *call, const struct key *key,
                                           const struct policy *policy,
                                           const struct limit_state *state);
