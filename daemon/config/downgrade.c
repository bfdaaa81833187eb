/* Reads the rules that switch a request to another model as its quota runs out. */
#include <string.h>

#include "daemon/config/sections.h"
#include "proto/amount.h"
#include "proto/glob.h"

enum { RULES_MAX = 1000 }; /* a request may be matched against each */

#define FIELD(member) .offset = offsetof(struct config_downgrade, member)

static const struct setting settings[] = {
    {"from", FIELD(from), .read = reader_name, .required = true},
    {"to", FIELD(to), .read = reader_short_name, .required = true},
    {"at", FIELD(at_per_million), .parse = setting_parse_percent},
    {"channel", FIELD(channel), .read = reader_short_name},
    {0},
};

static bool limits_money(struct config_limits limits, const char *model)
{
    for (size_t i = 0; i < limits.count; i++) {
        const struct config_limit *limit = &limits.items[i];
        if (limit->unit == UNIT_MONEY && !(limit->flags & LIMIT_SHADOW) &&
            (!*limit->model ||
             glob_matches(limit->model, strlen(limit->model), model, strlen(model))))
            return true;
    }
    return false;
}

static bool needs_price(const struct config *config, const char *model)
{
    bool found = false;
    for (size_t i = 0; i < config->plan_count && !found; i++)
        found = limits_money(config->plans[i].limits, model);
    for (const struct config_tier *tier = config->tiers; tier < config->tiers + TIER_COUNT;
         tier++) {
        found |= limits_money(tier->profile.limits, model);
        for (size_t i = 0; i < tier->key_count && !found; i++)
            found = limits_money(tier->keys[i].profile.limits, model);
    }
    return found;
}

static bool has_price(const struct config *config, const char *model)
{
    for (size_t i = 0; i < config->model_count; i++)
        if (strcmp(config->models[i].name, model) == 0)
            return true;
    return false;
}

static bool read_rule(struct reader *reader, const config_setting_t *node, void *field,
                      GError **error)
{
    struct config_downgrade *rule = field;
    rule->at_per_million = PER_MILLION;
    if (!reader_group(reader, node, settings, rule, error))
        return false;
    if (strpbrk(rule->to, "*?"))
        return setting_check(rule->to, "is a pattern, but `to` names one model", error);
    if (!has_price(reader->config, rule->to) && needs_price(reader->config, rule->to))
        return setting_check(rule->to,
                             "has no price, so a call that is switched to it would fail under a "
                             "money limit; add it to `prices`",
                             error);
    return rule->channel || strcmp(rule->from, rule->to) != 0 ||
           setting_check(rule->to, "is both from and to; name another model or a channel", error);
}

static gboolean equal_rules(const void *one, const void *other)
{
    const struct config_downgrade *a = one, *b = other;
    return a->at_per_million == b->at_per_million && strcmp(a->from, b->from) == 0;
}

static guint hash_rule(const void *item)
{
    const struct config_downgrade *rule = item;
    return g_str_hash(rule->from) + rule->at_per_million;
}

bool section_downgrade(struct reader *reader, const config_setting_t *node, void *field,
                       GError **error)
{
    static const struct reader_list list = {
        sizeof(struct config_downgrade), read_rule,        hash_rule, equal_rules,
        "pair of from and at",           .most = RULES_MAX};
    struct config *config = field;
    config->downgrades = reader_list(reader, node, &list, &config->downgrade_count, error);
    return config->downgrades != NULL;
}
