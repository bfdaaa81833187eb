/* Quotas and seats: which period a counter is in, and how much of it is left. */
#pragma once

#include "client/engine/claim.h"

/* The anchor that the quota's periods repeat from, or 0 for the calendar's own. */
uint32_t quota_anchor(const struct worker *worker, const struct party *party,
                      const struct policy_limit *limit);
/* When the period with this label ends, as last worked out. */
uint32_t quota_end_of(const struct cell *cell, uint32_t label);
/* Reads the counter of the claim's `shape` in the period of its `label`. */
void quota_read_purse(const struct worker *worker, struct claim *claim, uint64_t base);

void quota_read(const struct worker *worker, struct claim *claim, bool low_priority);
bool quota_fits(struct claim *claim, uint64_t need, uint64_t amount);
struct shortfall quota_shortfall(const struct worker *worker, const struct claim *claim,
                                 uint64_t need);
bool quota_prepare(const struct worker *worker, struct claim *claim);
bool quota_take(const struct worker *worker, struct claim *claim);
/* Changes usage outside any lease. */
void quota_adjust(struct cell *cell, uint32_t label, int64_t change);
