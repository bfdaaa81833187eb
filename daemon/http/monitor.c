/* Feeds the metrics from the segment and the ledger, and answers /metrics and /healthz. */
#include "daemon/http/monitor.h"

#include <math.h>

#include "daemon/insight/samples.h"
#include "daemon/ledger/ledger.h"
#include "daemon/segment/inspect.h"
#include "daemon/tiers.h"
#include "metrics/exposition.h"
#include "metrics/hot_keys.h"

enum { HOT_KEYS_SHOWN = 10, STATUS_UNAVAILABLE = 503 };

static const enum tier hot_tiers[] = {TIER_IP, TIER_TOKEN, TIER_USER};

struct monitor {
    struct ev_loop *loop;
    struct segment *segment;
    struct ledger *ledger;
    struct samples *samples;
    ev_timer sampler;
    gint64 aged_at_us;
    struct hot_keys *requested[TIER_COUNT], *rejected[TIER_COUNT];
    uint64_t reloads_applied, reloads_refused;
    bool last_reload_refused;
    double started_at;
};

/* --- Sampling --- */

static void count_sample(const struct decision_sample *sample, void *context)
{
    struct monitor *monitor = context;
    for (size_t i = 0; i < G_N_ELEMENTS(hot_tiers); i++) {
        enum tier tier = hot_tiers[i];
        if (sample->has[tier])
            hot_keys_count(monitor->requested[tier], &sample->names[tier], sample->weight);
        if (sample->has[tier] && sample->reason != REASON_NONE)
            hot_keys_count(monitor->rejected[tier], &sample->names[tier], sample->weight);
    }
}

static void take_samples(struct monitor *monitor)
{
    gint64 now_us = g_get_monotonic_time();
    double seconds = (double)(now_us - monitor->aged_at_us) / G_USEC_PER_SEC;
    for (size_t i = 0; seconds >= 1 && i < G_N_ELEMENTS(hot_tiers); i++) {
        hot_keys_age(monitor->requested[hot_tiers[i]], seconds);
        hot_keys_age(monitor->rejected[hot_tiers[i]], seconds);
        monitor->aged_at_us = now_us;
    }
    samples_drain(monitor->samples);
}

static void on_sampler(G_GNUC_UNUSED struct ev_loop *loop, ev_timer *timer,
                       G_GNUC_UNUSED int events)
{
    take_samples(timer->data);
}

/* --- The page --- */

static void add(struct exposition *page, enum metric metric, double value)
{
    exposition_add(page, metric, NULL, value);
}

static void add_by(struct exposition *page, enum metric metric, const char *label, double value)
{
    exposition_add(page, metric, (struct label[]){label_of(label)}, value);
}

/* Zeros are written too, or Prometheus would miss a series' first increase. */
static void add_decisions(struct exposition *page, const struct segment_statistics *statistics)
{
    uint64_t rejected = 0;
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        if (!tier_is_in_use(tier))
            continue;
        for (enum reason reason = REASON_RATE; reason < REASON_COUNT; reason++) {
            struct label labels[] = {label_of(tier_name(tier)), label_of(reason_names[reason])};
            exposition_add(page, METRIC_REJECTIONS, labels, statistics->refused[tier][reason]);
            exposition_add(page, METRIC_SHADOW_REJECTIONS, labels,
                           statistics->shadowed[tier][reason]);
            rejected += statistics->refused[tier][reason];
        }
    }
    add_by(page, METRIC_DECISIONS, "admitted", statistics->admitted);
    add_by(page, METRIC_DECISIONS, "rejected", rejected);
}

static void add_room(struct exposition *page, const struct segment_statistics *statistics)
{
    for (enum tier tier = 0; tier < TABLE_COUNT; tier++) {
        if (!tier_is_in_use(tier))
            continue;
        add_by(page, METRIC_KEYS, tier_name(tier), statistics->keys[tier].used);
        add_by(page, METRIC_KEYS_CAPACITY, tier_name(tier), statistics->keys[tier].room);
        add_by(page, METRIC_KEYS_RECLAIMED, tier_name(tier), statistics->keys_reclaimed[tier]);
        add_by(page, METRIC_CELLS, tier_name(tier), statistics->cells[tier].used);
        add_by(page, METRIC_CELLS_CAPACITY, tier_name(tier), statistics->cells[tier].room);
    }
    add_by(page, METRIC_LEASES, "open", statistics->leases_open);
    add_by(page, METRIC_LEASES, "unbooked", statistics->leases_unbooked);
    add(page, METRIC_LEASES_CAPACITY, statistics->lease_room);
    add_by(page, METRIC_LEASES_LOST, "expired", statistics->leases_expired);
    add_by(page, METRIC_LEASES_LOST, "worker_died", statistics->leases_orphaned);
    add(page, METRIC_WORKERS, statistics->workers);
    add(page, METRIC_SEGMENT_BYTES, statistics->bytes);
}

static struct label show_key(const struct policy *policy, enum tier tier,
                             const struct key_name *name, char shown[KEY_SHOWN_MAX])
{
    policy_ref found = policy_find(policy, &policy->tiers[tier].entries, name->bytes, name->size);
    const struct policy_entry *entry = policy_at(policy, found);
    if (tier == TIER_TOKEN && found && entry->label.size)
        return (struct label){policy_at(policy, entry->label.bytes), entry->label.size};
    return (struct label){shown, key_show(tier, name, shown)};
}

static void add_hot_keys(struct exposition *page, enum metric metric,
                         struct hot_keys *const keys[TIER_COUNT], const struct policy *policy)
{
    for (size_t i = 0; i < G_N_ELEMENTS(hot_tiers); i++) {
        enum tier tier = hot_tiers[i];
        struct hot_key top[HOT_KEYS_SHOWN];
        size_t count = hot_keys_top(keys[tier], top, HOT_KEYS_SHOWN);
        for (const struct hot_key *key = top; key < top + count; key++) {
            char shown[KEY_SHOWN_MAX];
            struct label labels[] = {label_of(tier_name(tier)),
                                     show_key(policy, tier, &key->name, shown)};
            exposition_add(page, metric, labels, round(key->per_second * 1000) / 1000);
        }
    }
}

static void add_ledger(struct exposition *page, struct ledger *ledger)
{
    struct ledger_health health;
    ledger_health(ledger, &health);
    add_by(page, METRIC_BOOKED_ITEMS, "reported", health.items - health.estimated_items);
    add_by(page, METRIC_BOOKED_ITEMS, "estimated", health.estimated_items);
    add_by(page, METRIC_BOOKED_TOKENS, "input", health.input_tokens);
    add_by(page, METRIC_BOOKED_TOKENS, "output", health.output_tokens);
    add(page, METRIC_BOOKED_DOLLARS, (double)health.cost_nanodollars / NANODOLLARS_PER_DOLLAR);
    add(page, METRIC_LATE_SETTLES, health.late_settles);
    add(page, METRIC_REPEATED_IDS, health.repeated_ids);
    add(page, METRIC_LEDGER_HEALTHY, !health.failing);
    add(page, METRIC_LEDGER_LAG, health.lag_seconds);
    add(page, METRIC_LEDGER_JOBS, health.jobs_waiting);
    add_by(page, METRIC_LEDGER_COMMITS, "success", health.commits);
    add_by(page, METRIC_LEDGER_COMMITS, "failure", health.failed_commits);
}

static void add_daemon(struct exposition *page, const struct monitor *monitor,
                       const struct policy *policy)
{
    add(page, METRIC_SHADOW_MODE, ev_now(monitor->loop) < policy->shadow_until);
    add_by(page, METRIC_RELOADS, "success", monitor->reloads_applied);
    add_by(page, METRIC_RELOADS, "failure", monitor->reloads_refused);
    add(page, METRIC_LAST_RELOAD_SUCCESSFUL, !monitor->last_reload_refused);
    add(page, METRIC_START_TIME, floor(monitor->started_at));
    add_by(page, METRIC_BUILD, PACKAGE_VERSION, 1);
}

/* --- The routes --- */

static void answer_metrics(G_GNUC_UNUSED const struct http_request *request,
                           struct http_reply *reply, void *context)
{
    struct monitor *monitor = context;
    struct exposition page = {0};
    struct segment_statistics statistics;
    take_samples(monitor);
    inspect_statistics(monitor->segment, &statistics);
    const struct policy *policy = inspect_policy(monitor->segment);

    add_decisions(&page, &statistics);
    add_hot_keys(&page, METRIC_HOT_REQUESTS, monitor->requested, policy);
    add_hot_keys(&page, METRIC_HOT_REJECTIONS, monitor->rejected, policy);
    add_room(&page, &statistics);
    add_ledger(&page, monitor->ledger);
    add_daemon(&page, monitor, policy);
    exposition_finish(&page, reply->body);
    reply->content_type = EXPOSITION_CONTENT_TYPE;
}

static void answer_health(G_GNUC_UNUSED const struct http_request *request,
                          struct http_reply *reply, void *context)
{
    const struct monitor *monitor = context;
    struct ledger_health health;
    ledger_health(monitor->ledger, &health);
    if (segment_is_removed(monitor->segment)) {
        reply->status = STATUS_UNAVAILABLE;
        g_string_assign(
            reply->body,
            "the segment's file was removed, so new workers cannot attach: restart slotgated\n");
    } else if (health.failing) {
        reply->status = STATUS_UNAVAILABLE;
        g_string_printf(reply->body, "the ledger is failing: %s\n", health.last_error);
    } else {
        g_string_assign(reply->body, "ok\n");
    }
}

const struct http_route monitor_routes[] = {
    {"GET", "/metrics", answer_metrics},
    {"GET", "/healthz", answer_health},
    {0},
};

/* --- Opening --- */

struct monitor *monitor_open(struct ev_loop *loop, struct segment *segment, struct ledger *ledger,
                             struct samples *samples)
{
    struct monitor *monitor = g_new(struct monitor, 1);
    *monitor = (struct monitor){.loop = loop,
                                .segment = segment,
                                .ledger = ledger,
                                .aged_at_us = g_get_monotonic_time(),
                                .started_at = ev_time()};
    uint64_t seed = (uint64_t)g_random_int() << 32 | g_random_int();
    for (size_t i = 0; i < G_N_ELEMENTS(hot_tiers); i++) {
        monitor->requested[hot_tiers[i]] = hot_keys_new(seed);
        monitor->rejected[hot_tiers[i]] = hot_keys_new(seed);
    }
    monitor->samples = samples;
    samples_subscribe(samples, count_sample, monitor);
    ev_timer_init(&monitor->sampler, on_sampler, 0, 1);
    monitor->sampler.data = monitor;
    ev_timer_again(loop, &monitor->sampler);
    return monitor;
}

void monitor_count_reload(struct monitor *monitor, bool applied)
{
    monitor->reloads_applied += applied;
    monitor->reloads_refused += !applied;
    monitor->last_reload_refused = !applied;
}

void monitor_close(struct monitor *monitor)
{
    if (!monitor)
        return;
    ev_timer_stop(monitor->loop, &monitor->sampler);
    for (size_t i = 0; i < G_N_ELEMENTS(hot_tiers); i++) {
        hot_keys_free(monitor->requested[hot_tiers[i]]);
        hot_keys_free(monitor->rejected[hot_tiers[i]]);
    }
    g_free(monitor);
}
