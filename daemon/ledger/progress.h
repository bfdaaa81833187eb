/* Tells when the ledger is an older copy of the one that a segment's usage was booked in. */
#pragma once

#include "daemon/ledger/items.h"

/* Within a transaction. */
struct ledger_progress progress_read(struct database *database);
/* The number that the next line item follows. Numbers that a restore lost are not used again. */
int64_t progress_numbered_through(struct database *database);
/* Fails if the ledger lacks what the segment has seen it hold. */
bool progress_check(struct database *database, struct segment *segment, GError **error);
