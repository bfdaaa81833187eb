/* A call's trip through the daemon, for the shares that it lacks. */
#include "client/engine/call.h"

#include "client/engine/loan.h"

/* How soon a caller that must not sleep is to ask again. */
#define TRIP_PAUSE_NS NS_PER_MS

static bool refuse(struct call *call, const struct claim *claim, uint64_t wait_ns, uint8_t reason)
{
    call_refuse(call, claim->party, (struct shortfall){wait_ns, reason, false, false});
    return false;
}

/* The daemon finds the limit by the key's plan, so that must be remembered first. */
static bool prepare(const struct worker *worker, struct claim *claim)
{
    struct party *whole = claim->party->whole ? (struct party *)claim->party->whole : claim->party;
    return (!whole->asked_plan || party_remember_plan(worker, whole)) &&
           loan_prepare(worker, claim);
}

bool call_make_trip(struct call *call)
{
    struct worker *worker = call->worker;
    struct claim *awaited = NULL;
    uint32_t answers = 0;
    for (struct claim *claim = call->claims; claim < call->claims + call->claim_count; claim++) {
        if (!claim_is_shared(claim) || !claim->loan.need)
            continue;
        if (!prepare(worker, claim)) {
            call->shares_models |= claim->party->whole ? 1U << claim->party->tier : 0;
            call->shadows_lack_room = claim->limit->flags & LIMIT_SHADOW;
            return claim->party->whole || call->shadows_lack_room ||
                   refuse(call, claim, WAIT_HINT_NS, REASON_FULL);
        }
        awaited = claim;
        answers = atomic_load(&claim->loan.cell->answers);
        loan_ask(worker, claim, claim->loan.need, true);
    }
    if (!awaited)
        return true;
    if (call->request->no_sleep) {
        loan_wait(worker, awaited->loan.cell, answers, 0);
        call->verdict.is_paused = true;
        return refuse(call, awaited, TRIP_PAUSE_NS, REASON_UNAVAILABLE);
    }
    if (!worker->trip_began)
        worker->trip_began = worker->now;
    loan_wait(worker, awaited->loan.cell, answers,
              amount_left(worker->trip_began + TRIP_NS, worker->now));
    worker_read_clock(worker);
    return true;
}
