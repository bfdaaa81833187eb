/* What a host brings to the cluster: the changes that were made on it while it stood alone. */
#pragma once

#include "daemon/call/call.h"
#include "daemon/cluster/sharing/translate.h"
#include "daemon/ledger/database.h"

/* At the start. Makes facts of whatever in the records the replica's facts do not explain, and of
 * the ids lately used. It touches the topics whose records then need bringing up to date. */
void joining_bring(struct replica *replica, const struct lens *lens,
                   const struct services *services, struct database *stored);
