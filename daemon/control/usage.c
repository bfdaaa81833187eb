/* usage: where one key, or each named key of a tier, stands against its limits. */
#include "daemon/control/usage.h"

#include <nettle/base16.h>

#include "daemon/call/reply.h"
#include "daemon/call/roster.h"
#include "daemon/call/subject.h"
#include "daemon/cluster/survey/questions.h"
#include "daemon/control/handlers.h"
#include "daemon/insight/forecasts.h"
#include "daemon/tiers.h"
#include "proto/address_set.h"

static Slotgate__Purse *describe_purse(struct call *call, enum unit unit,
                                       const struct purse_state *state)
{
    Slotgate__Purse *purse = REPLY_NEW(call, purse);
    purse->unit = reply_string(call, unit_names[unit]);
    purse->used = reply_amount(call, unit, state->used);
    purse->held = reply_amount(call, unit, state->held);
    if (state->limit < AMOUNT_MAX) {
        purse->limit = reply_amount(call, unit, state->limit);
        purse->remaining = reply_amount(call, unit, state->remaining);
    }
    return purse;
}

static Slotgate__Forecast *describe_forecast(struct call *call, const struct key *key,
                                             const struct limit_state *state)
{
    struct quota_forecast made;
    if (!forecasts_predict(call->services->forecasts, key, state, &made))
        return NULL;
    Slotgate__Forecast *forecast = REPLY_NEW(call, forecast);
    forecast->runs_out_at = made.runs_out_at;
    if (state->period.ends_at != FOREVER)
        forecast->used_at_end = reply_amount(call, state->limit->unit, made.used_at_end);
    return forecast;
}

static void describe_quota(struct call *call, const struct limit_state *state,
                           Slotgate__LimitUsage *usage)
{
    const struct policy_limit *limit = state->limit;
    usage->period = reply_string(call, period_names[shape_period(limit->shape)]);
    usage->when_spent = reply_string(call, spill_names[limit->spill]);
    usage->topped_up = reply_amount(call, limit->unit, state->topped_up);
    if (limit->spill == SPILL_OVERAGE)
        usage->overage = describe_purse(call, limit->unit, &state->spill);
}

Slotgate__LimitUsage *usage_describe_limit(struct call *call, const struct key *key,
                                           const struct policy *policy,
                                           const struct limit_state *state)
{
    const struct policy_limit *limit = state->limit;
    Slotgate__LimitUsage *usage = REPLY_NEW(call, limit_usage);
    usage->kind = reply_string(call, kind_names[limit->kind]);
    usage->unit = reply_string(call, unit_names[limit->unit]);
    usage->limit = reply_amount(call, limit->unit, state->own.limit);
    usage->used = reply_amount(call, limit->unit, state->own.used);
    usage->held = reply_amount(call, limit->unit, state->own.held);
    usage->remaining = reply_amount(call, limit->unit, state->own.remaining);
    usage->resets_at = state->resets_at;
    usage->name = reply_string(call, limit->name);
    usage->length_seconds = (double)limit->length_ns / NS_PER_SECOND;
    usage->amount = reply_amount(call, limit->unit, limit->amount);
    usage->model = reply_policy_text(call, policy, limit->model);
    usage->each_model = (limit->flags & LIMIT_EACH_MODEL) != 0;
    usage->shadow = (limit->flags & LIMIT_SHADOW) != 0;
    usage->host_scope = (limit->flags & LIMIT_HOST_SCOPE) != 0;
    if (limit->kind == KIND_QUOTA)
        describe_quota(call, state, usage);
    usage->forecast = describe_forecast(call, key, state);
    return usage;
}

static void describe_entry(struct call *call, const struct key_state *state,
                           Slotgate__KeyUsage *usage)
{
    const struct policy_entry *entry = state->entry;
    usage->name = reply_policy_text(call, state->policy, entry->label);
    usage->user = reply_policy_text(call, state->policy, entry->user.name);
    usage->pool = reply_policy_text(call, state->policy, entry->pool.name);
    usage->blocked = entry->blocked_until > ev_time();
    usage->blocked_until = usage->blocked ? reply_time(entry->blocked_until) : 0;
}

static void describe_address(const struct key_state *state, const struct key_name *name,
                             Slotgate__KeyUsage *usage)
{
    const struct policy *policy = state->policy;
    struct address address;
    policy_ref blocked = policy->blocked, allowed = policy->allowed;
    memcpy(&address, name->bytes, sizeof address);
    usage->denied =
        policy->denied && address_set_contains(policy_at(policy, policy->denied), address);
    usage->blocked |=
        usage->denied || (blocked && address_set_contains(policy_at(policy, blocked), address));
    if (!(state->entry && state->entry->profile) &&
        !(allowed && address_set_contains(policy_at(policy, allowed), address)))
        usage->attack_until = policy->attack_until;
}

static void describe_token(struct call *call, const struct key_name *name,
                           Slotgate__KeyUsage *usage)
{
    char digits[2 * KEY_DIGEST_SIZE + 1] = "";
    base16_encode_update(digits, KEY_DIGEST_SIZE, (const uint8_t *)name->bytes);
    usage->sha256 = reply_string(call, digits);
}

static void describe_credit(struct call *call, const struct key_state *state,
                            Slotgate__KeyUsage *usage)
{
    usage->credit = reply_list(call, UNIT_COUNT);
    for (int unit = 0; unit < UNIT_COUNT; unit++) {
        const struct purse_state *credit = &state->credit[unit];
        if (credit->limit || credit->used)
            usage->credit[usage->n_credit++] = describe_purse(call, unit, credit);
    }
}

Slotgate__KeyUsage *usage_describe_key(struct call *call, const struct key *key,
                                       const struct key_state *state)
{
    Slotgate__KeyUsage *usage = REPLY_NEW(call, key_usage);
    usage->tier = reply_string(call, tier_name(key->tier));
    usage->key = reply_key(call, key->tier, &key->name);
    if (key->per_model)
        usage->model = reply_key(call, TIER_MODEL, &key->model);
    usage->plan = reply_policy_text(call, state->policy, state->profile->plan);
    usage->source = reply_string(call, source_names[state->source]);
    usage->cooldown_until = state->cooldown_until > ev_time() ? state->cooldown_until : 0;
    if (state->entry)
        describe_entry(call, state, usage);
    if (key->tier == TIER_IP)
        describe_address(state, &key->name, usage);
    usage->n_limits = state->limit_count;
    usage->limits = reply_list(call, state->limit_count);
    for (size_t at = 0; at < state->limit_count; at++)
        usage->limits[at] = usage_describe_limit(call, key, state->policy, &state->limits[at]);
    describe_credit(call, state, usage);
    return usage;
}

static Slotgate__KeyUsage *describe_key(struct call *call, const struct key *key)
{
    struct key_state state;
    inspect_key(call->services->segment, key, &state);
    return usage_describe_key(call, key, &state);
}

struct listing {
    struct call *call;
    GPtrArray *keys;
};

static void list_key(const struct key *key, void *context)
{
    struct listing *listing = context;
    g_ptr_array_add(listing->keys, describe_key(listing->call, key));
}

static bool list_tier(struct call *call, enum tier tier, GError **error)
{
    uint64_t cursor;
    if (!call->caller.admin)
        return CALL_FAIL(error, DENIED, "only an admin may list a tier's keys; give one key");
    if (!reply_read_cursor(call->request->usage->cursor, &cursor, error))
        return false;
    Slotgate__KeyUsageList *list = REPLY_ANSWER(call, USAGES, usages, key_usage_list);
    if (call->services->survey)
        return ask_tier(call, tier, cursor, list, error);
    g_autoptr(GPtrArray) keys = g_ptr_array_new();
    struct listing listing = {call, keys};
    bool more = true;
    for (int step = 0; more && step < USAGE_PAGE_STEPS && keys->len < USAGE_PAGE_KEYS; step++)
        more = roster_step(call->services->roster, tier, &cursor, list_key, &listing);

    list->keys = reply_list(call, keys->len);
    for (; list->n_keys < keys->len; list->n_keys++)
        list->keys[list->n_keys] = keys->pdata[list->n_keys];
    if (more)
        list->cursor = reply_cursor(call, cursor);
    return true;
}

bool handle_usage(struct call *call, GError **error)
{
    const Slotgate__Usage *usage = call->request->usage;
    struct subject subject;
    if (usage->has_model_case ? !subject_find_key(call, usage->subject, &subject, error)
                              : !subject_find(call, usage->subject, &subject, error))
        return false;
    if (!subject.has_key)
        return list_tier(call, subject.key.tier, error);
    if (usage->has_model_case) {
        if (!subject_check_size("model", usage->model, error))
            return false;
        key_narrow_to_model(&subject.key, rules_secret(call->services->rules),
                            text_of(usage->model), usage->model.len);
    }
    call->response.answer_case = SLOTGATE__RESPONSE__ANSWER_USAGE;
    call->response.usage =
        call->services->survey ? ask_key(call, &subject.key) : describe_key(call, &subject.key);
    if (subject.key.tier == TIER_TOKEN && call->caller.admin)
        describe_token(call, &subject.key.name, call->response.usage);
    return true;
}
