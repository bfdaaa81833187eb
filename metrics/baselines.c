/* A key's baseline is the mean and spread of its requests in the minutes in which it made any, so
 * that a job which runs now and then is compared with its own earlier runs. */
#include "metrics/baselines.h"

#include <glib.h>
#include <math.h>

#include "proto/hash.h"

enum {
    SETS = 4096,
    WAYS = 8,
    STEP_SECONDS = 10,
    STEPS = 6, /* a minute */
    MINUTES_REMEMBERED = 60,
    MINUTES_LEAST = 5,
    SURGE_REQUESTS_LEAST = 60,
    SURGE_TIMES_MEAN = 5,
    SURGE_DEVIATIONS = 4,
    SAMPLING_DEVIATIONS = 3,
    IDLE_HALVING_STEPS = 10 * STEPS,
};

struct baseline {
    uint32_t step;          /* the latest with a request, counted from 1970 */
    uint32_t surging_until; /* a step */
    uint8_t place;          /* of `step` in the key's own minute, and so in these rings */
    uint8_t minutes;
    float requests[STEPS];
    float doubt[STEPS]; /* the variance that sampling gives `requests` */
    float mean, variance;
};

struct set {
    uint64_t hashes[WAYS];
    struct baseline keys[WAYS];
};

struct baselines {
    uint64_t seed;
    struct set sets[SETS];
};

struct baselines *baselines_new(uint64_t seed)
{
    struct baselines *baselines = g_new0(struct baselines, 1);
    baselines->seed = seed;
    return baselines;
}

void baselines_free(struct baselines *baselines)
{
    g_free(baselines);
}

/* --- One key --- */

static float sum_of(const float ring[STEPS])
{
    float sum = 0;
    for (int i = 0; i < STEPS; i++)
        sum += ring[i];
    return sum;
}

static void end_minute(struct baseline *key)
{
    float requests = sum_of(key->requests), departure = requests - key->mean;
    if (requests == 0)
        return;
    key->minutes += key->minutes < MINUTES_REMEMBERED;
    key->mean += departure / (float)key->minutes;
    key->variance += (departure * (requests - key->mean) - key->variance) / (float)key->minutes;
}

/* After a minute of silence, or a clock set back, the rings are empty and a new minute begins. */
static void advance(struct baseline *key, uint32_t step)
{
    uint32_t steps = step - key->step;
    for (uint32_t i = 0; i < MIN(steps, STEPS); i++) {
        key->place = (key->place + 1) % STEPS;
        if (key->place == 0)
            end_minute(key);
        key->requests[key->place] = key->doubt[key->place] = 0;
    }
    if (steps >= STEPS)
        key->place = 0;
    key->step = step;
}

static bool is_surging(const struct baseline *key, uint32_t step)
{
    return step < key->surging_until && key->surging_until <= step + STEPS;
}

static bool is_above_threshold(const struct baseline *key)
{
    float requests = sum_of(key->requests);
    if (key->minutes < MINUTES_LEAST || requests < SURGE_TIMES_MEAN * key->mean)
        return false;
    float surely = requests - SAMPLING_DEVIATIONS * sqrtf(sum_of(key->doubt));
    return surely >= SURGE_REQUESTS_LEAST && surely >= SURGE_TIMES_MEAN * key->mean &&
           surely >= key->mean + SURGE_DEVIATIONS * sqrtf(key->variance);
}

/* --- The table --- */

static uint64_t hash_of(const struct baselines *baselines, enum tier tier,
                        const struct key_name *name)
{
    return XXH3_64bits_withSeed(name->bytes, name->size, baselines->seed + tier);
}

static int way_of(const struct set *set, uint64_t hash)
{
    for (int way = 0; way < WAYS; way++)
        if (set->hashes[way] == hash)
            return way;
    return -1;
}

static float worth_keeping(const struct baseline *key, uint32_t step)
{
    float requests = key->mean * (float)key->minutes + sum_of(key->requests);
    return requests / (1 + (float)(step - key->step) / IDLE_HALVING_STEPS);
}

static int make_way(struct set *set, uint64_t hash, uint32_t step)
{
    int least = 0;
    float least_worth = INFINITY;
    for (int way = 0; way < WAYS; way++) {
        float worth = worth_keeping(&set->keys[way], step);
        if (worth < least_worth) {
            least = way;
            least_worth = worth;
        }
    }
    set->hashes[least] = hash;
    set->keys[least] = (struct baseline){.step = step};
    return least;
}

bool baselines_count(struct baselines *baselines, enum tier tier, const struct key_name *name,
                     double weight, double now, struct surge *surge)
{
    uint32_t step = (uint32_t)(now / STEP_SECONDS);
    uint64_t hash = hash_of(baselines, tier, name);
    struct set *set = &baselines->sets[hash % SETS];
    int way = way_of(set, hash);
    struct baseline *key = &set->keys[way < 0 ? make_way(set, hash, step) : way];
    advance(key, step);
    key->requests[key->place] += (float)weight;
    key->doubt[key->place] += (float)(weight * (weight - 1));
    if (!is_above_threshold(key))
        return false;
    bool begins = !is_surging(key, step);
    key->surging_until = step + STEPS;
    *surge = (struct surge){sum_of(key->requests), key->mean};
    return begins;
}

bool baselines_is_surging(const struct baselines *baselines, enum tier tier,
                          const struct key_name *name, double now)
{
    uint64_t hash = hash_of(baselines, tier, name);
    const struct set *set = &baselines->sets[hash % SETS];
    int way = way_of(set, hash);
    return way >= 0 && is_surging(&set->keys[way], (uint32_t)(now / STEP_SECONDS));
}
