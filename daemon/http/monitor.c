/* Feeds the metrics from the segment and the ledger, and answers /metrics and /healthz. */
#include "daemon/http/monitor.h"

#include <math.h>

#include "daemon/alerts/alerts.h"
#include "daemon/cluster/standing.h"
#include "daemon/http/key_series.h"
#include "daemon/insight/traffic.h"
#include "daemon/ledger/ledger.h"
#include "daemon/segment/inspect.h"
#include "daemon/tiers.h"
#include "metrics/exposition.h"

enum { STATUS_UNAVAILABLE = 503 };

struct monitor {
    struct ev_loop *loop;
    struct segment *segment;
    struct ledger *ledger;
    struct traffic *traffic;
    struct forecasts *forecasts;
    struct alerts *alerts;
    struct standing *standing; /* or NULL */
    uint64_t reloads_applied, reloads_refused;
    bool last_reload_refused;
    double started_at;
};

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
    add(page, METRIC_BANNED_IPS, policy->ban_count);
    add(page, METRIC_ATTACK_MODE, policy->attack_until != 0);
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
    traffic_catch_up(monitor->traffic);
    inspect_statistics(monitor->segment, &statistics);
    const struct policy *policy = inspect_policy(monitor->segment);

    add_decisions(&page, &statistics);
    key_series_add_traffic(&page, monitor->traffic, policy);
    add_room(&page, &statistics);
    add_ledger(&page, monitor->ledger);
    add_daemon(&page, monitor, policy);
    /* These call on the segment, after which `policy` is no longer good. */
    key_series_add_quotas(&page, monitor->forecasts);
    key_series_add_concurrency(&page, monitor->segment, statistics.leases_open);
    key_series_add_spending(&page, monitor->ledger);
    alerts_expose(monitor->alerts, &page);
    if (monitor->standing)
        standing_expose(monitor->standing, &page);
    exposition_finish(&page, reply->body);
    reply->content_type = EXPOSITION_CONTENT_TYPE;
}

static void write_health(const struct monitor *monitor, struct http_reply *reply,
                         bool needs_cluster)
{
    g_autofree char *trouble = monitor->standing ? standing_trouble(monitor->standing) : NULL;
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
    } else if (trouble) {
        reply->status = needs_cluster ? STATUS_UNAVAILABLE : reply->status;
        g_string_printf(reply->body, "degraded: %s\n", trouble);
    } else {
        g_string_assign(reply->body, "ok\n");
    }
}

/* Trouble with Redis does not fail it: that hits every host at once, and no restart mends it. */
static void answer_health(G_GNUC_UNUSED const struct http_request *request,
                          struct http_reply *reply, void *monitor)
{
    write_health(monitor, reply, false);
}

static void answer_cluster_health(G_GNUC_UNUSED const struct http_request *request,
                                  struct http_reply *reply, void *monitor)
{
    write_health(monitor, reply, true);
}

const struct http_route monitor_cluster_routes[] = {
    {"GET", "/healthz/cluster", answer_cluster_health},
    {0},
};

const struct http_route monitor_routes[] = {
    {"GET", "/metrics", answer_metrics},
    {"GET", "/healthz", answer_health},
    {0},
};

/* --- Opening --- */

struct monitor *monitor_open(struct ev_loop *loop, struct segment *segment, struct ledger *ledger,
                             struct traffic *traffic, struct forecasts *forecasts,
                             struct alerts *alerts)
{
    struct monitor *monitor = g_new(struct monitor, 1);
    *monitor = (struct monitor){.loop = loop,
                                .segment = segment,
                                .ledger = ledger,
                                .traffic = traffic,
                                .forecasts = forecasts,
                                .alerts = alerts,
                                .started_at = ev_time()};
    return monitor;
}

void monitor_add_cluster(struct monitor *monitor, struct standing *standing)
{
    monitor->standing = standing;
}

void monitor_count_reload(struct monitor *monitor, bool applied)
{
    monitor->reloads_applied += applied;
    monitor->reloads_refused += !applied;
    monitor->last_reload_refused = !applied;
}

void monitor_close(struct monitor *monitor)
{
    g_free(monitor);
}
