/* rules: the limits in force as they are written, with what else an editor offers. */
#include "daemon/call/reply.h"
#include "daemon/call/subject.h"
#include "daemon/control/handlers.h"
#include "daemon/policy/profile.h"
#include "daemon/segment/inspect.h"

enum { LISTED_MAX = 1000 };

static void describe_limits(struct call *call, struct config_limits limits, Slotgate__RuleSet *set)
{
    set->limits = reply_list(call, limits.count);
    for (; set->n_limits < limits.count; set->n_limits++) {
        g_autofree char *text = config_limit_format(&limits.items[set->n_limits]);
        set->limits[set->n_limits] = reply_string(call, text);
    }
}

static const struct config_profile *profile_in_file(const struct config_tier *tier,
                                                    const struct key_name *name)
{
    for (size_t i = 0; i < tier->key_count; i++) {
        const struct config_key *key = &tier->keys[i];
        if (key->stored.size == name->size &&
            memcmp(key->stored.bytes, name->bytes, name->size) == 0)
            return &key->profile;
    }
    return &tier->profile;
}

/* For limits that are not a plan's. */
static void describe_own(struct call *call, const struct key *key, enum source source,
                         Slotgate__RuleSet *set)
{
    const struct config *config = rules_config(call->services->rules);
    const struct overrides *overrides = rules_overrides(call->services->rules);
    const struct config_tier *tier = &config->tiers[key->tier];
    g_autoptr(Override) record = source == SOURCE_ADMIN ? overrides_edit_key(overrides, key)
                                                        : overrides_edit_tier(overrides, key->tier);
    struct config_limit limits[PROFILE_LIMITS_MAX];
    size_t count;
    if (source == SOURCE_FILE)
        describe_limits(call, profile_in_file(tier, &key->name)->limits, set);
    else if (!record->limits)
        describe_limits(call, tier->profile.limits, set);
    else if (profile_parse_limits(config, record->limits, limits, &count, NULL))
        describe_limits(call, (struct config_limits){limits, count}, set);
}

static void describe_profile(struct call *call, const struct subject *subject,
                             Slotgate__RuleSet *set)
{
    struct key_state state;
    if (subject->has_key) {
        inspect_key(call->services->segment, &subject->key, &state);
    } else {
        state.policy = rules_policy(call->services->rules);
        state.profile = policy_at(state.policy, state.policy->tiers[subject->key.tier].profile);
        state.source = SOURCE_DEFAULT;
    }
    set->plan = reply_policy_text(call, state.policy, state.profile->plan);
    g_autofree char *name = g_strndup(text_of(set->plan), set->plan.len);
    const struct config_plan *plan = config_find_plan(rules_config(call->services->rules), name);
    if (plan)
        describe_limits(call, plan->limits, set);
    else
        describe_own(call, &subject->key, state.source, set);
}

static char **describe_networks(struct call *call, struct config_networks networks, size_t *count)
{
    *count = MIN(networks.count, LISTED_MAX);
    char **list = reply_list(call, *count), text[ADDRESS_TEXT_MAX];
    for (size_t at = 0; at < *count; at++) {
        network_format(networks.items[at], text);
        list[at] = reply_string(call, text);
    }
    return list;
}

bool handle_rules(struct call *call, GError **error)
{
    struct subject subject;
    if (!subject_find(call, call->request->rules->subject, &subject, error))
        return false;
    Slotgate__RuleSet *set = REPLY_ANSWER(call, RULES, rules, rule_set);
    rules_lock(call->services->rules);
    const struct config *config = rules_config(call->services->rules);
    describe_profile(call, &subject, set);
    set->n_plans = MIN(config->plan_count, LISTED_MAX);
    set->plans = reply_list(call, set->n_plans);
    for (size_t at = 0; at < set->n_plans; at++)
        set->plans[at] = reply_string(call, config->plans[at].name);
    if (subject.key.tier == TIER_IP && !subject.has_key) {
        set->allow = describe_networks(call, config->allowed, &set->n_allow);
        set->deny = describe_networks(call, config->denied, &set->n_deny);
    }
    rules_unlock(call->services->rules);
    return true;
}
