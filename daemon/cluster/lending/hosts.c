/* Sorts the roster's hosts by their traits, and puts that in words. */
#include "daemon/cluster/lending/hosts.h"

enum { NAMES_LISTED = 10 };

const char *const hosts_state_names[LENDING_HEALTHY + 1] = {
    [LENDING_CUT_OFF] = "cut_off",
    [LENDING_REBUILDING] = "rebuilding",
    [LENDING_HEALTHY] = "healthy",
};

static int compare_hosts(const void *first, const void *second)
{
    const struct cluster_host *a = first, *b = second;
    int order = strcmp(a->name, b->name);
    return order ? order : strcmp(a->id, b->id);
}

void hosts_arrange(LendingView *view, const struct cluster_host *self)
{
    if (!hosts_self(view))
        g_array_append_val(view->hosts, *self);
    g_array_sort(view->hosts, compare_hosts);
}

const struct cluster_host *hosts_self(const LendingView *view)
{
    for (guint at = 0; at < view->hosts->len; at++)
        if (hosts_at(view->hosts, at)->is_self)
            return hosts_at(view->hosts, at);
    return NULL;
}

const struct cluster_host *hosts_find(const GArray *hosts, const char *id)
{
    for (guint at = 0; at < hosts->len; at++)
        if (g_str_equal(hosts_at(hosts, at)->id, id))
            return hosts_at(hosts, at);
    return NULL;
}

bool hosts_has(const LendingView *view, const struct cluster_host *host, enum host_trait trait)
{
    if (view->state == LENDING_CUT_OFF)
        return false;
    if (trait == HOST_SILENT)
        return !host->is_live && !host->is_self;
    if (trait == HOST_AWAITED)
        return view->state == LENDING_REBUILDING && !host->has_reported;
    const struct cluster_host *self = hosts_self(view);
    return self && host->is_live && host->config_digest != self->config_digest;
}

size_t hosts_count(const LendingView *view, enum host_trait trait)
{
    size_t count = 0;
    for (guint at = 0; at < view->hosts->len; at++)
        count += hosts_has(view, hosts_at(view->hosts, at), trait);
    return count;
}

char *hosts_list(const LendingView *view, enum host_trait trait)
{
    GString *text = g_string_new(NULL);
    size_t count = 0;
    for (guint at = 0; at < view->hosts->len; at++) {
        const struct cluster_host *host = hosts_at(view->hosts, at);
        if (hosts_has(view, host, trait) && count++ < NAMES_LISTED)
            g_string_append_printf(text, "%s%s", text->len ? ", " : "", host->name);
    }
    if (count > NAMES_LISTED)
        g_string_append_printf(text, " and %zu more", count - NAMES_LISTED);
    return g_string_free(text, count == 0);
}

char *hosts_trouble(const LendingView *view)
{
    if (view->state == LENDING_HEALTHY)
        return NULL;
    if (view->state == LENDING_CUT_OFF)
        return g_strdup_printf("cut off from Redis: %s", view->fault);
    g_autofree char *awaited = hosts_list(view, HOST_AWAITED);
    return g_strdup_printf("waiting for %s to report, as Redis is being rebuilt",
                           awaited ? awaited : "the hosts");
}
