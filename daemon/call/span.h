/* The span of time that a query asks about. */
#pragma once

#include "daemon/call/call.h"
#include "daemon/ledger/records.h"

/* Each is a date in the daemon's zone, a duration ago such as "15min", or empty for no bound. */
bool span_read(struct call *call, const char *from, const char *to, struct page_query *query,
               GError **error);
