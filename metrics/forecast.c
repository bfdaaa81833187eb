/* The rate ahead is the usual one for each hour, plus whatever is unusual now, fading away.
 * docs/forecasts.md has the method and its errors. */
#include "metrics/forecast.h"

#include <math.h>
#include <stddef.h>

#include "proto/calendar.h"

enum {
    HOUR_MEMORY_SECONDS = 7 * SECONDS_PER_HOUR, /* spent in that hour, which takes a week */
    HOUR_PRIOR_SECONDS = 60, /* of the mean, which so stands in for an hour never watched */
    WATCHED_LEAST_SECONDS = 120,
    REACH = 32, /* times as far ahead as has been watched */
    GAP_MAX_SECONDS = 35 * SECONDS_PER_DAY,
    HORIZON_SECONDS = 366 * SECONDS_PER_DAY,
};

/* A departure from the usual rate by less than this share is taken for chance. */
#define CHANCE_SHARE 0.25
#define RATE_NEGLIGIBLE 1e-9

/* The longer an excess has lasted, the longer it is expected to. */
static const struct {
    double memory_seconds, fade_seconds;
} spans[FORECAST_RECENT_SPANS] = {
    {300, 60},
    {SECONDS_PER_HOUR, 6 * SECONDS_PER_HOUR},
    {4 * SECONDS_PER_HOUR, SECONDS_PER_DAY},
};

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
        fading_add(&history->recent[i], amount, seconds, spans[i].memory_seconds);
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
    double usual[FORECAST_HOURS];         /* a second */
    double excess[FORECAST_RECENT_SPANS]; /* a second, now, by how it fades; it may be below zero */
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
    for (int back = 0; back < FORECAST_HOURS; back++) {
        double start = hour_start(now) - back * SECONDS_PER_HOUR;
        double weight_before = exp((start - now) / memory);
        sum += usual[hour_of(fmax(start, 0))] * (weight_left - weight_before);
        weight_left = weight_before;
    }
    return sum;
}

/* An excess has lasted for a span as far as that span and all the shorter ones agree on it. */
static void find_excess(const struct burn_history *history, struct outlook *outlook)
{
    double above = INFINITY, below = INFINITY;
    for (int i = 0; i < FORECAST_RECENT_SPANS; i++) {
        double expected = usual_lately(outlook->usual, history->seen_at, spans[i].memory_seconds);
        double rate = history->recent[i].amount / history->recent[i].seconds;
        above = fmin(above, rate - expected * (1 + CHANCE_SHARE));
        below = fmin(below, expected * (1 - CHANCE_SHARE) - rate);
        outlook->excess[i] = fmax(above, 0) - fmax(below, 0);
        if (i > 0)
            outlook->excess[i - 1] -= outlook->excess[i];
    }
}

/* What is used in these seconds, at this usual rate. The excess fades meanwhile. */
static double use_up(struct outlook *outlook, double usual, double seconds)
{
    double amount = usual * seconds;
    for (int i = 0; i < FORECAST_RECENT_SPANS; i++) {
        if (fabs(outlook->excess[i]) < RATE_NEGLIGIBLE)
            continue;
        double faded = outlook->excess[i] * -expm1(-seconds / spans[i].fade_seconds);
        amount += faded * spans[i].fade_seconds;
        outlook->excess[i] -= faded;
    }
    return fmax(amount, 0);
}

static bool runs_out(const struct budget *budget, double used, double amount)
{
    return budget->used < budget->limit && used <= budget->limit && used + amount > budget->limit;
}

/* Takes a whole day in one step, unless the quota runs out in it. */
static bool pass_day(struct outlook *outlook, const struct budget *budget, double *used)
{
    struct outlook after = *outlook;
    double usual = 0;
    for (int hour = 0; hour < FORECAST_HOURS; hour++)
        usual += outlook->usual[hour];
    double amount = use_up(&after, usual / FORECAST_HOURS, SECONDS_PER_DAY);
    if (runs_out(budget, *used, amount))
        return false;
    *outlook = after;
    *used += amount;
    return true;
}

static struct forecast project(struct outlook outlook, const struct budget *budget, double now)
{
    double used = budget->used, runs_out_at = 0, end = fmin(budget->ends_at, now + HORIZON_SECONDS);
    while (now < end) {
        if (end - now > SECONDS_PER_DAY && pass_day(&outlook, budget, &used)) {
            now += SECONDS_PER_DAY;
            continue;
        }
        double until = fmin(hour_start(now) + SECONDS_PER_HOUR, end);
        double amount = use_up(&outlook, outlook.usual[hour_of(now)], until - now);
        if (runs_out(budget, used, amount))
            runs_out_at = now + (until - now) * (budget->limit - used) / amount;
        used += amount;
        now = until;
    }
    return (struct forecast){runs_out_at, isinf(budget->ends_at) ? 0 : used};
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
    find_excess(&history, &outlook);
    *forecast = project(outlook, budget, now);
    return is_within_reach(forecast, budget, now, history.watched_seconds);
}

bool forecast_make(const struct burn_history *history, const struct budget *budget, double now,
                   struct forecast *forecast)
{
    if (follow_history(*history, budget, now, forecast))
        return true;
    *forecast = (struct forecast){0};
    return false;
}
