/* What requests are doing: their rates over time, the busiest keys, and keys that surge. Use it
 * from the loop. */
#pragma once

#include "daemon/insight/samples.h"
#include "metrics/hot_keys.h"
#include "metrics/timeline.h"

struct alerts;
struct traffic;

struct traffic *traffic_open(struct ev_loop *loop, struct segment *segment, struct samples *samples,
                             struct alerts *alerts);
/* NULL is passed over. */
void traffic_close(struct traffic *traffic);

/* Brings the figures up to this moment. */
void traffic_catch_up(struct traffic *traffic);

/* The tiers that samples name. */
enum { CALLER_TIER_COUNT = 3 };
extern const enum tier caller_tiers[CALLER_TIER_COUNT];

enum ranking {
    RANKING_REQUESTED,
    RANKING_REFUSED, /* it counts nothing but refusals */
    RANKING_LISTED,  /* only keys that the config or an admin names */
    RANKING_COUNT
};

/* `tier` is one of caller_tiers. */
const struct hot_keys *traffic_ranking(const struct traffic *traffic, enum ranking ranking,
                                       enum tier tier);
bool traffic_is_surging(const struct traffic *traffic, enum tier tier, const struct key_name *name);
/* How many have begun. */
uint64_t traffic_surges(const struct traffic *traffic, enum tier tier);

enum resolution { RESOLUTION_SECONDS, RESOLUTION_MINUTES, RESOLUTION_COUNT };

/* A timeline's counters. */
enum {
    TRAFFIC_ADMITTED,
    TRAFFIC_REFUSED,
    TRAFFIC_SHADOWED,
    TRAFFIC_BY_CAUSE,
    TRAFFIC_COUNTERS = TRAFFIC_BY_CAUSE + 2 * TIER_COUNT * REASON_COUNT
};

static inline size_t traffic_counter(enum tier tier, enum reason reason, bool shadowed)
{
    return TRAFFIC_BY_CAUSE + 2 * ((size_t)tier * REASON_COUNT + reason) + shadowed;
}

const struct timeline *traffic_timeline(const struct traffic *traffic, enum resolution resolution);
