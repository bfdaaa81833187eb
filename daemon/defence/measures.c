/* Puts bans and attack mode in force. */
#include "daemon/defence/measures.h"

#include "daemon/control/change.h"
#include "proto/address_set.h"
#include "proto/amount.h"

static GPtrArray *new_records(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)override_free);
}

static bool begins_in(struct network network, struct address first, unsigned prefix)
{
    struct address masked = address_mask(network.first, prefix);
    return masked.high == first.high && masked.low == first.low;
}

/* An IPv6 caller is a whole network, and banning it would ban an allowed address inside. */
static bool touches_allowed(struct rules *rules, const struct key_name *name)
{
    const struct policy *policy = rules_policy(rules);
    const struct config_networks *allowed = &rules_config(rules)->allowed;
    struct address first;
    memcpy(&first, name->bytes, sizeof first);
    unsigned prefix = (uint8_t)name->bytes[sizeof first];
    for (size_t i = 0; prefix < 128 && i < allowed->count; i++)
        if (begins_in(allowed->items[i], first, prefix))
            return true;
    for (const struct override *record = overrides_first(rules_overrides(rules), OVERRIDE_ALLOWED);
         prefix < 128 && record; record = overrides_next(rules_overrides(rules), record))
        if (begins_in(record->network, first, prefix))
            return true;
    return policy->allowed && address_set_contains(policy_at(policy, policy->allowed), first);
}

static enum ban_outcome ban_one(const struct services *services, const struct key *key,
                                GPtrArray *records)
{
    struct rules *rules = services->rules;
    const struct config_ban *settings = &rules_config(rules)->defence.ban;
    g_autoptr(Override) record = overrides_edit_key(rules_overrides(rules), key);
    if (!settings->refusals.count || override_is_ban(record) || touches_allowed(rules, &key->name))
        return BAN_SPARED;
    if (overrides_ban_count(rules_overrides(rules)) >= settings->most)
        return BAN_NO_ROOM;
    char rate[AMOUNT_TEXT_MAX];
    amount_format_rate(settings->refusals.count, UNIT_REQUESTS, settings->refusals.length_ns, rate);
    g_autofree char *reason = g_strdup_printf("banned after %s refusals", rate);
    override_block(record, (uint32_t)ev_time() + 1 + settings->seconds, reason);
    change_put_own(services, record);
    g_ptr_array_add(records, g_steal_pointer(&record));
    return BAN_MADE;
}

void measures_ban(const struct services *services, struct ban *bans, size_t count)
{
    struct rules *rules = services->rules;
    g_autoptr(GPtrArray) records = new_records();
    for (struct ban *ban = bans; ban < bans + count; ban++) {
        key_from_address(&ban->key, rules_secret(rules), ban->address,
                         rules_config(rules)->ipv6_prefix);
        ban->outcome = ban_one(services, &ban->key, records);
    }
    change_store_own(services, records);
}

void measures_lift_allowed(const struct services *services)
{
    const struct overrides *overrides = rules_overrides(services->rules);
    g_autoptr(GPtrArray) records = new_records();
    for (const struct override *record = overrides_first(overrides, OVERRIDE_KEY);
         record && record->tier <= TIER_IP; record = overrides_next(overrides, record))
        if (override_is_ban(record) && touches_allowed(services->rules, &record->name))
            g_ptr_array_add(records, override_copy(record));
    for (guint i = 0; i < records->len; i++) {
        override_block(records->pdata[i], 0, NULL);
        change_put_own(services, records->pdata[i]);
    }
    change_store_own(services, records);
}

void measures_tighten(const struct services *services, uint32_t until)
{
    g_autoptr(GPtrArray) records = new_records();
    struct override *mode = overrides_edit_mode(rules_overrides(services->rules));
    g_ptr_array_add(records, mode);
    mode->attack_until = until;
    change_put_own(services, mode);
    change_store_own(services, records);
}
