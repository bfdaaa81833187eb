/* slotgated: reads its options, then checks a config, simulates a trace, or serves. */
#include <locale.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/log.h"
#include "daemon/parts.h"
#include "daemon/readiness.h"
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

/* First of all, so that a signal during start-up waits for the loop. */
static void watch_signals(struct parts *parts)
{
    static ev_signal terminate, interrupt, hang_up;
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN); /* a write past `ulimit -f` then fails as on a full disk */
    ev_signal_init(&terminate, on_stop, SIGTERM);
    ev_signal_init(&interrupt, on_stop, SIGINT);
    ev_signal_init(&hang_up, on_hang_up, SIGHUP);
    hang_up.data = parts;
    ev_signal_start(parts->loop, &terminate);
    ev_signal_start(parts->loop, &interrupt);
    ev_signal_start(parts->loop, &hang_up);
}

static bool serve(struct rules *rules, GError **error)
{
    static struct parts parts; /* the signal watchers stay until the process ends */
    /* Else glibc puts off merging small blocks, and the loop may meet a million at once. */
    mallopt(M_MXFAST, 0);
    parts.loop = ev_default_loop(0);
    watch_signals(&parts);
    if (!rules_config(rules)->path)
        log_line("there is no %s, so nothing is limited", DEFAULT_CONFIG);
    bool started = parts_open(&parts, rules, error);
    if (started) {
        readiness_announce();
        ev_run(parts.loop, 0);
    }
    parts_close(&parts);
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
