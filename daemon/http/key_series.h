/* The series that are labelled by a key, a model or a channel. Each kind has a fixed most. */
#pragma once

#include "daemon/segment/inspect.h"
#include "metrics/exposition.h"

struct forecasts;
struct ledger;
struct traffic;

void key_series_add_traffic(struct exposition *page, const struct traffic *traffic,
                            const struct policy *policy);
void key_series_add_quotas(struct exposition *page, struct forecasts *forecasts);
void key_series_add_concurrency(struct exposition *page, struct segment *segment,
                                uint64_t leases_open);
void key_series_add_spending(struct exposition *page, struct ledger *ledger);
