/* Runs the engine's check on the daemon's own worker. */
#include "daemon/segment/check.h"

#include "client/engine/call.h"
#include "daemon/segment/state.h"

int segment_decide(struct segment *segment, struct call *call)
{
    int result;
    while ((result = call_decide(call)) == CALL_OUTDATED) {
        worker_leave(call->worker);
        if (!gate_enter_slowly(segment->gate))
            return SLOTGATE_ERROR_NO_SEGMENT;
    }
    return result;
}

int segment_check(struct segment *segment, const slotgate_request *request, const struct key *token,
                  slotgate_decision *decision)
{
    struct call call;
    call_start(&call, segment_worker(segment), request, CALL_CHECK);
    call.token = token;
    int result = segment_decide(segment, &call);
    if (result >= 0) {
        call_count(&call);
        call_describe(&call, decision);
        if (tier_is_extra(decision->tier))
            call_name_extra_tier(&call, decision);
    }
    worker_leave(call.worker);
    return result;
}
