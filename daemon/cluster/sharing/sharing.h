/* Admin changes across a cluster. A change is stored on its host as facts, which go to Redis and
 * from there to every other host's ledger; each host works its records out from the facts that it
 * has. Redis holds nothing that the ledgers cannot give it again.
 *
 * But for the first four, the calls are for the thread of changes. */
#pragma once

#include "daemon/cluster/sharing/hub.h"
#include "daemon/control/change.h"
#include "daemon/control/control.h"

struct sharing;

/* After ledger_start, and before anything changes the rules. */
struct sharing *sharing_open(struct hub *hub, const struct services *services, GError **error);
void sharing_start(struct sharing *sharing, struct ev_loop *loop, struct control *control);
/* Before control_drain. Each takes NULL. */
void sharing_stop(struct sharing *sharing);
/* After hub_close. */
void sharing_close(struct sharing *sharing);

/* Runs a change's handler: after reading what the other hosts have done, and before telling them.
 * A change that is not safe without Redis fails if that cannot be reached. */
void sharing_handle(struct sharing *sharing, struct call *call, call_handler *handle,
                    GError **error);
/* Calls `store` to store the change, with its facts added to `stored`. */
typedef bool sharing_storer(const struct change *change, const struct ledger_change *stored,
                            bool *repeated, GError **error);
bool sharing_store(struct sharing *sharing, const struct change *change,
                   struct ledger_change *stored, sharing_storer *store, bool *repeated,
                   GError **error);
/* Spreads an edit that is, or is about to be, in force whether or not it can be stored. */
void sharing_spread(struct sharing *sharing, const struct override *before,
                    const struct override *after, const char *action);
/* Stores what has been spread, and these records. */
void sharing_save(struct sharing *sharing, const struct services *services,
                  const GPtrArray *records);
