/* The express check, for keys that are in their slots and have at most one limit each, a pace or a
 * window of requests. It runs the same steps as a call, with no lists between them, and leaves all
 * else to the call. */
#pragma once

#include "client/engine/worker.h"
#include "client/slotgate.h"

/* Nothing has been changed, and a call must decide. */
enum { EXPRESS_DECLINED = -100 };

/* Sets up the worker's lanes for its policy. */
void express_prepare(struct worker *worker);
/* Only for a worker that `has_lanes`. Returns as slotgate_check does, or EXPRESS_DECLINED. */
int express_check(struct worker *worker, const slotgate_request *request,
                  slotgate_decision *decision);
