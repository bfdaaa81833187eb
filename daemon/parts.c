/* Opens the daemon's parts, each after those that it needs, and closes them. */
#include "daemon/parts.h"

#include "daemon/call/call.h"
#include "daemon/cluster/digest.h"
#include "daemon/cluster/lending/lending.h"
#include "daemon/cluster/sharing/sharing.h"
#include "daemon/cluster/standing.h"
#include "daemon/cluster/survey/survey.h"
#include "daemon/control/server.h"
#include "daemon/control/socket_file.h"
#include "daemon/defence/event_log.h"
#include "daemon/defence/sentry.h"
#include "daemon/http/api.h"
#include "daemon/http/check.h"
#include "daemon/http/console.h"
#include "daemon/http/monitor.h"
#include "daemon/insight/forecasts.h"
#include "daemon/insight/samples.h"
#include "daemon/insight/traffic.h"
#include "daemon/ledger/feed.h"
#include "daemon/log.h"
#include "daemon/lookout/lookout.h"

static void on_reloaded(bool applied, void *monitor)
{
    monitor_count_reload(monitor, applied);
}

static bool open_stores(struct parts *parts, struct rules *rules, GError **error)
{
    const struct config *config = rules_config(rules);
    struct segment_settings settings = {config->segment, config->socket, rules_group(rules)};
    if (!socket_file_make_way(config->socket, error))
        return false;
    parts->segment = segment_open(&settings, error);
    parts->ledger = parts->segment ? ledger_open(config->state_dir, error) : NULL;
    return parts->ledger;
}

static bool start_gate(struct parts *parts, struct rules *rules, GError **error)
{
    struct ledger_settings settings = rules_ledger_settings(rules);
    bool adopted = segment_adopted_secret(parts->segment);
    if (!rules_start(rules, parts->segment, parts->ledger, error) ||
        (!adopted && !ledger_restore(parts->ledger, parts->segment, error)) ||
        !segment_start(parts->segment, error) ||
        !ledger_start(parts->ledger, parts->segment, parts->loop, &settings, error))
        return false;
    log_line(adopted ? "adopted the segment, with its counters" : "made a new segment");
    return true;
}

static bool start_lending(struct parts *parts, struct rules *rules, GError **error)
{
    const struct config *config = rules_config(rules);
    if (!config->cluster.enabled)
        return true;
    parts->lending =
        lending_open(config, digest_of_config(config), parts->segment, parts->ledger, error);
    return parts->lending;
}

static bool start_watching(struct parts *parts, struct rules *rules, GError **error)
{
    if (rules_config(rules)->cluster.enabled)
        parts->hub = hub_open(parts->loop, &rules_config(rules)->cluster);
    parts->alerts = alerts_open(parts->loop, rules, parts->ledger, parts->hub, error);
    if (!parts->alerts)
        return false;
    parts->samples = samples_open(parts->loop, parts->segment);
    parts->forecasts = forecasts_open(parts->loop, parts->segment, rules_config(rules)->state_dir,
                                      rules_config(rules)->cluster.enabled);
    forecasts_start(parts->forecasts, ledger_feed(parts->ledger), parts->alerts);
    parts->traffic = traffic_open(parts->loop, parts->segment, parts->samples, parts->alerts);
    parts->lookout =
        lookout_open(parts->loop, parts->alerts,
                     &(struct lookout_sources){rules, parts->segment, parts->ledger, parts->samples,
                                               parts->forecasts, parts->lending});
    if (parts->lending)
        parts->standing = standing_open(parts->loop, parts->lending, &rules_config(rules)->cluster,
                                        parts->alerts);
    return true;
}

static bool start_http(struct parts *parts, const struct config_http *settings, GError **error)
{
    parts->monitor = monitor_open(parts->loop, parts->segment, parts->ledger, parts->traffic,
                                  parts->forecasts, parts->alerts);
    if (!settings->enabled)
        return true;
    parts->http = http_open(parts->loop, &settings->address.any, error);
    if (!parts->http)
        return false;
    http_serve(parts->http, monitor_routes, parts->monitor);
    if (parts->standing) {
        monitor_add_cluster(parts->monitor, parts->standing);
        http_serve(parts->http, monitor_cluster_routes, parts->monitor);
    }
    log_line("serving /metrics and /healthz on port %u", http_port(parts->http));
    return true;
}

static bool start_check(struct parts *parts, struct rules *rules, GError **error)
{
    if (!rules_config(rules)->http_check.listener.enabled)
        return true;
    parts->check = check_open(parts->loop, rules_config(rules), segment_gate(parts->segment),
                              rules_group(rules), error);
    return parts->check;
}

static bool start_socket(struct parts *parts, struct rules *rules, GError **error)
{
    const char *path = rules_config(rules)->socket;
    parts->events = event_log_open(parts->loop, rules, parts->ledger, parts->samples);
    struct services services = {
        .rules = rules,
        .segment = parts->segment,
        .ledger = parts->ledger,
        .lending = parts->lending,
        .forecasts = parts->forecasts,
        .traffic = parts->traffic,
        .alerts = parts->alerts,
        .lookout = parts->lookout,
        .events = parts->events,
    };
    if (parts->lending)
        services.survey = parts->survey = survey_open(parts->loop, &services);
    if (parts->hub &&
        !(services.sharing = parts->sharing = sharing_open(parts->hub, &services, error)))
        return false;
    parts->control = control_open(parts->loop, &services, on_reloaded, parts->monitor);
    if (parts->sharing)
        sharing_start(parts->sharing, parts->loop, parts->control);
    parts->sentry = sentry_open(parts->loop, parts->control, rules, parts->samples, parts->alerts);
    parts->server = server_open(parts->loop, path, parts->control, rules, error);
    if (parts->server)
        log_line("ready on %s", path);
    return parts->server;
}

/* Even with no admin secret, since a reload may bring one. */
static void start_api(struct parts *parts, struct rules *rules)
{
    if (!parts->http)
        return;
    parts->api = api_open(parts->loop, parts->control, rules);
    http_serve(parts->http, api_routes, parts->api);
    http_serve(parts->http, console_routes, rules);
}

bool parts_open(struct parts *parts, struct rules *rules, GError **error)
{
    bool started = open_stores(parts, rules, error) && start_gate(parts, rules, error) &&
                   start_lending(parts, rules, error) && start_watching(parts, rules, error) &&
                   start_http(parts, &rules_config(rules)->http, error) &&
                   start_check(parts, rules, error) && start_socket(parts, rules, error);
    if (started)
        start_api(parts, rules);
    return started;
}

void parts_close(struct parts *parts)
{
    sharing_stop(parts->sharing);
    if (parts->control)
        control_drain(parts->control);
    survey_close(parts->survey);
    if (parts->events)
        event_log_flush(parts->events);
    sentry_close(parts->sentry);
    server_close(parts->server);
    api_drain(parts->api);
    check_close(parts->check);
    http_close(parts->http);
    api_close(parts->api);
    control_close(parts->control);
    hub_close(parts->hub);
    sharing_close(parts->sharing);
    monitor_close(parts->monitor);
    standing_close(parts->standing);
    traffic_close(parts->traffic);
    lookout_close(parts->lookout);
    alerts_close(parts->alerts);
    forecasts_close(parts->forecasts);
    samples_close(parts->samples);
    lending_close(parts->lending);
    ledger_close(parts->ledger);
    event_log_close(parts->events);
    if (parts->segment)
        segment_close(parts->segment);
}
