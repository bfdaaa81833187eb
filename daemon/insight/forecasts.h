/* Where quotas are heading. Use it from the loop, but for forecasts_predict. */
#pragma once

#include "daemon/segment/inspect.h"

struct alerts;
struct ev_loop;
struct feed;
struct forecasts;

struct forecasts *forecasts_open(struct ev_loop *loop, struct segment *segment,
                                 const char *state_dir, bool in_cluster);
/* Begins to learn, and to raise alerts. It is apart from opening, as alerts ask for forecasts. */
void forecasts_start(struct forecasts *forecasts, struct feed *feed, struct alerts *alerts);
/* Saves what was learnt. Before the ledger closes. NULL is passed over. */
void forecasts_close(struct forecasts *forecasts);

struct quota_forecast {
    double runs_out_at;   /* Unix time; 0 if the reset comes first, or it is spent already */
    uint64_t used_at_end; /* of the period, if nothing were refused; 0 for a lifetime quota */
};

/* `state` is one of inspect_key's for `key`. Returns false, with zeros, if it is no quota or too
 * little is known of it. Any thread may call. It is quick, and makes no call on the segment. */
bool forecasts_predict(struct forecasts *forecasts, const struct key *key,
                       const struct limit_state *state, struct quota_forecast *forecast);

/* What is used of a quota, overage included, where 1 is all of it. */
double quota_used_share(const struct limit_state *quota);

/* `quota` is one of `state`'s. It must make no call on the segment. */
typedef void quota_visitor(const struct key *key, const struct key_state *state,
                           const struct limit_state *quota, void *context);

/* Visits the `most` most spent quotas that have any use, and those of the `most_listed` most spent
 * of listed keys that were not among them. The order is that of half a minute ago, or less. */
void forecasts_visit_nearest(struct forecasts *forecasts, size_t most, size_t most_listed,
                             quota_visitor *visit, void *context);
/* How many quotas have a history. */
size_t forecasts_count(const struct forecasts *forecasts);
