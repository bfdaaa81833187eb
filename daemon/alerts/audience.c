/* Matches alerts against the config. */
#include "daemon/alerts/audience.h"

#include "daemon/policy/entry.h"

bool audience_has_tier(const struct config_alert *rule, enum tier tier)
{
    return !rule->tiers || rule->tiers & 1U << tier;
}

/* Attack mode and sums of bans are about IPs, though they name none. */
static enum tier tier_of(const struct alert *alert)
{
    if (alert->key)
        return alert->key->tier;
    return alert->kind == ALERT_BAN || alert->kind == ALERT_ATTACK ? TIER_IP : TABLE_COUNT;
}

bool audience_has_rule(const struct config_alert *rule, const struct alert *alert)
{
    if (alert->kind == ALERT_TEST)
        return true;
    if (!(rule->kinds & 1U << alert->kind) || !audience_has_tier(rule, tier_of(alert)))
        return false;
    return !alert->rules_at_per_million || !rule->at_per_million ||
           rule->at_per_million == alert->rules_at_per_million;
}

/* A shadow quota is the operator's trial, and binds no customer. */
bool audience_has_contact(const struct config_notify *notify, const struct alert *alert)
{
    return alert->key && (alert->kind == ALERT_TEST || notify->contact_kinds & 1U << alert->kind) &&
           !(alert->quota && alert->quota->limit->flags & LIMIT_SHADOW);
}

bool audience_wants(const struct config_notify *notify, enum alert_kind kind)
{
    unsigned kinds = notify->contact_kinds;
    for (size_t i = 0; i < notify->rule_count; i++)
        kinds |= notify->rules[i].kinds;
    return kinds & 1U << kind;
}

bool audience_wants_of(const struct config_notify *notify, const struct alert *alert,
                       const struct policy_entry *entry)
{
    bool wanted = entry && entry_contact(entry).size && audience_has_contact(notify, alert);
    for (size_t i = 0; i < notify->rule_count; i++)
        wanted |= audience_has_rule(&notify->rules[i], alert);
    return wanted;
}
