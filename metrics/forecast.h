/* Learns how fast something is used at each hour of the day, and projects that forward. */
#pragma once

#include <stdbool.h>

enum { FORECAST_HOURS = 24, FORECAST_RECENT_SPANS = 3 };

/* An amount and the time that it took, in which the older parts count for less. */
struct fading_rate {
    double amount, seconds;
};

/* Zero it, and set `seen_at`, to begin. Times are Unix times. */
struct burn_history {
    double seen_at;
    double watched_seconds;
    struct fading_rate hours[FORECAST_HOURS]; /* of the day, in UTC */
    struct fading_rate recent[FORECAST_RECENT_SPANS];
};

/* A quota as it stands. One that never resets has an `ends_at` of INFINITY. */
struct budget {
    double starts_at, ends_at;
    double used, limit;
};

struct forecast {
    double runs_out_at; /* 0 if the end comes first, or it is spent already */
    double used_at_end; /* 0 with no end */
};

/* `amount` was used, evenly, between `seen_at` and `until`. To pass over a time of which nothing is
 * known, set `seen_at`. */
void forecast_learn(struct burn_history *history, double until, double amount);

/* Nothing was used since `seen_at`. Returns false, with zeros, if the history is too short for an
 * answer so far ahead. */
bool forecast_make(const struct burn_history *history, const struct budget *budget, double now,
                   struct forecast *forecast);
