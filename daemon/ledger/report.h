/* Sums line items and summaries by time and key. */
#pragma once

#include "daemon/ledger/items.h"
#include "daemon/ledger/outcome.h"

struct report;

/* Within an open transaction, on a connection with entry_define_visit. NULL sets the outcome. */
struct report *report_make(struct database *database, struct segment *segment,
                           const struct report_query *query, const struct zone *zone,
                           struct outcome *outcome);
/* Takes NULL. */
void report_free(struct report *report);
/* Appends up to `most` rows from the `first` to `rows` (struct report_row), and returns whether
 * there are more. */
bool report_page(struct database *database, const struct report *report, size_t first, size_t most,
                 GArray *rows);
