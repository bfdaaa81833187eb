/* Puts a call's outcome into the caller's decision. */
#include "client/engine/call.h"

#include "proto/tally.h"

static uint64_t whole_of(const struct claim *claim)
{
    return claim->capacity - claim_forgiven(claim);
}

static uint64_t taken_by(const struct call *call, const struct claim *claim)
{
    return call->verdict.refusal.reason ? 0 : claim->amount;
}

static uint64_t remaining_of(const struct call *call, const struct claim *claim)
{
    return amount_left(claim->room, taken_by(call, claim) + claim_unseen(claim));
}

static bool is_tighter(const struct call *call, const struct claim *claim,
                       const struct claim *other)
{
    return !other || share_is_less(remaining_of(call, claim), whole_of(claim),
                                   remaining_of(call, other), whole_of(other));
}

static bool is_better_quota(const struct call *call, const struct claim *claim,
                            const struct claim *other)
{
    return claim->limit->kind == KIND_QUOTA && tier_is_callers(claim->party->tier) &&
           (!other || quota_outranks(claim->limit, other->limit, is_tighter(call, claim, other)));
}

static void describe_limit(const struct call *call, const struct claim *claim,
                           slotgate_decision *decision)
{
    decision_name_limit(decision, claim->limit, claim->party->tier);
    if (claim->limit->kind == KIND_QUOTA)
        decision->limit = whole_of(claim);
    decision->remaining = remaining_of(call, claim);
    decision->reset = claim_resets_at(call->worker, claim);
}

static void describe_quota(const struct call *call, const struct claim *claim,
                           slotgate_decision *decision)
{
    uint64_t used = claim->tally.used + claim->tally.held + taken_by(call, claim);
    if (claim->limit->spill == SPILL_OVERAGE)
        used += claim[1].tally.used + claim[1].tally.held + taken_by(call, claim + 1);
    decision_set_quota(decision, claim->limit->unit, whole_of(claim),
                       amount_left(used, claim->tally.forgiven), remaining_of(call, claim));
}

/* Describes the tightest pace, unless `rival` is tighter. */
static void describe_tightest(const struct call *call, const struct claim *rival,
                              slotgate_decision *decision)
{
    uint64_t tightest = 0;
    for (size_t i = 0; i < call->pace_count; i++) {
        uint64_t rank = pace_rank(&call->paces[i]) | (PACE_RANK_SPARE - i);
        tightest = rank > tightest ? rank : tightest;
    }
    const struct pace *pace = &call->paces[PACE_RANK_SPARE - (tightest & PACE_RANK_SPARE)];
    if (!rival || !share_is_less(remaining_of(call, rival), whole_of(rival),
                                 pace_remaining(pace->limit, pace->debt), pace->limit->capacity))
        pace_describe(call->worker, pace->limit, pace->tier, pace->debt, decision);
    else
        describe_limit(call, rival, decision);
}

slotgate_text decision_keep(slotgate_text chosen, slotgate_text asked, char *storage)
{
    if (chosen.data == asked.data)
        return asked;
    size_t size = amount_least(chosen.size, SWITCHED_NAME_MAX);
    memcpy(storage, chosen.data, size);
    storage[size] = '\0';
    return (slotgate_text){storage, size};
}

void call_describe(const struct call *call, slotgate_decision *decision)
{
    const struct verdict *verdict = &call->verdict;
    const slotgate_request *request = call->request;
    decision_start(decision, request);
    decision->allowed = !verdict->refusal.reason;
    decision->reason = verdict->refusal.reason;
    if (!decision->allowed && verdict->refusal.party)
        decision->tier = (int8_t)verdict->refusal.party->tier;
    decision->hopeless = !decision->allowed && verdict->longest.hopeless;
    decision->shadowed = verdict->shadow.reason;
    if (!decision->allowed && verdict->longest.wait_ns != WAIT_NEVER)
        decision->retry_after = (double)(int64_t)verdict->longest.wait_ns * 1e-9;
    decision->pause = verdict->is_paused ? decision->retry_after : 0;
    decision->downgraded = call_is_downgraded(call);
    decision->model = decision_keep(call->model, request->model, decision->storage);
    decision->channel =
        decision_keep(call->channel, request->channel, decision->storage + SWITCHED_NAME_MAX + 1);

    const struct claim *tightest = decision->allowed ? NULL : verdict->refusal.claim, *quota = NULL;
    for (const struct claim *claim = call->claims; claim < call->claims + call->claim_count;
         claim++) {
        if (claim->is_spill || claim->limit->flags & LIMIT_SHADOW)
            continue;
        if (decision->allowed && is_tighter(call, claim, tightest))
            tightest = claim;
        if (is_better_quota(call, claim, quota))
            quota = claim;
    }
    if (decision->allowed && call->pace_count)
        describe_tightest(call, tightest, decision);
    else if (tightest)
        describe_limit(call, tightest, decision);
    if (verdict->refusal.reason && verdict->refusal.is_for_share)
        decision->remaining = amount_least(decision->remaining, claim_lent_room(tightest));
    if (quota)
        describe_quota(call, quota, decision);
}
