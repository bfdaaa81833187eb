/* Polls lending's view, and speaks when one of a few conditions begins, lasts or ends. */
#include "daemon/cluster/standing.h"

#include <ev.h>

#include "daemon/alerts/alerts.h"
#include "daemon/cluster/lending/hosts.h"
#include "daemon/log.h"
#include "metrics/exposition.h"

#define POLL_SECONDS 0.25

enum condition { CUT_OFF, REBUILDING, SILENT, DIFFERING, CONDITION_COUNT };

/* An alert waits, so that a failover or a restart that passes in time wakes no one. */
static const struct telling {
    enum host_trait trait;
    const char *before, *after; /* the hosts' names; for CUT_OFF, this host's */
    const char *ending;
    unsigned alert_after_seconds; /* 0: it is only logged */
    enum alert_severity severity;
    const char *advice;
} tellings[CONDITION_COUNT] = {
    [CUT_OFF] = {0, "Host ", " is cut off from Redis", "reaches Redis again", 3, SEVERITY_CRITICAL,
                 "It admits what it holds and its reserve, and refuses the rest as unavailable. "
                 "Restore Redis or the way to it; restarting slotgated does not help."},
    [REBUILDING] = {HOST_AWAITED,
                    "Redis is being rebuilt, and lends nothing without a report from ", "",
                    "sees that Redis is rebuilt, and lends again", 3, SEVERITY_CRITICAL,
                    "Start slotgated there. If a host is gone for good, `slotgate hosts drop` "
                    "goes on without it."},
    [SILENT] = {HOST_SILENT, "Nothing is heard from ", "", "sees no silent host any more", 30,
                SEVERITY_WARNING,
                "A silent host keeps its loans of quota, and reports lack its usage. Start "
                "slotgated there, or if it is gone for good, use `slotgate hosts drop`."},
    [DIFFERING] = {HOST_DIFFERING, "The config differs from this host's on ", "",
                   "sees the same config on all live hosts"},
};

struct episode {
    char *sentence; /* NULL while the condition does not hold */
    int64_t began_us;
    bool alerted;
};

struct standing {
    struct ev_loop *loop;
    struct lending *lending;
    struct alerts *alerts;
    char *cluster, *host;
    ev_timer poll;
    struct episode episodes[CONDITION_COUNT];
};

/* --- The log and alerts --- */

static char *describe(const struct standing *standing, const LendingView *view,
                      enum condition condition)
{
    const struct telling *telling = &tellings[condition];
    g_autofree char *names = condition != CUT_OFF             ? hosts_list(view, telling->trait)
                             : view->state == LENDING_CUT_OFF ? g_strdup(standing->host)
                                                              : NULL;
    return names ? g_strconcat(telling->before, names, telling->after, NULL) : NULL;
}

/* Of what all hosts see alike, the live one with the lowest id speaks. */
static bool is_speaker(const LendingView *view)
{
    const struct cluster_host *self = hosts_self(view);
    for (guint at = 0; self && at < view->hosts->len; at++) {
        const struct cluster_host *host = hosts_at(view->hosts, at);
        if (host->is_live && strcmp(host->id, self->id) < 0)
            return false;
    }
    return true;
}

static char *with_fault(const char *sentence, const LendingView *view)
{
    return g_strconcat(sentence, view->state == LENDING_CUT_OFF ? ": " : NULL, view->fault, NULL);
}

static void alert_if_due(struct standing *standing, const LendingView *view,
                         enum condition condition)
{
    const struct telling *telling = &tellings[condition];
    struct episode *episode = &standing->episodes[condition];
    int64_t lasted_seconds = (g_get_monotonic_time() - episode->began_us) / G_USEC_PER_SEC;
    if (episode->alerted || !telling->alert_after_seconds ||
        lasted_seconds < telling->alert_after_seconds ||
        (condition != CUT_OFF && !is_speaker(view)))
        return;
    g_autofree char *summary = with_fault(episode->sentence, view);
    episode->alerted = alerts_raise(standing->alerts,
                                    &(struct alert){ALERT_CLUSTER, telling->severity,
                                                    .summary = summary, .advice = telling->advice});
}

static void end_episode(struct standing *standing, enum condition condition)
{
    struct episode *episode = &standing->episodes[condition];
    g_autofree char *summary =
        g_strdup_printf("Host %s %s", standing->host, tellings[condition].ending);
    struct alert alert = {ALERT_CLUSTER, SEVERITY_INFO, .summary = summary};
    if (!episode->alerted)
        log_line("cluster: %s", summary);
    else if (!alerts_raise(standing->alerts, &alert))
        return;
    g_free(episode->sentence);
    *episode = (struct episode){0};
}

static void follow(struct standing *standing, const LendingView *view, enum condition condition)
{
    struct episode *episode = &standing->episodes[condition];
    g_autofree char *sentence = describe(standing, view, condition);
    if (!sentence) {
        if (episode->sentence)
            end_episode(standing, condition);
        return;
    }
    if (!episode->sentence)
        episode->began_us = g_get_monotonic_time();
    if (g_strcmp0(sentence, episode->sentence) != 0) {
        g_autofree char *line = with_fault(sentence, view);
        log_line("cluster: %s", line);
        g_free(episode->sentence);
        episode->sentence = g_steal_pointer(&sentence);
    }
    alert_if_due(standing, view, condition);
}

static void on_poll(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct standing *standing = timer->data;
    g_auto(LendingView) view = {0};
    lending_view(standing->lending, &view);
    /* While it is cut off it knows nothing of the rest, so those neither begin nor end. */
    enum condition end = view.state == LENDING_CUT_OFF ? CUT_OFF + 1 : CONDITION_COUNT;
    for (enum condition condition = 0; condition < end; condition++)
        follow(standing, &view, condition);
}

/* --- Monitoring --- */

void standing_expose(const struct standing *standing, struct exposition *page)
{
    g_auto(LendingView) view = {0};
    lending_view(standing->lending, &view);
    exposition_add(page, METRIC_CLUSTER_INFO,
                   (struct label[]){label_of(standing->cluster), label_of(standing->host)}, 1);
    for (enum lending_state state = 0; state <= LENDING_HEALTHY; state++)
        exposition_add(page, METRIC_CLUSTER_STATE,
                       (struct label[]){label_of(hosts_state_names[state])}, state == view.state);
    const struct {
        enum metric metric;
        uint64_t value;
    } figures[] = {
        {METRIC_CLUSTER_HOSTS, view.hosts->len},
        {METRIC_CLUSTER_SILENT, hosts_count(&view, HOST_SILENT)},
        {METRIC_CLUSTER_AWAITED, hosts_count(&view, HOST_AWAITED)},
        {METRIC_CLUSTER_DIFFERING, hosts_count(&view, HOST_DIFFERING)},
        {METRIC_CLUSTER_LOANS, view.loans},
        {METRIC_CLUSTER_EXCHANGES, view.exchanges},
        {METRIC_CLUSTER_TRIPS, view.trips},
        {METRIC_CLUSTER_RECALLS, view.recalls},
        {METRIC_CLUSTER_REBUILDS, view.rebuilds},
    };
    for (size_t at = 0; at < G_N_ELEMENTS(figures); at++)
        exposition_add(page, figures[at].metric, NULL, (double)figures[at].value);
}

char *standing_trouble(const struct standing *standing)
{
    g_auto(LendingView) view = {0};
    lending_view(standing->lending, &view);
    return hosts_trouble(&view);
}

/* --- Opening --- */

struct standing *standing_open(struct ev_loop *loop, struct lending *lending,
                               const struct config_cluster *settings, struct alerts *alerts)
{
    struct standing *standing = g_new(struct standing, 1);
    *standing = (struct standing){loop, lending, alerts, .cluster = g_strdup(settings->name),
                                  .host = g_strdup(settings->host)};
    ev_timer_init(&standing->poll, on_poll, POLL_SECONDS, POLL_SECONDS);
    standing->poll.data = standing;
    ev_timer_start(loop, &standing->poll);
    return standing;
}

void standing_close(struct standing *standing)
{
    if (!standing)
        return;
    ev_timer_stop(standing->loop, &standing->poll);
    for (enum condition condition = 0; condition < CONDITION_COUNT; condition++)
        g_free(standing->episodes[condition].sentence);
    g_free(standing->cluster);
    g_free(standing->host);
    g_free(standing);
}
