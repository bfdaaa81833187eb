/* The check and the acquire in their commonest forms. Whatever else a request needs, they decline,
 * having changed nothing, and the full call decides. */
#pragma once

#include "client/engine/lease.h"

enum { EXPRESS_DECLINED = -100 };

/* After the worker has come to a policy or a revision. */
void express_prepare(struct worker *worker);
/* For a worker that `has_lanes`. With `grant` it is an acquire. It reads the clock itself. */
int express_call(struct worker *worker, const slotgate_request *request,
                 slotgate_decision *decision, struct lease_grant *grant);
