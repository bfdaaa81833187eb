/* Chooses the model and the channel that a call is judged for. */
#include "client/engine/call.h"

#include "client/error.h"
#include "proto/glob.h"
#include "proto/tally.h"

enum { WHOLE_PER_MILLION = 1000000 };

static slotgate_text text_of(const struct call *call, struct policy_text text)
{
    return (slotgate_text){policy_at(call->worker->policy, text.bytes), text.size};
}

static bool matches_model(const struct call *call, struct policy_text glob)
{
    return glob_matches(text_of(call, glob).data, glob.size, call->model.data, call->model.size);
}

static bool serves(const struct call *call, const struct policy_channel *channel)
{
    const struct policy *policy = call->worker->policy;
    slotgate_text name = text_of(call, channel->name);
    if (call->avoided_channel && policy_hash(policy, name.data, name.size) == call->avoided_channel)
        return false;
    const struct policy_text *globs = policy_at(policy, channel->models.first);
    for (uint32_t i = 0; i < channel->models.count && call->model.data; i++)
        if (matches_model(call, globs[i]))
            return true;
    return channel->models.count == 0 || !call->model.data;
}

struct candidates {
    const struct policy_channel *list[GROUP_CHANNELS_MAX];
    size_t count;
    uint64_t weight;
};

static int find_candidates(const struct call *call, struct candidates *candidates)
{
    const struct policy *policy = call->worker->policy;
    slotgate_text name = call->request->group;
    policy_ref found = policy_find(policy, &policy->groups, name.data, name.size);
    if (!found)
        return error_set(SLOTGATE_ERROR_UNKNOWN_GROUP, "no channel is in a group named \"%.*s\"",
                         (int)name.size, name.data);
    const struct policy_group *group = policy_at(policy, found);
    const struct policy_channel *channels = policy_at(policy, group->channels.first);
    for (uint32_t i = 0; i < group->channels.count; i++) {
        if (serves(call, &channels[i])) {
            candidates->list[candidates->count++] = &channels[i];
            candidates->weight += channels[i].weight;
        }
    }
    if (candidates->count == 0 && !call->avoided_channel)
        return error_set(SLOTGATE_ERROR_UNKNOWN_GROUP,
                         "no channel of the group \"%.*s\" serves the model \"%.*s\"",
                         (int)name.size, name.data, (int)call->model.size, call->model.data);
    return 0;
}

static slotgate_text draw_channel(const struct call *call, struct candidates *candidates)
{
    size_t index = 0;
    for (uint64_t draw = worker_random(call->worker, candidates->weight);
         index + 1 < candidates->count && draw >= candidates->list[index]->weight; index++)
        draw -= candidates->list[index]->weight;
    const struct policy_channel *channel = candidates->list[index];
    candidates->list[index] = candidates->list[--candidates->count];
    candidates->weight -= channel->weight;
    return text_of(call, channel->name);
}

/* Tries the group's channels in an order drawn by weight. If none has room, the verdict is that of
 * the one that will have it first. */
static int judge_in_group(struct call *call)
{
    struct candidates candidates;
    candidates.count = candidates.weight = 0;
    int result = find_candidates(call, &candidates);
    if (result < 0)
        return result;
    slotgate_text soonest = {0};
    uint64_t soonest_wait_ns = WAIT_NEVER;
    while (candidates.count) {
        call_set_channel(call, draw_channel(call, &candidates));
        if ((result = call_judge(call)) < 0 || !call->verdict.channel_refuses)
            return result;
        if (!soonest.data || call->verdict.longest.wait_ns < soonest_wait_ns) {
            soonest = call->channel;
            soonest_wait_ns = call->verdict.longest.wait_ns;
        }
    }
    if (soonest.data)
        call_set_channel(call, soonest);
    result = call_judge(call);
    /* A reroute in a group with no other channel. */
    if (!soonest.data) {
        call_refuse(call, NULL, (struct shortfall){WAIT_NEVER, REASON_UNAVAILABLE, false, true});
    }
    return result;
}

static int judge(struct call *call)
{
    return call->request->group.data ? judge_in_group(call) : call_judge(call);
}

/* Whether a quota of the caller stands at this share or more. One too spent for the call stands at
 * all of it. */
static bool has_reached(const struct call *call, uint32_t per_million)
{
    for (const struct claim *claim = call->claims; claim < call->claims + call->claim_count;
         claim++) {
        const struct policy_limit *limit = claim->limit;
        if (limit->kind != KIND_QUOTA || claim->is_spill || limit->flags & LIMIT_SHADOW ||
            !tier_is_callers(claim->party->tier))
            continue;
        uint64_t taken = amount_left(claim->tally.used + claim->tally.held, claim->tally.forgiven);
        uint64_t whole = amount_left(claim->capacity, claim->tally.forgiven);
        if (claim->forced || (uint128)taken * WHOLE_PER_MILLION >= (uint128)whole * per_million)
            return true;
    }
    return false;
}

int call_route(struct call *call)
{
    const struct policy *policy = call->worker->policy;
    int result = judge(call);
    if (likely(!policy->downgrades.count) || result < 0 || !call->model.data ||
        call->mode > CALL_ACQUIRE)
        return result;
    const struct policy_downgrade *rule = policy_at(policy, policy->downgrades.first);
    for (uint32_t i = 0; i < policy->downgrades.count; i++, rule++) {
        if (!matches_model(call, rule->from) || !has_reached(call, rule->at_per_million))
            continue;
        slotgate_text to = text_of(call, rule->to);
        if (to.size == call->model.size && memcmp(to.data, call->model.data, to.size) == 0)
            continue;
        /* A cost that the caller gave was for the other model. */
        call->has_cost &= !policy_price(policy, to.data, to.size);
        call_set_model(call, to);
        if (!rule->channel.bytes)
            return judge(call);
        call_set_channel(call, text_of(call, rule->channel));
        return call_judge(call);
    }
    return 0;
}
