/* hosts and drop_host: the cluster's roster. Also the cluster's part of status. */
#include "daemon/control/hosts.h"

#include <inttypes.h>

#include "daemon/call/reply.h"
#include "daemon/cluster/lending/hosts.h"
#include "daemon/cluster/survey/departures.h"
#include "daemon/cluster/survey/survey.h"
#include "daemon/control/change.h"
#include "daemon/control/handlers.h"
#include "daemon/log.h"

enum { ID_DIGITS_MIN = 6 };

static char **list_names(struct call *call, const LendingView *view, enum host_trait trait,
                         size_t *count)
{
    char **names = reply_list(call, view->hosts->len);
    for (guint at = 0; at < view->hosts->len; at++)
        if (hosts_has(view, hosts_at(view->hosts, at), trait))
            names[(*count)++] = reply_string(call, hosts_at(view->hosts, at)->name);
    return names;
}

static Slotgate__ClusterHealth *describe_cluster(struct call *call, const LendingView *view)
{
    Slotgate__ClusterHealth *health = REPLY_NEW(call, cluster_health);
    health->name = reply_string(call, survey_cluster_name(call->services->survey));
    health->host = reply_string(call, survey_host_name(call->services->survey));
    health->state = reply_string(call, hosts_state_names[view->state]);
    health->fault = reply_string(call, view->state == LENDING_CUT_OFF ? view->fault : NULL);
    health->hosts = view->hosts->len;
    health->silent = list_names(call, view, HOST_SILENT, &health->n_silent);
    health->awaited = list_names(call, view, HOST_AWAITED, &health->n_awaited);
    health->differing = list_names(call, view, HOST_DIFFERING, &health->n_differing);
    return health;
}

Slotgate__ClusterHealth *hosts_describe_cluster(struct call *call)
{
    g_auto(LendingView) view = {0};
    if (!call->services->lending)
        return NULL;
    lending_view(call->services->lending, &view);
    return describe_cluster(call, &view);
}

static bool read_view(const struct call *call, LendingView *view, GError **error)
{
    if (!call->services->lending)
        return CALL_FAIL(error, INVALID, "this host is in no cluster: its config has no `cluster`");
    lending_view(call->services->lending, view);
    return true;
}

static Slotgate__Host *describe_host(struct call *call, const LendingView *view,
                                     const struct cluster_host *known)
{
    Slotgate__Host *host = REPLY_NEW(call, host);
    g_autofree char *digest = g_strdup_printf("%016" PRIx64, known->config_digest);
    host->name = reply_string(call, known->name);
    host->id = reply_string(call, known->id);
    host->self = known->is_self;
    host->live = known->is_live;
    host->reported = known->has_reported;
    host->config = reply_string(call, digest);
    host->config_differs = hosts_has(view, known, HOST_DIFFERING);
    return host;
}

bool handle_hosts(struct call *call, GError **error)
{
    g_auto(LendingView) view = {0};
    if (!read_view(call, &view, error))
        return false;
    Slotgate__HostList *list = REPLY_ANSWER(call, HOSTS, hosts, host_list);
    list->hosts = reply_list(call, view.hosts->len);
    for (guint at = 0; at < view.hosts->len; at++)
        list->hosts[list->n_hosts++] = describe_host(call, &view, hosts_at(view.hosts, at));
    list->cluster = describe_cluster(call, &view);
    return true;
}

/* A machine that lost its state_dir is on the roster twice, and the silent one is meant. */
static const struct cluster_host *find_host(const LendingView *view, const char *given,
                                            GError **error)
{
    const struct cluster_host *silent = NULL, *live = NULL;
    size_t silent_count = 0;
    for (guint at = 0; at < view->hosts->len; at++) {
        const struct cluster_host *host = hosts_at(view->hosts, at);
        if (!g_str_equal(host->name, given) &&
            !(strlen(given) >= ID_DIGITS_MIN && g_str_has_prefix(host->id, given)))
            continue;
        bool is_silent = !host->is_live && !host->is_self;
        silent_count += is_silent;
        *(is_silent ? &silent : &live) = host;
    }
    if (silent_count == 1)
        return silent;
    if (silent)
        (void)CALL_FAIL(error, INVALID,
                        "several silent hosts have that name; give an id from `slotgate hosts`");
    else if (live)
        (void)CALL_FAIL(error, INVALID,
                        "%s is live; stop its workers and its slotgated, and drop it from another "
                        "host a few seconds later",
                        live->name);
    else
        (void)CALL_FAIL(error, NOT_FOUND, "no host has that name or id; see `slotgate hosts`");
    return NULL;
}

bool handle_drop_host(struct call *call, GError **error)
{
    const Slotgate__DropHost *given = call->request->drop_host;
    g_auto(LendingView) view = {0};
    g_autoptr(Change) change = change_begin(call, CHANGE_NO_RECORD, NULL, given->note, error);
    if (!change || !read_view(call, &view, error))
        return false;
    if (view.state == LENDING_CUT_OFF)
        return CALL_FAIL(error, FAILED, "this host is cut off from Redis: %s", view.fault);
    const struct cluster_host *host = find_host(&view, given->host, error);
    departures_follow(survey_departures(call->services->survey));
    if (!host || !lending_drop_host(call->services->lending, host->id, error))
        return false;
    g_autoptr(GError) unrecorded = NULL;
    bool repeated;
    change_describe(change, "%s (%s)", host->name, host->id);
    log_line("cluster: dropped %s", change->detail->str);
    if (!change_store(change, &repeated, &unrecorded)) {
        change->warning = g_strdup_printf("It is not in the audit trail: %s", unrecorded->message);
        log_line("the drop is not in the audit trail: %s", unrecorded->message);
    }
    change_answer(change, false);
    return true;
}
