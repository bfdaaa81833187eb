/* One record of the admin's changes, and the edits that commands make to it. */
#include <string.h>

#include "daemon/policy/overrides.h"

enum { MS_PER_SECOND = 1000 };

struct override *override_copy(const struct override *record)
{
    struct override *copy = g_memdup2(record, sizeof *record);
    copy->plan = g_strdup(record->plan);
    copy->limits = json_deep_copy(record->limits);
    copy->label = g_strdup(record->label);
    copy->contact = g_strdup(record->contact);
    copy->user = record->user ? g_bytes_ref(record->user) : NULL;
    copy->pool = record->pool ? g_bytes_ref(record->pool) : NULL;
    copy->grants = record->grants ? g_array_copy(record->grants) : NULL;
    copy->block_reason = g_strdup(record->block_reason);
    return copy;
}

void override_free(struct override *record)
{
    if (record)
        override_clear(record);
    g_free(record);
}

static void replace_profile(struct override *record, char *plan, json_t *limits)
{
    g_free(record->plan);
    json_decref(record->limits);
    record->plan = plan;
    record->limits = limits;
}

void override_set_plan(struct override *record, const char *plan)
{
    replace_profile(record, g_strdup(plan), NULL);
}

void override_set_limits(struct override *record, const json_t *limits)
{
    replace_profile(record, NULL, json_deep_copy(limits));
}

void override_unset(struct override *record)
{
    replace_profile(record, NULL, NULL);
    g_clear_pointer(&record->label, g_free);
    g_clear_pointer(&record->contact, g_free);
    g_clear_pointer(&record->user, g_bytes_unref);
    g_clear_pointer(&record->pool, g_bytes_unref);
    record->priority = OVERRIDE_PRIORITY_UNSET;
    record->listed = false;
}

void override_clear(struct override *record)
{
    override_unset(record);
    override_block(record, 0, NULL);
    g_clear_pointer(&record->grants, g_array_unref);
    record->anchor = record->shadow_until = 0;
    record->cooldown_until_ms = 0;
}

void override_block(struct override *record, uint32_t until, const char *reason)
{
    char *kept = until && reason ? g_utf8_make_valid(reason, -1) : NULL;
    g_free(record->block_reason);
    record->block_reason = kept;
    record->blocked_until = until;
}

static guint grant_count(const struct override *record)
{
    return record->grants ? record->grants->len : 0;
}

static struct policy_grant *grant_at(const struct override *record, guint at)
{
    return &g_array_index(record->grants, struct policy_grant, at);
}

struct policy_grant *override_find_grant(const struct override *record,
                                         const struct policy_grant *like)
{
    for (guint at = 0; at < grant_count(record); at++) {
        struct policy_grant *grant = grant_at(record, at);
        if (grant->shape == like->shape && grant->ends_at == like->ends_at &&
            grant->tag == like->tag)
            return grant;
    }
    return NULL;
}

bool override_add_grant(struct override *record, const struct policy_grant *grant, GError **error)
{
    struct policy_grant *known = override_find_grant(record, grant);
    if (grant->added > AMOUNT_MAX - (known ? known->added : 0) ||
        grant->forgiven > AMOUNT_MAX - (known ? known->forgiven : 0)) {
        g_set_error(error, OVERRIDE_ERROR, 0,
                    "the total would pass the most that a counter holds (72 million dollars, or "
                    "72 quadrillion requests or tokens); give a smaller amount");
        return false;
    }
    if (known) {
        known->added += grant->added;
        known->forgiven += grant->forgiven;
        return true;
    }
    if (!record->grants)
        record->grants = g_array_new(false, false, sizeof *grant);
    g_array_append_vals(record->grants, grant, 1);
    return true;
}

void override_take_grant(struct override *record, const struct policy_grant *grant)
{
    struct policy_grant *known = override_find_grant(record, grant);
    if (!known)
        return;
    known->added -= MIN(known->added, grant->added);
    if (!known->added && !known->forgiven)
        g_array_remove_index(record->grants, (guint)(known - grant_at(record, 0)));
}

bool override_is_set(const struct override *record)
{
    return record->listed || record->plan || record->limits || record->label || record->user ||
           record->pool || record->priority || record->contact;
}

bool override_is_ban(const struct override *record)
{
    return record->kind == OVERRIDE_KEY && record->tier == TIER_IP && record->blocked_until;
}

bool override_is_empty(const struct override *record)
{
    return !override_is_set(record) && !record->anchor && !record->blocked_until &&
           !record->cooldown_until_ms && !record->shadow_until && !record->attack_until &&
           !grant_count(record);
}

static uint64_t end_ms(uint32_t until)
{
    return until && until != FOREVER ? (uint64_t)until * MS_PER_SECOND : UINT64_MAX;
}

/* A new anchor or zone can move a running period's end past the one that its grants name, by up to
 * a period. Workers pass over a grant whose period is over, so keeping it longer does no harm. */
uint64_t override_grant_kept_until_ms(const struct policy_grant *grant)
{
    static const uint64_t longest_hours[PERIOD_COUNT] = {
        [PERIOD_HOUR] = 2, [PERIOD_DAY] = 26, [PERIOD_WEEK] = 8 * 24, [PERIOD_MONTH] = 32 * 24};
    enum period period = shape_period(grant->shape);
    uint64_t ends_ms = end_ms(grant->ends_at);
    if (ends_ms == UINT64_MAX || period >= PERIOD_COUNT)
        return ends_ms;
    return ends_ms + longest_hours[period] * 3600 * 1000;
}

uint64_t override_expiry_ms(const struct override *record)
{
    uint64_t first = MIN(end_ms(record->blocked_until), end_ms(record->shadow_until));
    first = MIN(first, end_ms(record->attack_until));
    if (record->cooldown_until_ms)
        first = MIN(first, record->cooldown_until_ms);
    for (guint at = 0; at < grant_count(record); at++)
        first = MIN(first, override_grant_kept_until_ms(grant_at(record, at)));
    return first;
}

void override_expire(struct override *record, uint64_t now_ms)
{
    if (end_ms(record->blocked_until) <= now_ms)
        override_block(record, 0, NULL);
    if (end_ms(record->shadow_until) <= now_ms)
        record->shadow_until = 0;
    if (end_ms(record->attack_until) <= now_ms)
        record->attack_until = 0;
    if (record->cooldown_until_ms <= now_ms)
        record->cooldown_until_ms = 0;
    for (guint at = grant_count(record); at-- > 0;)
        if (override_grant_kept_until_ms(grant_at(record, at)) <= now_ms)
            g_array_remove_index(record->grants, at);
}

void override_key(const struct override *record, struct key *key)
{
    *key = (struct key){.tag = record->tag, .tier = record->tier, .name = record->name};
}

bool override_parse_network(const char *text, size_t size, unsigned ipv6_prefix,
                            struct network *network)
{
    if (!network_parse(text, size, network))
        return false;
    if (!memchr(text, '/', size) && !address_is_ipv4(network->first))
        *network = (struct network){address_mask(network->first, ipv6_prefix), ipv6_prefix};
    return true;
}
