/* Prints what a replay came to, for people. */
#pragma once

#include "daemon/ledger/records.h"
#include "daemon/segment/inspect.h"
#include "daemon/simulate/demand.h"

struct summary {
    const struct policy *policy;
    const struct trace *trace;
    const struct zone *zone;
    uint64_t admitted, downgraded;
    uint64_t unexplained[TIER_COUNT][REASON_COUNT]; /* refusals that are no limit's */
    struct segment_statistics statistics;
    GArray *models;    /* struct report_row */
    GPtrArray *limits; /* struct limit_demand */
};

void summary_print(const struct summary *summary);
