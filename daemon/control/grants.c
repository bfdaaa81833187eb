/* reset, topup and credit. None changes a count: each adds to a grant in the key's record.
 *
 * Their details say only what was asked for, so that a call sent again with its id reads the same
 * whatever has been used meanwhile. */
#include "daemon/control/change.h"
#include "daemon/control/handlers.h"
#include "daemon/segment/harvest.h"
#include "daemon/segment/inspect.h"
#include "proto/amount.h"
#include "proto/hash.h"

enum { ANY_UNIT = -1 };

/* Which of a key's quotas are meant. */
struct choice {
    const char *quota; /* a name or a period, or "" */
    int unit;
    const ProtobufCBinaryData *model; /* or NULL */

    struct key key; /* narrowed to the model */
    uint64_t tag;   /* for the grant */
    struct key_state state;
    const struct limit_state *chosen[PROFILE_LIMITS_MAX];
    size_t count;
};

typedef bool limit_test(const struct policy_limit *limit, const struct choice *choice);

static bool fits(const struct policy_limit *limit, const struct choice *choice)
{
    return limit->kind == KIND_QUOTA && (choice->unit == ANY_UNIT || choice->unit == limit->unit);
}

static bool has_name(const struct policy_limit *limit, const struct choice *choice)
{
    return strcmp(limit->name, choice->quota) == 0;
}

static bool has_period(const struct policy_limit *limit, const struct choice *choice)
{
    enum period period;
    return !amount_parse_period(choice->quota, &period) && shape_period(limit->shape) == period;
}

static bool is_periodic(const struct policy_limit *limit, const struct choice *choice G_GNUC_UNUSED)
{
    return shape_period(limit->shape) != PERIOD_LIFETIME;
}

static bool is_enforced(const struct policy_limit *limit, const struct choice *choice G_GNUC_UNUSED)
{
    return !(limit->flags & LIMIT_SHADOW);
}

static bool is_shared_by_models(const struct policy_limit *limit,
                                const struct choice *choice G_GNUC_UNUSED)
{
    return !(limit->flags & LIMIT_EACH_MODEL);
}

/* Keeps the limits that pass. If none does, it keeps them all and returns false. */
static bool narrow(struct choice *choice, limit_test *passes)
{
    size_t kept = 0;
    for (size_t at = 0; at < choice->count; at++)
        if (passes(choice->chosen[at]->limit, choice))
            choice->chosen[kept++] = choice->chosen[at];
    if (kept)
        choice->count = kept;
    return kept;
}

/* "100/day, $5.00/month (named trial)", for g_free. */
static char *list_quotas(const struct choice *choice)
{
    GString *list = g_string_new("");
    char text[AMOUNT_TEXT_MAX];
    for (size_t at = 0; at < choice->state.limit_count; at++) {
        const struct policy_limit *limit = choice->state.limits[at].limit;
        if (limit->kind != KIND_QUOTA)
            continue;
        amount_format_quota(limit->amount, limit->unit, shape_period(limit->shape), text);
        g_string_append_printf(list, "%s%s", list->len ? ", " : "", text);
        if (*limit->name)
            g_string_append_printf(list, " (named %s)", limit->name);
    }
    if (!list->len)
        g_string_append(list, choice->model ? "none with each_model" : "none");
    return g_string_free(list, FALSE);
}

static bool inspect(struct change *change, struct choice *choice, GError **error)
{
    const struct services *services = change->call->services;
    struct key key = change->subject.key;
    if (choice->model) {
        if (!subject_check_size("model", *choice->model, error))
            return false;
        if (!key.tag)
            return CALL_FAIL(error, INVALID, "the token has not been used yet; give its text");
        key_narrow_to_model(&key, rules_secret(services->rules), text_of(*choice->model),
                            choice->model->len);
        change->model = key.model;
        choice->tag = hash_model(rules_secret(services->rules), &key.model);
        change_describe(change, "model %.*s", key.model.size, key.model.bytes);
    }
    choice->key = key;
    if (!change_inspect(change, &key, &choice->state, error))
        return false;
    for (; choice->count < choice->state.limit_count; choice->count++)
        choice->chosen[choice->count] = &choice->state.limits[choice->count];
    return true;
}

static bool choose(struct change *change, struct choice *choice, GError **error)
{
    if (!inspect(change, choice, error))
        return false;
    if (*choice->quota)
        change_describe(change, "quota %s", choice->quota);
    if (narrow(choice, fits) &&
        (!*choice->quota || narrow(choice, has_name) || narrow(choice, has_period)))
        return true;
    g_autofree char *quotas = list_quotas(choice);
    return CALL_FAIL(error, NOT_FOUND, "none of the key's quotas fits; it has %s", quotas);
}

static bool grant(struct change *change, struct policy_grant grant, GError **error)
{
    return (!grant.added && !grant.forgiven) || override_add_grant(change->record, &grant, error) ||
           call_blame_input(error);
}

static bool write_off(struct change *change, const struct limit_state *quota, uint64_t tag,
                      GError **error)
{
    const struct policy_limit *limit = quota->limit;
    struct policy_grant own = {limit->shape, quota->period.ends_at, tag, 0, quota->own.used};
    struct policy_grant overage = {shape_of_spill(limit->shape, SPILL_OVERAGE), own.ends_at, tag, 0,
                                   quota->spill.used};
    return grant(change, own, error) &&
           (limit->spill != SPILL_OVERAGE || grant(change, overage, error));
}

static bool read_unit(struct change *change, const char *name, int *unit, GError **error)
{
    *unit = subject_find_name(name, unit_names, UNIT_COUNT);
    if (*unit < 0)
        return CALL_FAIL(error, INVALID, "the unit must be requests, tokens or usd");
    change_describe(change, "in %s", unit_names[*unit]);
    return true;
}

bool handle_reset(struct call *call, GError **error)
{
    const Slotgate__Reset *reset = call->request->reset;
    g_autoptr(Change) change = change_begin(call, CHANGE_KEY, reset->subject, reset->note, error);
    struct choice choice = {.quota = reset->quota,
                            .unit = ANY_UNIT,
                            .model = reset->has_model_case ? &reset->model : NULL};
    if (!change || (*reset->unit && !read_unit(change, reset->unit, &choice.unit, error)) ||
        !choose(change, &choice, error))
        return false;
    if (!choice.model && !narrow(&choice, is_shared_by_models))
        return CALL_FAIL(error, INVALID, "the quota counts each model apart; add %s",
                         change->call->caller.over_http ? "\"model\"" : "--model");
    narrow(&choice, is_periodic);
    for (size_t at = 0; at < choice.count; at++)
        if (!write_off(change, choice.chosen[at], choice.tag, error))
            return false;
    return change_commit(change, error);
}

static bool read_amount(struct change *change, const char *text, struct amount *amount,
                        GError **error)
{
    char shown[AMOUNT_TEXT_MAX];
    const char *fault = amount_parse(text, amount);
    if (fault)
        return CALL_FAIL(error, INVALID, "the amount %s", fault);
    if (amount->bare)
        return CALL_FAIL(error, INVALID,
                         "the amount needs its unit, as in \"100 requests\", \"50K tokens\" or "
                         "\"5 USD\"");
    if (amount->value == 0)
        return CALL_FAIL(error, INVALID, "the amount must be above zero");
    change_describe(change, "%s", change_amount(amount->value, amount->unit, shown));
    return true;
}

/* A quota that counts from the key's first use has no period until then. */
static bool has_begun(const struct policy_limit *limit, const struct key_state *state)
{
    return !(limit->flags & LIMIT_FROM_FIRST_USE) || state->first_use_at ||
           shape_period(limit->shape) == PERIOD_LIFETIME || (state->entry && state->entry->anchor);
}

bool handle_topup(struct call *call, GError **error)
{
    const Slotgate__Topup *topup = call->request->topup;
    g_autoptr(Change) change = change_begin(call, CHANGE_KEY, topup->subject, topup->note, error);
    struct amount amount;
    if (!change || !read_amount(change, topup->amount, &amount, error))
        return false;
    struct choice choice = {.quota = topup->quota,
                            .unit = (int)amount.unit,
                            .model = topup->has_model_case ? &topup->model : NULL};
    if (!choose(change, &choice, error))
        return false;
    change->tops_up = true;
    narrow(&choice, is_enforced);
    if (choice.count > 1) {
        g_autofree char *quotas = list_quotas(&choice);
        return CALL_FAIL(error, INVALID,
                         "several quotas fit; give one's name or period with %s: %s",
                         change->call->caller.over_http ? "\"quota\"" : "--quota", quotas);
    }
    const struct limit_state *quota = choice.chosen[0];
    if (!has_begun(quota->limit, &choice.state))
        return CALL_FAIL(error, INVALID,
                         "the quota's first period begins when the key is first used; top it up "
                         "after that, or set the key's anchor");
    struct policy_grant added = {quota->limit->shape, quota->period.ends_at, choice.tag,
                                 amount.value, 0};
    if (!grant(change, added, error) || !change_commit(change, error))
        return false;
    harvest_open_period(call->services->segment,
                        &(struct quota_amount){&choice.key, added.shape, added.ends_at, 0, 0});
    return true;
}

static bool draws_on_credit(const struct key_state *state, enum unit unit)
{
    for (size_t at = 0; at < state->limit_count; at++)
        if (state->limits[at].limit->spill == SPILL_CREDIT && state->limits[at].limit->unit == unit)
            return true;
    return false;
}

/* The balance may be short just because this very change was made before, so the ledger decides. */
static void remove_credit(struct change *change, const struct policy_grant *paid, uint64_t unspent)
{
    char shown[AMOUNT_TEXT_MAX];
    if (paid->added <= unspent)
        override_take_grant(change->record, paid);
    else
        change->refusal =
            g_strdup_printf("only %s of the key's credit is unspent; remove that much or less",
                            change_amount(unspent, shape_unit(paid->shape), shown));
}

bool handle_credit(struct call *call, GError **error)
{
    const Slotgate__Credit *credit = call->request->credit;
    g_autoptr(Change) change = change_begin(call, CHANGE_KEY, credit->subject, credit->note, error);
    struct amount amount;
    if (!change || !read_amount(change, credit->amount, &amount, error))
        return false;
    uint32_t quota = shape_make(KIND_QUOTA, amount.unit, PERIOD_LIFETIME, SPILL_REJECT, 0);
    struct policy_grant paid = {shape_of_spill(quota, SPILL_CREDIT), FOREVER, 0, amount.value, 0};
    struct key_state state;
    if (credit->remove) {
        if (!change_inspect(change, &change->subject.key, &state, error))
            return false;
        g_string_prepend(change->detail, "removed ");
        remove_credit(change, &paid, state.credit[amount.unit].remaining);
        return change_commit(change, error);
    }
    inspect_key(call->services->segment, &change->subject.key, &state);
    if (!draws_on_credit(&state, amount.unit))
        change->warning = g_strdup_printf(
            "No quota of the key draws on credit in %s yet: that needs when_spent = \"credit\".",
            unit_names[amount.unit]);
    return grant(change, paid, error) && change_commit(change, error);
}
