/* What the ledger would report by model, summed as leases end, with no line item kept. */
#pragma once

#include "daemon/segment/segment.h"

struct takings;

struct takings *takings_new(struct segment *segment);
void takings_free(struct takings *takings);

/* Sums and frees the ended leases. */
void takings_take_leases(struct takings *takings);
/* Sums the requests past a quota, and lets the keeper have their keys. */
void takings_take_counts(struct takings *takings);
/* Appends a struct report_row for each model, in a report's order. */
void takings_list(const struct takings *takings, GArray *rows);
