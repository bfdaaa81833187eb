/* Gives a config's extra tiers the numbers that their names have had, so that usage follows them.
 */
#pragma once

#include "daemon/config/config.h"
#include "daemon/ledger/ledger.h"

/* A name that is not among `known` is left pending. It gets a number never used, if there is one,
 * and one that has just been given up only as a last resort. */
void numbering_apply(struct config *config, const struct ledger_tier known[EXTRA_TIERS]);
/* Tells the whole process the names. A tier that is not open goes by the name in `known`. */
void numbering_announce(const struct config *config, const struct ledger_tier known[EXTRA_TIERS]);
