/* Where quotas are heading. */
#pragma once

#include "daemon/segment/inspect.h"

struct forecasts;

struct quota_forecast {
    double runs_out_at;   /* Unix time; 0 if the reset comes first, or it is spent already */
    uint64_t used_at_end; /* of the period, if nothing were refused; 0 for a lifetime quota */
};

/* `state` is one of inspect_key's for `key`. Returns false, with zeros, if it is no quota or too
 * little is known of it. Any thread may call. It is quick, and makes no call on the segment. */
bool forecasts_predict(struct forecasts *forecasts, const struct key *key,
                       const struct limit_state *state, struct quota_forecast *forecast);
