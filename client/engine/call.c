/* Runs a call to its verdict. */
#include "client/engine/call.h"

static void set_estimate(struct call *call)
{
    const struct policy *policy = call->worker->policy;
    if (call->mode == CALL_ACQUIRE && !call->request->has_estimate &&
        (call->counts.input | call->counts.output) == 0) {
        call->counts.input = policy->default_input_tokens;
        call->counts.output = policy->default_output_tokens;
    }
}

int call_decide(struct call *call)
{
    set_estimate(call);
    for (unsigned tries = 0;; tries++) {
        int result = call_gather(call);
        if (unlikely(result < 0 || (result = call_route(call)) < 0))
            return result;
        if (call->verdict.refusal.reason
                ? worker_outlasts(call->worker, call->verdict.longest.wait_ns)
                : call_commit(call))
            return call->verdict.refusal.reason;
        /* Each try follows another call's success, unless the counters are corrupt. */
        if (tries == WALK_MAX) {
            struct shortfall failing = {WAIT_HINT_NS, REASON_UNAVAILABLE, false, false};
            call_refuse(call, NULL, failing);
            return call->verdict.refusal.reason;
        }
    }
}
