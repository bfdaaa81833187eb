/* Runs a call to its verdict. */
#include "client/engine/call.h"

/* Each may use up a lease record until the keeper comes round. */
enum { LOST_RACES_MAX = 128 };

int call_decide(struct call *call)
{
    bool has_cost = call->has_cost;
    uint64_t cost_nanodollars = call->cost_nanodollars;
    /* Each try follows another call's success, unless the counters are corrupt. */
    for (unsigned tries = 0, lost_races = 0; tries < WALK_MAX && lost_races < LOST_RACES_MAX;
         tries++) {
        int result = call_gather(call);
        if (unlikely(result < 0 || (result = call_route(call)) < 0))
            return result;
        bool is_refused = call->verdict.refusal.reason;
        bool makes_trip = !is_refused && unlikely(call->verdict.needs_trip);
        if (makes_trip ? !call_make_trip(call) : !is_refused && call_commit(call))
            return call->verdict.refusal.reason;
        call->has_cost = has_cost;
        call->cost_nanodollars = cost_nanodollars;
        if (worker_is_behind(call->worker))
            return CALL_OUTDATED;
        if (is_refused && worker_outlasts(call->worker, call->verdict.longest.wait_ns))
            return call->verdict.refusal.reason;
        lost_races += !is_refused && !makes_trip;
    }
    call_refuse(call, NULL, (struct shortfall){WAIT_HINT_NS, REASON_UNAVAILABLE, false, false});
    return call->verdict.refusal.reason;
}
