/* Seals line items into blocks, and folds old blocks into hourly summaries. Each call does one
 * block's work within an open transaction, and returns whether it found any. */
#pragma once

#include "daemon/ledger/items.h"

bool rollup_seal(struct database *database, int64_t now_ms);
/* Folds the oldest block, if it was sealed before `before_ms`. */
bool rollup_fold(struct database *database, struct segment *segment, const struct zone *zone,
                 int64_t before_ms);
