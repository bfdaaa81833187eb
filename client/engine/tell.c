/* Puts a call's outcome into the caller's decision and the segment's statistics. */
#include "client/engine/call.h"

#include "proto/tally.h"

enum { SAMPLE_STRIDE_MAX = 1 << 20 };

static uint64_t forgiven_of(const struct claim *claim)
{
    return claim->limit->kind == KIND_QUOTA ? claim->tally.forgiven : 0;
}

static uint64_t whole_of(const struct claim *claim)
{
    return claim->capacity - forgiven_of(claim);
}

static uint64_t taken_by(const struct call *call, const struct claim *claim)
{
    return call->verdict.shortfall.reason ? 0 : claim->amount;
}

static uint64_t remaining_of(const struct call *call, const struct claim *claim)
{
    return amount_left(claim->room, taken_by(call, claim));
}

static bool is_tighter(const struct call *call, const struct claim *claim,
                       const struct claim *other)
{
    return !other || (uint128)remaining_of(call, claim) * whole_of(other) <
                         (uint128)remaining_of(call, other) * whole_of(claim);
}

static bool is_better_quota(const struct call *call, const struct claim *claim,
                            const struct claim *other)
{
    if (claim->limit->kind != KIND_QUOTA || claim->party->tier == TIER_GLOBAL ||
        claim->party->tier == TIER_CHANNEL)
        return false;
    bool in_tokens = claim->limit->unit == UNIT_TOKENS;
    if (other && in_tokens != (other->limit->unit == UNIT_TOKENS))
        return in_tokens;
    return is_tighter(call, claim, other);
}

static void describe_limit(const struct call *call, const struct claim *claim,
                           slotgate_decision *decision)
{
    const struct policy_limit *limit = claim->limit;
    decision->tier = (int8_t)claim->party->tier;
    decision->kind = limit->kind;
    decision->unit = limit->unit;
    decision->limit = limit->kind == KIND_QUOTA ? whole_of(claim) : limit->amount;
    decision->remaining = remaining_of(call, claim);
    decision->reset = claim_resets_at(call->worker, claim);
    memcpy(decision->limit_name, limit->name, sizeof decision->limit_name);
}

static void describe_quota(const struct call *call, const struct claim *claim,
                           slotgate_decision *decision)
{
    uint64_t used = claim->tally.used + claim->tally.held + taken_by(call, claim);
    if (claim->limit->spill == SPILL_OVERAGE)
        used += claim[1].tally.used + claim[1].tally.held + taken_by(call, claim + 1);
    decision->quota.present = true;
    decision->quota.unit = claim->limit->unit;
    decision->quota.limit = whole_of(claim);
    decision->quota.used = amount_left(used, claim->tally.forgiven);
    decision->quota.remaining = remaining_of(call, claim);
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
    uint64_t room = pace->limit->capacity - rate_units_owed(&pace->limit->rate, pace->debt);
    if (!rival || (uint128)room * whole_of(rival) <=
                      (uint128)remaining_of(call, rival) * pace->limit->capacity)
        pace_describe(call->worker, pace->limit, pace->tier, pace->debt, decision);
    else
        describe_limit(call, rival, decision);
}

/* The policy may be unmapped by the next call, so a name from it is copied. */
static slotgate_text keep(slotgate_text chosen, slotgate_text asked, char *storage)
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
    decision->allowed = !verdict->shortfall.reason;
    decision->reason = verdict->shortfall.reason;
    decision->tier = verdict->tier;
    decision->hopeless = verdict->shortfall.hopeless;
    decision->shadowed = verdict->shadowed;
    if (!decision->allowed && verdict->shortfall.wait_ns != WAIT_NEVER)
        decision->retry_after = (double)(int64_t)verdict->shortfall.wait_ns * 1e-9;
    decision->downgraded = call->model.data != request->model.data;
    decision->model = keep(call->model, request->model, decision->storage);
    decision->channel =
        keep(call->channel, request->channel, decision->storage + SWITCHED_NAME_MAX + 1);

    const struct claim *tightest = verdict->claim, *quota = NULL;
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
    if (quota)
        describe_quota(call, quota, decision);
}

static uint8_t copy_name(const struct call *call, enum role role, struct sample *sample, char *to,
                         size_t room)
{
    struct key_name name;
    if (!call_has(call, role))
        return 0;
    party_name(call->worker, &call->parties[role], &name);
    size_t size = amount_least(name.size, room);
    memcpy(to, name.bytes, size);
    sample->tiers |= 1U << call->parties[role].tier;
    return (uint8_t)size;
}

static unsigned counted_tier(const struct call *call)
{
    return call->verdict.tier < 0 ? TIER_GLOBAL : (unsigned)call->verdict.tier;
}

/* A kill in the middle leaves a sample with no number, which the daemon passes over. */
static void write_sample(const struct call *call, uint32_t weight)
{
    struct segment_header *header = call->worker->header;
    struct sample made = {
        .weight = weight, .reason = call->verdict.shortfall.reason, .tier = counted_tier(call)};
    copy_name(call, ROLE_IP, &made, made.ip, sizeof made.ip);
    copy_name(call, ROLE_TOKEN, &made, made.token, sizeof made.token);
    made.user_size = copy_name(call, ROLE_USER, &made, made.user, sizeof made.user);

    uint64_t number = atomic_fetch_add(&header->sample_count, 1);
    struct sample *sample = &header->samples[number % SAMPLES_MAX];
    atomic_exchange(&sample->number, 0);
    size_t start = offsetof(struct sample, weight);
    memcpy((char *)sample + start, (char *)&made + start, sizeof made - start);
    atomic_store_explicit(&sample->number, number + 1, memory_order_release);
}

/* The stride follows the thread's pace, for about one sample an interval, and is drawn at random so
 * that it keeps step with no pattern. After a lull it starts again from every decision. */
static void sample(const struct call *call)
{
    struct worker *worker = call->worker;
    struct sampler *sampler = &worker->sampler;
    uint64_t passed_ns = worker->now - sampler->sampled_at;
    bool after_lull = passed_ns > SAMPLE_PATIENCE_NS;
    write_sample(call, after_lull ? 1 : sampler->weight);

    uint64_t interval_ns = atomic_load(&worker->header->sample_interval_ns);
    uint64_t stride = after_lull ? 1 : sampler->weight * interval_ns / (passed_ns + 1);
    stride = amount_least(stride, amount_least(2 * (uint64_t)sampler->stride, SAMPLE_STRIDE_MAX));
    sampler->stride = stride ? (uint32_t)stride : 1;
    sampler->weight = 1 + (uint32_t)worker_random(worker, 2 * (uint64_t)sampler->stride - 1);
    sampler->countdown = sampler->weight - 1;
    sampler->sampled_at = worker->now;
}

void call_count(const struct call *call)
{
    struct worker *worker = call->worker;
    const struct verdict *verdict = &call->verdict;
    if (verdict->shortfall.reason) {
        worker_count_refusal(worker, counted_tier(call), verdict->shortfall.reason);
    } else {
        worker_count(&worker->record->admitted);
        if (unlikely(verdict->shadowed))
            atomic_fetch_add(
                &worker_refusals(worker)->shadowed[verdict->shadowed_tier][verdict->shadowed], 1);
    }
    if (unlikely(sampler_is_due(worker)))
        sample(call);
    else
        worker->sampler.countdown--;
}
