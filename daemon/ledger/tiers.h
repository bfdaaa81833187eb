/* Which extra tier has which number. Usage is kept by number, so a name must keep its own. */
#pragma once

#include "daemon/ledger/database.h"
#include "daemon/ledger/ledger.h"

void tiers_load(struct database *database, struct ledger_tier tiers[EXTRA_TIERS]);
/* Forgets all of the tier that had the number, in the segment and in the open transaction. */
void tiers_assign(struct database *database, struct segment *segment,
                  const struct ledger_tier *tier);
