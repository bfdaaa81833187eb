/* Measures forecasts and surge detection on made-up traffic, and on recorded requests. */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum pattern { PATTERN_STEADY, PATTERN_DAILY, PATTERN_BURSTY, PATTERN_STEP, PATTERN_COUNT };

struct errors {
    double end_share;       /* of the true use at the period's end */
    double run_out_minutes; /* for a limit of 80% of that use; "not at all" reads as the end */
};

/* Mean absolute errors. */
struct comparison {
    struct errors forecast, line;
    unsigned count;
};

/* Forecasts a daily quota every half hour of the day after `days_before`, for each seed. */
struct comparison study_pattern(enum pattern pattern, int days_before, unsigned first_seed,
                                unsigned seeds);
/* Takes the minutes as one period with no past, and forecasts at each from the fifth. */
struct comparison study_minutes(const double *amounts, size_t count);

/* Poisson times of requests, as doubles, in seconds from 0. */
GArray *study_requests(enum pattern pattern, double per_second, double seconds, unsigned seed);
unsigned study_false_alarms(const GArray *times);
/* Seconds until it is flagged, if each request from `from` on came ten times; or INFINITY. */
double study_surge_delay(const GArray *times, double from);
