/* The rate ahead is the usual one for each hour, plus whatever is unusual now, fading away.
 * docs/forecasts.md has the method and its errors. */
#include "metrics/forecast.h"

#include <math.h>
#include <stddef.h>

#include "proto/calendar.h"

enum {
    HOUR_MEMORY_SECONDS = 7 * SECONDS_PER_HOUR, /* spent in that hour, which takes a week */
    HOUR_PRIOR_SECONDS = 60, /* of the mean, which so stands in for an hour never watched */
    EXCESS_FADE_SECONDS = 2 * SECONDS_PER_HOUR,
    WATCHED_LEAST_SECONDS = 120,
    REACH = 32, /* times as far ahead as has been watched */
    GAP_MAX_SECONDS = 35 * SECONDS_PER_DAY,
    HORIZON_SECONDS = 366 * SECONDS_PER_DAY,
};

/* A departure from the usual rate by less than this share is taken for chance. */
#define CHANCE_SHARE 0.25

static const double recent_seconds[FORECAST_RECENT_SPANS] = {300, SECONDS_PER_HOUR};

static int hour_of(double time)
{
    return (int)((uint64_t)(time / SECONDS_PER_HOUR) % FORECAST_HOURS);
}

static double hour_start(double time)
{
    return floor(time / SECONDS_PER_HOUR) * SECONDS_PER_HOUR;
}

/* --- Learning --- */

static void fading_add(struct fading_rate *rate, double amount, double seconds, double memory)
{
    double lost = -expm1(-seconds / memory);
    double weight = seconds > 0 ? lost * memory / seconds : 1;
    rate->amount += amount * weight - rate->amount * lost;
    rate->seconds += seconds * weight - rate->seconds * lost;
}

static void learn_within_hour(struct burn_history *history, double until, double amount)
{
    double seconds = until - history->seen_at;
    fading_add(&history->hours[hour_of(history->seen_at)], amount, seconds, HOUR_MEMORY_SECONDS);
    for (int i = 0; i < FORECAST_RECENT_SPANS; i++)
        fading_add(&history->recent[i], amount, seconds, recent_seconds[i]);
    history->watched_seconds += seconds;
    history->seen_at = until;
}

void forecast_learn(struct burn_history *history, double until, double amount)
{
    /* The clock may have been set back, or far ahead. */
    history->seen_at = fmax(fmin(history->seen_at, until), until - GAP_MAX_SECONDS);
    while (hour_start(history->seen_at) < hour_start(until)) {
        double edge = hour_start(history->seen_at) + SECONDS_PER_HOUR;
        double part = amount * (edge - history->seen_at) / (until - history->seen_at);
        learn_within_hour(history, edge, part);
        amount -= part;
    }
    learn_within_hour(history, until, amount);
}

/* --- The rate ahead --- */

struct outlook {
    double usual[FORECAST_HOURS]; /* a second */
    double excess;                /* a second, now; it may be below zero */
};

static void find_usual(const struct burn_history *history, double usual[FORECAST_HOURS])
{
    struct fading_rate all = {0};
    for (int hour = 0; hour < FORECAST_HOURS; hour++) {
        all.amount += history->hours[hour].amount;
        all.seconds += history->hours[hour].seconds;
    }
    double mean = all.amount / all.seconds;
    for (int hour = 0; hour < FORECAST_HOURS; hour++) {
        const struct fading_rate *own = &history->hours[hour];
        usual[hour] =
            history->watched_seconds < SECONDS_PER_DAY
                ? mean
                : (own->amount + mean * HOUR_PRIOR_SECONDS) / (own->seconds + HOUR_PRIOR_SECONDS);
    }
}

/* What a fading rate with this memory would read, had all been as usual. */
static double usual_lately(const double usual[FORECAST_HOURS], double now, double memory)
{
    double sum = 0, weight_left = 1;
    for (int back = 0; back < FORECAST_HOURS / 2; back++) {
        double start = hour_start(now) - back * SECONDS_PER_HOUR;
        double weight_before = exp((start - now) / memory);
        sum += usual[hour_of(fmax(start, 0))] * (weight_left - weight_before);
        weight_left = weight_before;
    }
    return sum;
}

/* An excess counts as far as it both has lasted and is still going on: it is the least that all the
 * recent spans agree on. */
static double find_excess(const struct burn_history *history, const double usual[FORECAST_HOURS])
{
    double above = INFINITY, below = INFINITY;
    for (int i = 0; i < FORECAST_RECENT_SPANS; i++) {
        double expected = usual_lately(usual, history->seen_at, recent_seconds[i]);
        double rate = history->recent[i].amount / history->recent[i].seconds;
        above = fmin(above, rate - expected * (1 + CHANCE_SHARE));
        below = fmin(below, expected * (1 - CHANCE_SHARE) - rate);
    }
    return fmax(above, 0) - fmax(below, 0);
}

static struct forecast project(struct outlook outlook, const struct budget *budget, double now)
{
    double used = budget->used, runs_out_at = 0, end = fmin(budget->ends_at, now + HORIZON_SECONDS);
    double faded_in_hour = -expm1(-(double)SECONDS_PER_HOUR / EXCESS_FADE_SECONDS);
    while (now < end) {
        double until = fmin(hour_start(now) + SECONDS_PER_HOUR, end), seconds = until - now;
        double faded =
            seconds == SECONDS_PER_HOUR ? faded_in_hour : -expm1(-seconds / EXCESS_FADE_SECONDS);
        double amount = fmax(0, outlook.usual[hour_of(now)] * seconds +
                                    outlook.excess * faded * EXCESS_FADE_SECONDS);
        if (used < budget->limit && used + amount > budget->limit)
            runs_out_at = now + seconds * (budget->limit - used) / amount;
        used += amount;
        outlook.excess = fabs(outlook.excess) < 1e-12 ? 0 : outlook.excess * (1 - faded);
        now = until;
    }
    return (struct forecast){runs_out_at, isinf(budget->ends_at) ? 0 : used, true};
}

/* --- Forecasts --- */

static bool is_within_reach(const struct forecast *forecast, const struct budget *budget,
                            double now, double watched_seconds)
{
    double reaches_to = forecast->runs_out_at ? forecast->runs_out_at : budget->ends_at;
    return reaches_to - now <= REACH * watched_seconds;
}

static bool follow_history(struct burn_history history, const struct budget *budget, double now,
                           struct forecast *forecast)
{
    struct outlook outlook;
    forecast_learn(&history, now, 0);
    if (history.watched_seconds < WATCHED_LEAST_SECONDS)
        return false;
    find_usual(&history, outlook.usual);
    outlook.excess = find_excess(&history, outlook.usual);
    *forecast = project(outlook, budget, now);
    return is_within_reach(forecast, budget, now, history.watched_seconds);
}

static bool follow_line(const struct budget *budget, double now, struct forecast *forecast)
{
    double seconds = now - budget->starts_at;
    if (isinf(budget->ends_at) || seconds < WATCHED_LEAST_SECONDS)
        return false;
    double rate = budget->used / seconds;
    *forecast =
        (struct forecast){.used_at_end = budget->used + rate * fmax(budget->ends_at - now, 0)};
    if (budget->used < budget->limit && forecast->used_at_end > budget->limit)
        forecast->runs_out_at = now + (budget->limit - budget->used) / rate;
    return is_within_reach(forecast, budget, now, seconds);
}

bool forecast_make(const struct burn_history *history, const struct budget *budget, double now,
                   struct forecast *forecast)
{
    if ((history && follow_history(*history, budget, now, forecast)) ||
        follow_line(budget, now, forecast))
        return true;
    *forecast = (struct forecast){0};
    return false;
}
