/* Reads what lending knows of the cluster's hosts. Any thread may call. */
#pragma once

#include "daemon/cluster/lending/lending.h"

typedef struct lending_view LendingView;

static inline void hosts_clear_view(LendingView *view)
{
    g_clear_pointer(&view->hosts, g_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LendingView, hosts_clear_view)

enum host_trait {
    HOST_SILENT,
    HOST_AWAITED,   /* by a rebuild */
    HOST_DIFFERING, /* it is live, and its config is not this host's */
};

extern const char *const hosts_state_names[LENDING_HEALTHY + 1];

static inline const struct cluster_host *hosts_at(const GArray *hosts, guint index)
{
    return &g_array_index(hosts, struct cluster_host, index);
}

/* Puts the hosts in the order of their names, with `self` among them even if the roster lacks it.
 */
void hosts_arrange(LendingView *view, const struct cluster_host *self);

/* Each may be NULL. */
const struct cluster_host *hosts_self(const LendingView *view);
const struct cluster_host *hosts_find(const GArray *hosts, const char *id);

/* A host that is cut off cannot tell, so for it no host has any trait. */
bool hosts_has(const LendingView *view, const struct cluster_host *host, enum host_trait trait);
size_t hosts_count(const LendingView *view, enum host_trait trait);
/* "web2, web3", for g_free; NULL for none. A long list is cut. */
char *hosts_list(const LendingView *view, enum host_trait trait);
/* Why this host gets no loans, as a sentence with no full stop, for g_free; NULL if it does. */
char *hosts_trouble(const LendingView *view);
