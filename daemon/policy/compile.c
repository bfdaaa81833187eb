/* Compiles a whole policy, or amends one in place for a single record. */
#include "daemon/policy/compile.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "daemon/config/suggest.h"
#include "daemon/policy/entry.h"
#include "daemon/policy/routing.h"
#include "daemon/tiers.h"
#include "proto/address_set.h"

enum { CHANGED_KEYS_MAX = 2000000, CHANGED_NETWORKS_MAX = 10000 };

static bool check_plan(const struct config *config, const char *plan, GError **error)
{
    if (config_find_plan(config, plan))
        return true;
    const char **names = g_new(const char *, config->plan_count);
    for (size_t at = 0; at < config->plan_count; at++)
        names[at] = config->plans[at].name;
    g_autofree char *shown = g_utf8_make_valid(plan, -1);
    g_autofree char *advice = config->plan_count ? suggest_phrase(plan, names, config->plan_count)
                                                 : g_strdup("it has no `plans`");
    g_free(names);
    g_set_error(error, POLICY_ERROR, 0, "the config has no plan \"%s\" (%s)", shown, advice);
    return false;
}

static const char *fault_in_fields(const struct override *record)
{
    bool is_token = record->kind == OVERRIDE_KEY && record->tier == TIER_TOKEN;
    if (record->plan && record->limits)
        return "give a plan or limits, not both";
    if (!is_token && (record->label || record->user || record->pool || record->priority))
        return "only a token can have a name, a user, a pool or a priority";
    if (record->kind != OVERRIDE_KEY && record->anchor)
        return "only a key can have an anchor; a tier's quota takes `from`";
    if (record->label && (!record->label[0] || !g_utf8_validate(record->label, -1, NULL)))
        return "a token's name must be UTF-8 text, and not empty";
    return NULL;
}

bool policy_check_override(const struct config *config, const struct override *record,
                           GError **error)
{
    const char *fault = fault_in_fields(record);
    if (fault) {
        g_set_error_literal(error, POLICY_ERROR, 0, fault);
        return false;
    }
    if (record->plan)
        return check_plan(config, record->plan, error);
    struct config_limit limits[PROFILE_LIMITS_MAX];
    size_t count;
    return !record->limits || profile_parse_limits(config, record->limits, limits, &count, error);
}

static size_t count_networks(const struct config *config, const struct overrides *overrides,
                             enum override_kind kind)
{
    size_t count = 0;
    for (const struct override *record = overrides_first(overrides, kind); record;
         record = overrides_next(overrides, record))
        count += !entry_takes(config, record);
    return count;
}

bool policy_check_room(const struct config *config, const struct overrides *overrides,
                       const struct override *record, GError **error)
{
    bool is_network = record->kind == OVERRIDE_NETWORK || record->kind == OVERRIDE_ALLOWED;
    size_t keys =
        overrides_count(overrides, OVERRIDE_KEY) + overrides_count(overrides, OVERRIDE_NETWORK);
    if (entry_takes(config, record) && keys >= CHANGED_KEYS_MAX)
        g_set_error(error, POLICY_ERROR, 0,
                    "%d keys have an admin's changes, which is the most; `forget` or `unblock` "
                    "some, or pass plans with requests",
                    CHANGED_KEYS_MAX);
    else if (!entry_takes(config, record) && is_network &&
             count_networks(config, overrides, record->kind) >= CHANGED_NETWORKS_MAX)
        g_set_error(error, POLICY_ERROR, 0,
                    "an admin's list has at most %d networks; move some to the config's ip.%s",
                    CHANGED_NETWORKS_MAX, record->kind == OVERRIDE_NETWORK ? "deny" : "allow");
    else
        return true;
    return false;
}

static char *subject_of(const struct override *record)
{
    if (record->kind != OVERRIDE_KEY || record->tier == TIER_GLOBAL)
        return g_strdup_printf("the %s tier", tier_name(record->tier));
    char shown[KEY_SHOWN_MAX];
    key_show(record->tier, &record->name, shown);
    g_autofree char *escaped = g_strescape(shown, NULL);
    return g_strdup_printf("%s \"%s\"", tier_name(record->tier), escaped);
}

static bool check_overrides(const struct config *config, const struct config *former,
                            const struct overrides *overrides, enum override_kind kind,
                            GError **error)
{
    for (const struct override *record = overrides_first(overrides, kind); record;
         record = overrides_next(overrides, record)) {
        g_autoptr(GError) fault = NULL;
        if (!config_tier_is_open(config, record->tier) ||
            policy_check_override(config, record, &fault) ||
            (former && !policy_check_override(former, record, NULL)))
            continue;
        g_autofree char *subject = subject_of(record);
        g_set_error(error, POLICY_ERROR, 0,
                    "an admin's `set` for %s does not fit this config: %s; keep what it needs in "
                    "the file until you have `set` it otherwise or `unset` it",
                    subject, fault->message);
        return false;
    }
    return true;
}

bool policy_check_fit(const struct config *config, const struct config *former,
                      const struct overrides *overrides, GError **error)
{
    return check_overrides(config, former, overrides, OVERRIDE_TIER, error) &&
           check_overrides(config, former, overrides, OVERRIDE_KEY, error);
}

static policy_ref write_networks(struct writer *writer, const struct network *networks,
                                 size_t count)
{
    if (count == 0)
        return 0;
    size_t size;
    struct address_set *set = address_set_build(networks, count, &size);
    writer->failed |= !set;
    policy_ref ref = set ? writer_append(writer, set, size, LINE_ALIGNMENT) : 0;
    free(set);
    return ref;
}

/* The admin's networks of one kind, and with those that are allowed, the file's. */
static policy_ref write_joined(struct writer *writer, const struct config *config,
                               const struct overrides *overrides, enum override_kind kind)
{
    g_autoptr(GArray) networks = g_array_new(FALSE, FALSE, sizeof(struct network));
    if (kind == OVERRIDE_ALLOWED)
        g_array_append_vals(networks, config->allowed.items, (guint)config->allowed.count);
    for (const struct override *record = overrides_first(overrides, kind); record;
         record = overrides_next(overrides, record))
        if (!entry_takes(config, record))
            g_array_append_vals(networks, &record->network, 1);
    return write_networks(writer, (struct network *)networks->data, networks->len);
}

static void write_blocked(struct writer *writer, const struct config *config,
                          const struct overrides *overrides)
{
    policy_ref set = write_joined(writer, config, overrides, OVERRIDE_NETWORK);
    /* Release: a reader sees the old set or the whole new one, whenever the daemon is killed. */
    if (!writer->failed)
        atomic_store_explicit(&writer->policy->blocked, set, memory_order_release);
}

/* Attack mode ends as soon as the config no longer has it. */
static uint32_t attack_end(const struct config *config, const struct override *mode)
{
    return mode && config->defence.attack.requests.count ? mode->attack_until : 0;
}

static void write_mode(struct policy *policy, const struct config *config,
                       const struct override *record)
{
    policy->attack_until = attack_end(config, record);
    atomic_store_explicit(&policy->shadow_until, record ? record->shadow_until : 0,
                          memory_order_release);
}

static void write_defaults(struct writer *writer, const struct config *config,
                           const struct overrides *overrides)
{
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        g_autoptr(Override) record = overrides_edit_tier(overrides, tier);
        policy_ref profile = tier == TIER_IP && writer->policy->attack_until
                                 ? profile_under_attack(writer, config, record)
                                 : profile_of_override(writer, config, record);
        if (!profile)
            profile = profile_of_file(writer, &config->tiers[tier].profile);
        if (!profile)
            profile = profile_of_file(writer, &(struct config_profile){.has_limits = true});
        struct policy_text name = writer_string(
            writer, config_tier_is_open(config, tier) ? config->tiers[tier].name : NULL);
        writer->policy->tiers[tier].name = name;
        writer->policy->tiers[tier].profile = profile;
        writer->policy->tiers[tier].deny_unknown = config->tiers[tier].deny_unknown;
    }
}

static void write_settings(struct writer *writer, const struct config *config,
                           const struct overrides *overrides)
{
    policy_ref allowed = write_joined(writer, config, overrides, OVERRIDE_ALLOWED);
    policy_ref denied = write_networks(writer, config->denied.items, config->denied.count);
    struct policy *policy = writer->policy;
    policy->allowed = allowed;
    policy->denied = denied;
    policy->ipv6_prefix = config->ipv6_prefix;
    policy->default_input_tokens = config->default_input_tokens;
    policy->default_output_tokens = config->default_output_tokens;
}

static struct policy *compile(const struct config *config, const struct overrides *overrides,
                              const struct key_secret *secret, GError **error)
{
    g_auto(Writer) writer;
    writer_begin_new(&writer, secret);
    writer.policy->is_in_cluster = config->cluster.enabled;
    if ((!config->cluster.enabled && !policy_check_fit(config, NULL, overrides, error)) ||
        !profile_write_plans(&writer, config, error))
        return NULL;
    write_mode(writer.policy, config, overrides_first(overrides, OVERRIDE_MODE));
    write_defaults(&writer, config, overrides);
    write_settings(&writer, config, overrides);
    routing_write(&writer, config);
    entries_write(&writer, config, overrides);
    write_blocked(&writer, config, overrides);
    writer.policy->ban_count = (uint32_t)overrides_ban_count(overrides);
    struct policy *policy = writer_copy_out(&writer);
    if (!policy)
        g_set_error(error, POLICY_ERROR, 0,
                    "the config and the admin's changes need over 2 GiB, or more memory than is "
                    "free; list fewer keys, or put them on plans");
    return policy;
}

struct policy *policy_compile(const struct config *config, const struct overrides *overrides,
                              const struct key_secret *secret, GError **error)
{
    struct overrides *none = overrides ? NULL : overrides_new();
    struct policy *policy = compile(config, overrides ? overrides : none, secret, error);
    overrides_free(none);
    return policy;
}

bool policy_amend(struct policy *policy, const struct config *config,
                  const struct overrides *overrides, const struct override *record)
{
    if (record->kind == OVERRIDE_TIER || record->kind == OVERRIDE_ALLOWED ||
        (!config->cluster.enabled && !policy_check_override(config, record, NULL)))
        return false;
    if (record->kind == OVERRIDE_MODE && !attack_end(config, record) != !policy->attack_until)
        return false;
    g_auto(Writer) writer;
    writer_begin_amending(&writer, policy);
    if (entry_takes(config, record))
        entry_amend(&writer, config, overrides, record);
    else if (record->kind == OVERRIDE_NETWORK)
        write_blocked(&writer, config, overrides);
    else
        write_mode(policy, config, record);
    policy->ban_count = (uint32_t)overrides_ban_count(overrides);
    return !writer.failed;
}
