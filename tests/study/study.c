/* The traffic, the straight line that forecasts are compared with, and the scoring. */
#include "tests/study/study.h"

#include <math.h>

#include "metrics/baselines.h"
#include "metrics/forecast.h"

enum { DAY_MINUTES = 1440, MIDNIGHT = 1798761600 /* 1 January 2027 */ };

/* --- Traffic --- */

static double normal(GRand *random)
{
    double radius = sqrt(-2 * log(1 - g_rand_double(random)));
    return radius * cos(2 * M_PI * g_rand_double(random));
}

/* How busy each minute is, where 1 is ordinary. */
static double *make_levels(enum pattern pattern, size_t minutes, GRand *random)
{
    double *levels = g_new(double, minutes), phase = g_rand_double(random), day_level = 1;
    size_t step_at = minutes - g_rand_int_range(random, 1, DAY_MINUTES);
    bool bursting = false;
    for (size_t minute = 0; minute < minutes; minute++) {
        if (minute % DAY_MINUTES == 0)
            day_level = exp(0.1 * normal(random));
        bursting ^= g_rand_double(random) < (bursting ? 1 / 5.0 : 1 / 120.0);
        double by_pattern[PATTERN_COUNT] = {
            [PATTERN_STEADY] = 1,
            [PATTERN_DAILY] =
                day_level * (1 + 0.8 * sin(2 * M_PI * ((double)minute / DAY_MINUTES + phase))),
            [PATTERN_BURSTY] = bursting ? 20 : 0.5,
            [PATTERN_STEP] = minute < step_at ? 1 : 5,
        };
        levels[minute] = by_pattern[pattern];
    }
    return levels;
}

static double gap(GRand *random, double rate)
{
    return -log(1 - g_rand_double(random)) / rate;
}

/* Ten requests a minute, of log-normal size. */
static double *make_amounts(enum pattern pattern, size_t minutes, unsigned seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    double *amounts = make_levels(pattern, minutes, random);
    for (size_t minute = 0; minute < minutes; minute++) {
        double rate = 10 * amounts[minute], at = 0;
        amounts[minute] = 0;
        while ((at += gap(random, rate)) < 1)
            amounts[minute] += 1000 * exp(normal(random));
    }
    return amounts;
}

GArray *study_requests(enum pattern pattern, double per_second, double seconds, unsigned seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    size_t minutes = (size_t)(seconds / 60);
    g_autofree double *levels = make_levels(pattern, minutes, random);
    GArray *times = g_array_new(false, false, sizeof(double));
    for (size_t minute = 0; minute < minutes; minute++) {
        double at = 60 * (double)minute, end = at + 60;
        while ((at += gap(random, per_second * levels[minute])) < end)
            g_array_append_val(times, at);
    }
    return times;
}

/* --- Forecasts --- */

struct truth {
    double used_at_end, runs_out_at;
    struct budget budget;
};

static struct truth truth_of(const double *amounts, size_t minutes, double starts_at)
{
    struct truth truth = {.budget = {starts_at, starts_at + 60 * (double)minutes, 0, 0}};
    for (size_t minute = 0; minute < minutes; minute++)
        truth.used_at_end += amounts[minute];
    double left = truth.budget.limit = 0.8 * truth.used_at_end;
    size_t minute = 0;
    for (; left > amounts[minute]; minute++)
        left -= amounts[minute];
    truth.runs_out_at = starts_at + 60 * ((double)minute + left / amounts[minute]);
    return truth;
}

static void score(struct errors *errors, const struct truth *truth, double used_at_end,
                  double runs_out_at)
{
    runs_out_at = runs_out_at ? fmin(runs_out_at, truth->budget.ends_at) : truth->budget.ends_at;
    errors->end_share += fabs(used_at_end / truth->used_at_end - 1);
    errors->run_out_minutes += fabs(runs_out_at - truth->runs_out_at) / 60;
}

static void compare_at(struct comparison *sums, const struct burn_history *history,
                       const struct truth *truth)
{
    const struct budget *budget = &truth->budget;
    struct forecast forecast;
    if (budget->used >= budget->limit ||
        !forecast_make(history, budget, history->seen_at, &forecast))
        return;
    double rate = budget->used / (history->seen_at - budget->starts_at);
    score(&sums->forecast, truth, forecast.used_at_end, forecast.runs_out_at);
    score(&sums->line, truth, rate * (budget->ends_at - budget->starts_at),
          budget->starts_at + budget->limit / rate);
    sums->count++;
}

/* The period is the minutes from `first` on. */
static void compare(struct comparison *sums, const double *amounts, size_t minutes, size_t first,
                    size_t every)
{
    struct burn_history history = {.seen_at = MIDNIGHT};
    struct truth truth = truth_of(amounts + first, minutes - first, MIDNIGHT + 60 * (double)first);
    for (size_t minute = 0; minute < minutes; minute++) {
        forecast_learn(&history, history.seen_at + 60, amounts[minute]);
        truth.budget.used += minute >= first ? amounts[minute] : 0;
        if (minute + 1 >= first + 5 && (minute + 1) % every == 0)
            compare_at(sums, &history, &truth);
    }
}

static struct comparison means_of(struct comparison sums)
{
    return (struct comparison){
        {sums.forecast.end_share / sums.count, sums.forecast.run_out_minutes / sums.count},
        {sums.line.end_share / sums.count, sums.line.run_out_minutes / sums.count},
        sums.count};
}

struct comparison study_pattern(enum pattern pattern, int days_before, unsigned first_seed,
                                unsigned seeds)
{
    struct comparison sums = {0};
    size_t first = (size_t)days_before * DAY_MINUTES;
    for (unsigned seed = first_seed; seed < first_seed + seeds; seed++) {
        g_autofree double *amounts = make_amounts(pattern, first + DAY_MINUTES, seed);
        compare(&sums, amounts, first + DAY_MINUTES, first, 30);
    }
    return means_of(sums);
}

struct comparison study_minutes(const double *amounts, size_t count)
{
    struct comparison sums = {0};
    compare(&sums, amounts, count, 0, 1);
    return means_of(sums);
}

/* --- Surges --- */

static bool count_request(struct baselines *baselines, double at)
{
    static const struct key_name name = {3, "ann"};
    return baselines_count(baselines, TIER_USER, &name, 1, MIDNIGHT + at, &(struct surge){0});
}

unsigned study_false_alarms(const GArray *times)
{
    struct baselines *baselines = baselines_new(0);
    unsigned alarms = 0;
    for (guint i = 0; i < times->len; i++)
        alarms += count_request(baselines, g_array_index(times, double, i));
    baselines_free(baselines);
    return alarms;
}

double study_surge_delay(const GArray *times, double from)
{
    struct baselines *baselines = baselines_new(0);
    double delay = INFINITY;
    for (guint i = 0; i < times->len && isinf(delay); i++) {
        double at = g_array_index(times, double, i);
        for (int copy = 0; copy < (at < from ? 1 : 10); copy++)
            if (count_request(baselines, at) && at >= from)
                delay = at - from;
    }
    baselines_free(baselines);
    return delay;
}
