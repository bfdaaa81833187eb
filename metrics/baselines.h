/* Learns each busy key's usual requests a minute, in fixed memory, and notices a surge. */
#pragma once

#include "proto/key.h"

struct baselines;

struct surge {
    double last_minute, usual_minute; /* requests */
};

/* A secret `seed` keeps callers from choosing keys that crowd out another. */
struct baselines *baselines_new(uint64_t seed);
void baselines_free(struct baselines *baselines);

/* Counts a sample that stands for `weight` requests. Returns true, once, as a surge begins. */
bool baselines_count(struct baselines *baselines, enum tier tier, const struct key_name *name,
                     double weight, double now, struct surge *surge);
/* Whether it was above its threshold within the last minute. */
bool baselines_is_surging(const struct baselines *baselines, enum tier tier,
                          const struct key_name *name, double now);
