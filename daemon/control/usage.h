/* A key's and a limit's standing, as every answer gives it. */
#pragma once

#include "daemon/call/call.h"
#include "daemon/segment/inspect.h"

/* A page ends with the step that fills it, or after so many steps that others have waited. */
enum { USAGE_PAGE_KEYS = 200, USAGE_PAGE_STEPS = 4096 };

/* Neither makes a call on the segment. */
Slotgate__KeyUsage *usage_describe_key(struct call *call, const struct key *key,
                                       const struct key_state *state);
Slotgate__LimitUsage *usage_describe_limit(struct call *call, const struct key *key,
                                           const struct policy *policy,
                                           const struct limit_state *state);
