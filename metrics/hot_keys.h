/* Finds the busiest of any number of keys, in fixed memory. */
#pragma once

#include "proto/key.h"

enum {
    HOT_KEY_NAME_MAX = 80, /* longer names are cut */
    HOT_KEYS_MEMORY_SECONDS = 60,
};

struct hot_keys;

struct hot_key {
    struct key_name name;
    double per_second, refused_per_second;
};

/* A secret `seed` keeps callers from choosing keys that crowd out another. */
struct hot_keys *hot_keys_new(uint64_t seed);
void hot_keys_free(struct hot_keys *keys);

void hot_keys_count(struct hot_keys *keys, const struct key_name *name, double weight,
                    bool refused);
/* Lets time pass: counts fall to 1/e in HOT_KEYS_MEMORY_SECONDS. Call it a few times a second. */
void hot_keys_age(struct hot_keys *keys, double seconds);
/* Fills `top` with up to `most` keys, busiest first, and returns how many. A rate is the key's
 * decayed count over the decayed time since it came into the sketch, so it needs no warming up. */
size_t hot_keys_top(const struct hot_keys *keys, struct hot_key *top, size_t most);
