/* What each quota counter of each key came to in each period, and what keys remember.
 *
 * Updating a total dirties a page of its own, which would be most of a commit. So a transaction
 * appends its changes as one row of a journal, and many such rows are merged in at once. */
#pragma once

#include "daemon/ledger/entry.h"
#include "daemon/segment/harvest.h"
#include "daemon/segment/inspect.h"

struct totals;

struct totals *totals_new(struct database *database, struct segment *segment);
void totals_free(struct totals *totals);

void totals_add(struct totals *totals, const struct charge *charge);
/* For request quotas, where the amount is the whole total. */
void totals_set(struct totals *totals, const struct charge *total);
/* With every change so far. `counter->amount` is not read. */
int64_t totals_get(struct totals *totals, const struct charge *counter);
/* Has this transaction bring the totals table up to date. Returns how many counters change. */
size_t totals_merge(struct totals *totals);
/* Ends each transaction. */
void totals_write(struct totals *totals, const struct zone *zone);

void totals_note_end(struct database *database, int64_t key, const struct period_end *end);
void totals_remember(struct database *database, int64_t key, uint32_t plan_id,
                     uint32_t first_use_at);
/* The key's limit that counts in this shape, or NULL. */
const struct limit_state *totals_limit_of(const struct key_state *state, uint32_t shape);

bool totals_restore(struct database *database, struct segment *segment, uint32_t now,
                    GError **error);
