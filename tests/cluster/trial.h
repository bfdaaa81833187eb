/* One key with one limit, and the calls that are made on it. */
#pragma once

#include "tests/cluster/cluster.h"
#include "tests/cluster/judge.h"

enum pattern { PATTERN_EVEN, PATTERN_SKEWED, PATTERN_MOVING, PATTERN_COUNT };

/* A call for tokens has one estimate, and uses less or more. */
enum { TOKENS_ESTIMATED = 1000, TOKENS_LEAST = 200, TOKENS_MOST = 1300 };
#define CALL_LEAST_NS (100 * NS_PER_MS)
#define CALL_MOST_NS (900 * NS_PER_MS)
#define QUOTA_PERIOD_NS (3600 * NS_PER_SECOND)

struct trial {
    /* For the caller to set. */
    char key[16];
    enum kind kind;
    bool is_of_tokens;
    uint64_t amount, length_ns;
    uint64_t cap;   /* to judge by: the amount, or an earlier one that may still be in force */
    uint64_t slack; /* see struct admission */
    uint64_t unjudged_ns; /* at the end of a quota's period */
    enum pattern pattern;
    double per_second;
    double pausing; /* the part of the callers that set `no_sleep` */

    struct cluster *cluster;
    struct machine *single; /* a host in no cluster, which gets the same calls; or NULL */
    uint64_t ends_at;
    GArray *admissions; /* each for the lesser of its estimate and its usage */
    uint64_t calls, refusals, trips, longest_trip_ns;
    uint64_t wrong_refusals; /* of calls that the single host admitted */
    uint64_t used, used_alone;
    uint64_t used_in_period, period; /* the latest one */
};

/* Each key's limit, and then `settings`. For config_unref. */
struct config *trials_config(const struct trial *trials, size_t count, const char *settings);
/* The calls a second that would just use up the limit; for a quota, in `span_ns`. */
double trial_full_pace(const struct trial *trial, uint64_t span_ns);

void trial_start(struct trial *trial, struct cluster *cluster, struct machine *single,
                 uint64_t span_ns);
/* Makes one more call, for `amount`, all of which it uses. */
void trial_call(struct trial *trial, struct host *host, uint64_t amount);
void trial_clear(struct trial *trial);
