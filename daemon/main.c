/* slotgated: reads its options, then checks a config, simulates a trace, or serves. */
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/alerts/lookout.h"
#include "daemon/control/call.h"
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
#include "daemon/simulate/simulate.h"

#define DEFAULT_CONFIG SYSCONFDIR "/slotgate/slotgate.conf"
enum { EXIT_USAGE = 2 };

static struct {
    char *config, *trace, *map;
    gboolean check_config, decisions, version;
} options;

static const GOptionEntry option_table[] = {
    {"config", 'c', 0, G_OPTION_ARG_FILENAME, &options.config,
     "Read this config (default: " DEFAULT_CONFIG ", if it exists)", "FILE"},
    {"check-config", 0, 0, G_OPTION_ARG_NONE, &options.check_config,
     "Only validate the config, and say how much of /dev/shm it needs", NULL},
    {"simulate", 0, 0, G_OPTION_ARG_FILENAME, &options.trace,
     "Replay a trace against the config, in virtual time", "TRACE.csv"},
    {"map", 0, 0, G_OPTION_ARG_FILENAME, &options.map,
     "With --simulate: rename columns, as in time=TIMESTAMP,user=Account", "COLUMNS"},
    {"decisions", 0, 0, G_OPTION_ARG_NONE, &options.decisions,
     "With --simulate: print one JSON decision a row", NULL},
    {"version", 'V', 0, G_OPTION_ARG_NONE, &options.version, "Print the version", NULL},
    {0},
};

/* The running daemon's parts, in the order that they open. */
struct parts {
    struct ev_loop *loop;
    ev_signal terminate, interrupt, hang_up;
    struct segment *segment;
    struct ledger *ledger;
    struct forecasts *forecasts;
    struct alerts *alerts;
    struct lookout *lookout;
    struct samples *samples;
    struct traffic *traffic;
    struct monitor *monitor;
    struct http *http;
    struct check *check;
    struct control *control;
    struct event_log *events;
    struct sentry *sentry;
    struct server *server;
    struct api *api;
};

static void on_stop(struct ev_loop *loop, ev_signal *signal G_GNUC_UNUSED, int events G_GNUC_UNUSED)
{
    ev_break(loop, EVBREAK_ALL);
}

/* The log and `status` tell how the reload went. */
static void ignore_answer(const Slotgate__Response *response G_GNUC_UNUSED,
                          void *context G_GNUC_UNUSED)
{
}

static void on_hang_up(struct ev_loop *loop G_GNUC_UNUSED, ev_signal *signal,
                       int events G_GNUC_UNUSED)
{
    static Slotgate__Reload reload = SLOTGATE__RELOAD__INIT;
    static Slotgate__Request request = SLOTGATE__REQUEST__INIT;
    struct caller caller = {.uid = geteuid(), .name = "SIGHUP", .admin = true};
    request.call_case = SLOTGATE__REQUEST__CALL_RELOAD;
    request.reload = &reload;
    control_call(((struct parts *)signal->data)->control, &request, &caller, ignore_answer, NULL);
}

static void on_reloaded(bool applied, void *monitor)
{
    monitor_count_reload(monitor, applied);
}

/* First of all, so that a signal during start-up waits for the loop. */
static void watch_signals(struct parts *parts)
{
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN); /* a write past `ulimit -f` then fails as on a full disk */
    ev_signal_init(&parts->terminate, on_stop, SIGTERM);
    ev_signal_init(&parts->interrupt, on_stop, SIGINT);
    ev_signal_init(&parts->hang_up, on_hang_up, SIGHUP);
    parts->hang_up.data = parts;
    ev_signal_start(parts->loop, &parts->terminate);
    ev_signal_start(parts->loop, &parts->interrupt);
    ev_signal_start(parts->loop, &parts->hang_up);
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

static bool start_watching(struct parts *parts, struct rules *rules, GError **error)
{
    parts->alerts = alerts_open(parts->loop, rules, parts->ledger, error);
    if (!parts->alerts)
        return false;
    parts->samples = samples_open(parts->loop, parts->segment);
    parts->forecasts = forecasts_open(parts->loop, parts->segment, rules_config(rules)->state_dir);
    forecasts_start(parts->forecasts, ledger_feed(parts->ledger), parts->alerts);
    parts->traffic = traffic_open(parts->loop, parts->segment, parts->samples, parts->alerts);
    parts->lookout = lookout_open(parts->loop, parts->alerts,
                                  &(struct lookout_sources){rules, parts->segment, parts->ledger,
                                                            parts->samples, parts->forecasts});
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
    log_line("serving /metrics and /healthz on port %u", http_port(parts->http));
    return true;
}

static bool start_check(struct parts *parts, struct rules *rules, GError **error)
{
    if (!rules_config(rules)->http_check.listener.enabled)
        return true;
    parts->check = check_open(parts->loop, rules_config(rules), rules_group(rules), error);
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
        .forecasts = parts->forecasts,
        .traffic = parts->traffic,
        .alerts = parts->alerts,
        .lookout = parts->lookout,
        .events = parts->events,
    };
    parts->control = control_open(parts->loop, &services, on_reloaded, parts->monitor);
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

static void close_parts(struct parts *parts)
{
    if (parts->control)
        control_drain(parts->control);
    if (parts->events)
        event_log_flush(parts->events);
    sentry_close(parts->sentry);
    server_close(parts->server);
    api_drain(parts->api);
    check_close(parts->check);
    http_close(parts->http);
    api_close(parts->api);
    control_close(parts->control);
    monitor_close(parts->monitor);
    traffic_close(parts->traffic);
    lookout_close(parts->lookout);
    alerts_close(parts->alerts);
    forecasts_close(parts->forecasts);
    samples_close(parts->samples);
    ledger_close(parts->ledger);
    event_log_close(parts->events);
    if (parts->segment)
        segment_close(parts->segment);
}

static bool serve(struct rules *rules, GError **error)
{
    static struct parts parts; /* the signal watchers stay until the process ends */
    parts.loop = ev_default_loop(0);
    watch_signals(&parts);
    if (!rules_config(rules)->path)
        log_line("there is no %s, so nothing is limited", DEFAULT_CONFIG);
    bool started = open_stores(&parts, rules, error) && start_gate(&parts, rules, error) &&
                   start_watching(&parts, rules, error) &&
                   start_http(&parts, &rules_config(rules)->http, error) &&
                   start_check(&parts, rules, error) && start_socket(&parts, rules, error);
    if (started) {
        start_api(&parts, rules);
        ev_run(parts.loop, 0);
    }
    close_parts(&parts);
    if (started)
        log_line("stopped; workers go on deciding in the segment");
    return started;
}

static bool check_config(const struct rules *rules, GError **error)
{
    const char *path = rules_config(rules)->path;
    uint64_t bytes;
    if (!rules_measure(rules, &bytes, error))
        return false;
    printf("%s is valid, and needs %.1f MiB of /dev/shm\n", path ? path : "The default config",
           (double)bytes / (1 << 20));
    return true;
}

static bool run(GError **error)
{
    struct simulate_options simulation = {options.trace, options.map, options.decisions};
    struct rules *rules =
        rules_open(options.config ? options.config : DEFAULT_CONFIG, !options.config, error);
    if (!rules)
        return false;
    bool done = options.check_config ? check_config(rules, error)
                : options.trace      ? simulate_run(rules_config(rules), &simulation, error)
                                     : serve(rules, error);
    rules_close(rules);
    return done;
}

static bool read_options(int count, char **arguments)
{
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_autoptr(GError) error = NULL;
    const char *fault = NULL;
    g_option_context_set_summary(context, "Rate limits and budgets for LLM API traffic. It runs "
                                          "in the foreground, and logs to stderr.");
    g_option_context_add_main_entries(context, option_table, NULL);
    if (!g_option_context_parse(context, &count, &arguments, &error))
        fault = error->message;
    else if (count > 1)
        fault = "a config file goes after -c, and a trace after --simulate";
    else if (!options.trace && (options.map || options.decisions))
        fault = "--map and --decisions go with --simulate";
    else if (options.trace && options.check_config)
        fault = "choose one of --check-config and --simulate";
    if (fault)
        log_line("%s; see slotgated --help", fault);
    return !fault;
}

int main(int count, char **arguments)
{
    g_autoptr(GError) error = NULL;
    if (!read_options(count, arguments))
        return EXIT_USAGE;
    (void)setlocale(LC_CTYPE, "C.UTF-8"); /* to tell which bytes of a key are text */
    if (options.version) {
        puts("slotgated " PACKAGE_VERSION);
    } else if (!run(&error)) {
        log_line("%s", error->message);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
