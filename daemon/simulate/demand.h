/* What the traffic asked of each limit, refused rows included, and what each limit refused. */
#pragma once

#include "daemon/simulate/agenda.h"
#include "daemon/simulate/trace.h"
#include "proto/policy.h"

/* One limit of the config, over all the keys of one tier that have it. */
struct limit_demand {
    enum tier tier;
    const struct policy_profile *profile;
    const struct policy_limit *limit;
    uint64_t refused;
    /* The most that one key asked for: in the limit's length, at once, or in one period. */
    uint64_t peak;
    struct key_name busiest;
    double burst_needed;  /* rates: to refuse nothing at the present rate */
    struct agenda expiry; /* of what is counted towards a key's level */
};

struct demand;

struct demand *demand_new(const struct policy *policy, const struct trace *trace);
void demand_free(struct demand *demand);
/* Rows come in order of time. Returns whether it found the limit that refused the row. */
bool demand_note(struct demand *demand, const struct trace_row *row,
                 const slotgate_decision *decision);
/* struct limit_demand, in the order first met. */
GPtrArray *demand_limits(const struct demand *demand);
