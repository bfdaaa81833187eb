/* The facts that an admin's change on this host comes to. */
#pragma once

#include "daemon/cluster/sharing/translate.h"
#include "daemon/control/change.h"

/* `entry` is the change's, for the audit trail. The list frees nothing. */
GPtrArray *drafts_of_change(const struct replica *replica, const struct lens *lens,
                            const struct change *change, const struct ledger_change *entry);
/* For an edit with no entry. `action` may be NULL. */
GPtrArray *drafts_of_edit(const struct replica *replica, const struct lens *lens,
                          const struct override *before, const struct override *after,
                          const char *action);
