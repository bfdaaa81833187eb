/* Drops the old totals of IPs and extra tiers, and then those of their keys that nothing needs. */
#pragma once

#include "daemon/ledger/books.h"

/* The last total that was looked at. Zero it to begin, and after a rollback. */
struct pruning {
    int64_t ends_at, key;
};

/* Does one step within an open transaction, for periods that ended before the Unix time `before`.
 * Returns whether there may be more to do. */
bool prune_step(struct books *books, struct pruning *pruning, int64_t before);
/* A live counter may still hold such a period, which must not then be booked afresh. */
bool prune_has_dropped(struct books *books, const struct quota_amount *count);
