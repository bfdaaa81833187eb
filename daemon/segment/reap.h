/* Clears up after workers: notices dead ones, ends their leases and expired ones, and frees the
 * records that are done with. */
#pragma once

#include "client/engine/lease.h"
#include "daemon/segment/state.h"

void reap_workers(struct segment *segment);
void reap_leases(struct segment *segment, struct worker *worker, struct lease_watch *watch);

/* Whether a scan might find a lease in use. The scanner then sets `busy` if it does. */
bool reap_should_scan(const struct worker *worker, struct lease_watch *watch);
/* The next lease in use from `*index` and before `end`. */
bool reap_next_lease(const struct worker *worker, uint64_t *index, uint64_t end,
                     struct lease *lease);
/* The lease records that calls are in now, read after a fence. Free it. */
GHashTable *reap_guarded_leases(const struct worker *worker);
/* Frees a booked or aborted lease, unless it is guarded. The caller has the reap lock. */
void reap_free(const struct worker *worker, struct lease *lease, GHashTable *guarded);
