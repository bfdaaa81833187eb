/* Loads, compiles, publishes and amends the rules. */
#include "daemon/rules/rules.h"

#include <errno.h>
#include <ev.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/errors.h"
#include "daemon/log.h"
#include "daemon/policy/compile.h"
#include "daemon/rules/accounts.h"
#include "daemon/rules/numbering.h"
#include "daemon/segment/inspect.h"

enum { CATCH_UP_RETRY_MS = 5000 };

struct loaded {
    struct config *config;
    gid_t group, admin_group;
};

struct rules {
    char *path;
    bool optional;
    struct segment *segment;
    struct key_secret secret;
    gid_t group;
    _Atomic gid_t admin_group;
    _Atomic uint64_t next_expiry_ms;
    struct ledger_tier extras[EXTRA_TIERS]; /* as the ledger has them */
    bool behind;                            /* the policy lacks a change to the overrides */

    GRWLock lock; /* a reader may hold it for a scan of every key */
    struct config *config;
    struct overrides *overrides;

    GMutex status_lock; /* never held for long; replacing `config` takes both */
    char *reload_error;
    double loaded_at;
};

static uint64_t now_ms(void)
{
    return (uint64_t)g_get_real_time() / 1000;
}

static bool load(const struct rules *rules, struct loaded *loaded, GError **error)
{
    /* A file in a folder that this user cannot enter is not absent: that would limit nothing. */
    bool defaults = rules->optional && access(rules->path, F_OK) != 0 && errno == ENOENT;
    struct config *config = config_load(defaults ? NULL : rules->path, error);
    malloc_trim(0); /* parsing took several times what the config keeps */
    if (!config)
        return call_blame_input(error);
    if (!accounts_find_group("group", config->group, &loaded->group, error) ||
        !accounts_find_group("admin_group", config->admin_group, &loaded->admin_group, error)) {
        g_prefix_error(error, "%s: ", rules->path);
        config_unref(config);
        return false;
    }
    loaded->config = config;
    return true;
}

static void adopt(struct rules *rules, const struct loaded *loaded)
{
    struct config *replaced = rules->config;
    g_rw_lock_writer_lock(&rules->lock);
    g_mutex_lock(&rules->status_lock);
    rules->config = loaded->config;
    rules->loaded_at = ev_time();
    g_mutex_unlock(&rules->status_lock);
    g_rw_lock_writer_unlock(&rules->lock);
    rules->admin_group = loaded->admin_group;
    numbering_announce(rules->config, rules->extras);
    /* A file that vanishes must not turn every limit off. */
    if (loaded->config->path)
        rules->optional = false;
    config_unref(replaced);
}

struct rules *rules_open(const char *path, bool optional, GError **error)
{
    struct rules *rules = g_new0(struct rules, 1);
    struct loaded loaded;
    rules->path = g_strdup(path);
    rules->optional = optional;
    rules->overrides = overrides_new();
    g_rw_lock_init(&rules->lock);
    g_mutex_init(&rules->status_lock);
    if (!load(rules, &loaded, error)) {
        rules_close(rules);
        return NULL;
    }
    rules->group = loaded.group;
    adopt(rules, &loaded);
    return rules;
}

void rules_close(struct rules *rules)
{
    if (!rules)
        return;
    config_unref(rules->config);
    overrides_free(rules->overrides);
    g_rw_lock_clear(&rules->lock);
    g_mutex_clear(&rules->status_lock);
    g_free(rules->reload_error);
    g_free(rules->path);
    g_free(rules);
}

static struct policy *compile(const struct rules *rules, const struct config *config,
                              struct segment_needs *needs, GError **error)
{
    struct policy *policy = policy_compile(config, rules->overrides, &rules->secret, error);
    uint32_t capacity[TIER_COUNT];
    memcpy(capacity, config->capacity, sizeof capacity);
    /* A tier that has left the config keeps a table, so that its quotas can come back with it. */
    for (int at = 0; at < EXTRA_TIERS; at++)
        if (*rules->extras[at].name)
            capacity[TIER_EXTRA_1 + at] = MAX(capacity[TIER_EXTRA_1 + at], 1);
    if (policy)
        *needs = segment_needs_of(policy, capacity, config->lease_capacity);
    return policy;
}

bool rules_measure(const struct rules *rules, uint64_t *bytes, GError **error)
{
    struct segment_needs needs;
    struct policy *policy = compile(rules, rules->config, &needs, error);
    if (!policy)
        return false;
    *bytes = segment_bytes_for(&needs) + policy->size;
    free(policy);
    return true;
}

static bool publish(struct rules *rules, const struct config *config, GError **error)
{
    struct segment_needs needs;
    struct policy *policy = compile(rules, config, &needs, error);
    if (!policy)
        return call_blame_input(error);
    bool published = segment_publish(rules->segment, policy, &needs, error);
    free(policy);
    malloc_trim(0);
    if (published)
        rules->behind = false;
    return published;
}

static bool load_override(const struct ledger_override *row, void *overrides, GError **error)
{
    g_autofree char *identity = g_strndup(row->identity, row->identity_size);
    return overrides_load(overrides, identity, row->json, error);
}

bool rules_pending_tier(const struct rules *rules, struct ledger_tier *tier)
{
    for (enum tier number = TIER_EXTRA_1; tier_is_extra(number); number++) {
        if (rules->config->tiers[number].pending) {
            *tier = (struct ledger_tier){.number = number};
            g_strlcpy(tier->name, rules->config->tiers[number].name, sizeof tier->name);
            return true;
        }
    }
    return false;
}

void rules_open_tier(struct rules *rules, const struct ledger_tier *tier)
{
    g_rw_lock_writer_lock(&rules->lock);
    overrides_drop_tier(rules->overrides, tier->number);
    rules->config->tiers[tier->number].pending = false;
    g_rw_lock_writer_unlock(&rules->lock);
    rules->extras[tier->number - TIER_EXTRA_1] = *tier;
    numbering_announce(rules->config, rules->extras);
    rules->behind = true;
}

static bool publish_first(struct rules *rules, struct ledger *ledger, GError **error)
{
    numbering_apply(rules->config, rules->extras);
    numbering_announce(rules->config, rules->extras);
    if (!publish(rules, rules->config, error))
        return false;
    for (struct ledger_tier tier; rules_pending_tier(rules, &tier); rules_open_tier(rules, &tier))
        if (!ledger_assign_tier_now(ledger, rules->segment, &tier, error))
            return false;
    return rules_catch_up(rules, error);
}

bool rules_start(struct rules *rules, struct segment *segment, struct ledger *ledger,
                 GError **error)
{
    rules->segment = segment;
    return ledger_secret(ledger, segment_adopted_secret(segment), &rules->secret, error) &&
           ledger_check_progress(ledger, segment, error) &&
           ledger_load_overrides(ledger, load_override, rules->overrides, error) &&
           ledger_load_tiers(ledger, rules->extras, error) && publish_first(rules, ledger, error);
}

static bool same_endpoint(const struct config_http_check *old, const struct config_http_check *new)
{
    bool same = g_strcmp0(old->listener.listen, new->listener.listen) == 0 &&
                old->trusted_proxies.count == new->trusted_proxies.count;
    for (size_t i = 0; same && i < old->trusted_proxies.count; i++)
        same = g_str_equal(old->trusted_proxies.items[i], new->trusted_proxies.items[i]);
    return same;
}

/* The first setting that differs and that a running daemon cannot change, or NULL. */
static const char *setting_for_restart(const struct rules *rules, const struct loaded *loaded)
{
    const struct config *old = rules->config;
    const struct config *new = loaded->config;
    if (g_strcmp0(old->socket, new->socket) != 0)
        return "socket";
    if (g_strcmp0(old->segment, new->segment) != 0)
        return "segment";
    if (g_strcmp0(old->state_dir, new->state_dir) != 0)
        return "state_dir";
    if (g_strcmp0(old->http.listen, new->http.listen) != 0)
        return "http.listen";
    if (!same_endpoint(&old->http_check, &new->http_check))
        return "http_check";
    if (!config_cluster_equal(&old->cluster, &new->cluster))
        return "cluster";
    return rules->group != loaded->group ? "group" : NULL;
}

static bool check_reloadable(const struct rules *rules, const struct loaded *loaded, GError **error)
{
    const char *setting = setting_for_restart(rules, loaded);
    return !setting ||
           CALL_FAIL(error, INVALID, "%s: a change of %s needs a restart; undo it to reload",
                     rules->path, setting);
}

static bool check_fit(const struct rules *rules, const struct config *config, GError **error)
{
    return !config->cluster.enabled ||
           policy_check_fit(config, rules->config, rules->overrides, error) ||
           call_blame_input(error);
}

static void log_dropped_plans(const struct config *old, const struct config *new)
{
    for (size_t i = 0; i < old->plan_count; i++)
        if (!config_find_plan(new, old->plans[i].name))
            log_line("the plan \"%s\" is gone: keys that remembered it from a request fall to "
                     "their tier's default",
                     old->plans[i].name);
}

bool rules_reload(struct rules *rules, GError **error)
{
    struct loaded loaded = {0};
    bool applied = load(rules, &loaded, error) && check_reloadable(rules, &loaded, error);
    if (applied)
        numbering_apply(loaded.config, rules->extras);
    applied =
        applied && check_fit(rules, loaded.config, error) && publish(rules, loaded.config, error);
    if (applied) {
        log_dropped_plans(rules->config, loaded.config);
        adopt(rules, &loaded);
    } else {
        config_unref(loaded.config);
    }
    g_mutex_lock(&rules->status_lock);
    g_free(rules->reload_error);
    rules->reload_error = applied ? NULL : g_strdup((*error)->message);
    g_mutex_unlock(&rules->status_lock);
    return applied;
}

static void keep(struct rules *rules, const struct override *record)
{
    g_rw_lock_writer_lock(&rules->lock);
    overrides_put(rules->overrides, record);
    g_rw_lock_writer_unlock(&rules->lock);
    rules->next_expiry_ms = rules->behind ? 0 : overrides_next_expiry_ms(rules->overrides);
}

static bool amend(struct rules *rules, const struct override *record)
{
    if (rules->behind ||
        !policy_amend(segment_policy(rules->segment), rules->config, rules->overrides, record))
        return false;
    segment_revise(rules->segment);
    return true;
}

bool rules_put(struct rules *rules, const struct override *record, const struct override *previous,
               GError **error)
{
    keep(rules, record);
    if (amend(rules, record) || publish(rules, rules->config, error))
        return true;
    keep(rules, previous);
    return false;
}

void rules_put_for_good(struct rules *rules, const struct override *record)
{
    keep(rules, record);
    rules->behind = !amend(rules, record);
}

struct override *rules_expire_one(struct rules *rules)
{
    g_rw_lock_writer_lock(&rules->lock);
    struct override *record = overrides_expire_one(rules->overrides, now_ms());
    g_rw_lock_writer_unlock(&rules->lock);
    if (record)
        rules->behind = !amend(rules, record);
    return record;
}

bool rules_catch_up(struct rules *rules, GError **error)
{
    bool current = !rules->behind || publish(rules, rules->config, error);
    rules->next_expiry_ms =
        current ? overrides_next_expiry_ms(rules->overrides) : now_ms() + CATCH_UP_RETRY_MS;
    return current;
}

bool rules_expiry_is_due(const struct rules *rules)
{
    return rules->next_expiry_ms <= now_ms();
}

void rules_lock(struct rules *rules)
{
    g_rw_lock_reader_lock(&rules->lock);
}

void rules_unlock(struct rules *rules)
{
    g_rw_lock_reader_unlock(&rules->lock);
}

const struct config *rules_config(const struct rules *rules)
{
    return rules->config;
}

const struct overrides *rules_overrides(const struct rules *rules)
{
    return rules->overrides;
}

void rules_status(struct rules *rules, struct rules_status *status)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&rules->status_lock);
    *status = (struct rules_status){g_strdup(rules->config->path), g_strdup(rules->reload_error),
                                    rules->loaded_at};
}

struct ledger_settings rules_ledger_settings(struct rules *rules)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&rules->status_lock);
    return (struct ledger_settings){
        .zone = rules->config->zone->table,
        .detail_seconds = rules->config->ledger_detail_ns / NS_PER_SECOND,
    };
}

struct config *rules_hold_config(struct rules *rules)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&rules->status_lock);
    return config_ref(rules->config);
}

struct config_defence rules_defence(struct rules *rules)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&rules->status_lock);
    return rules->config->defence;
}

const struct zone *rules_zone(struct rules *rules)
{
    return rules_ledger_settings(rules).zone;
}

const struct key_secret *rules_secret(const struct rules *rules)
{
    return &rules->secret;
}

gid_t rules_group(const struct rules *rules)
{
    return rules->group;
}

gid_t rules_admin_group(const struct rules *rules)
{
    return rules->admin_group;
}

const struct policy *rules_policy(const struct rules *rules)
{
    return inspect_policy(rules->segment);
}
