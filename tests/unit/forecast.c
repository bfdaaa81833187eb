/* Forecasts, surges and timelines. `make study` gives the full figures, from more seeds. */
#include <math.h>

#include "metrics/baselines.h"
#include "metrics/forecast.h"
#include "metrics/timeline.h"
#include "tests/study/study.h"
#include "tests/unit/suite.h"

#define MIDNIGHT 1798761600.0
#define HOUR 3600.0
#define DAY 86400.0

static struct burn_history steady_for(double seconds, double rate)
{
    struct burn_history history = {.seen_at = MIDNIGHT};
    forecast_learn(&history, MIDNIGHT + seconds, seconds * rate);
    return history;
}

START_TEST(a_steady_burn_runs_out_on_time_or_not_at_all)
{
    double now = MIDNIGHT + _i * DAY + 6 * HOUR;
    struct burn_history history = steady_for(now - MIDNIGHT, 1);
    struct budget budget = {now - 6 * HOUR, now + 18 * HOUR, 6 * HOUR, 10.5 * HOUR};
    struct forecast forecast;
    ck_assert(forecast_make(&history, &budget, now, &forecast));
    ck_assert_double_eq_tol(forecast.runs_out_at, now + 4.5 * HOUR, 1);
    ck_assert_double_eq_tol(forecast.used_at_end, DAY, 1);

    budget.limit = DAY + 10;
    ck_assert(forecast_make(&history, &budget, now, &forecast));
    ck_assert_double_eq(forecast.runs_out_at, 0);
    budget.limit = budget.used;
    ck_assert(forecast_make(&history, &budget, now, &forecast));
    ck_assert_double_eq(forecast.runs_out_at, 0);
}
END_TEST

START_TEST(a_short_history_does_not_reach_far)
{
    double now = MIDNIGHT + 600;
    struct burn_history history = steady_for(600, 1);
    struct budget month = {MIDNIGHT, MIDNIGHT + 31 * DAY, 600, 10 * DAY};
    struct budget lifetime = {0, INFINITY, 600, 10 * DAY};
    struct forecast forecast;
    ck_assert(!forecast_make(&history, &month, now, &forecast));
    ck_assert(!forecast_make(&history, &lifetime, now, &forecast));
    lifetime.limit = HOUR;
    ck_assert(forecast_make(&history, &lifetime, now, &forecast));
    ck_assert_double_eq_tol(forecast.runs_out_at, MIDNIGHT + HOUR, 1);

    month = (struct budget){now - 10 * DAY, now + 20 * DAY, DAY, 10 * DAY};
    ck_assert(!forecast_make(&history, &month, now, &forecast));
}
END_TEST

START_TEST(a_key_that_begins_at_noon_has_the_right_forecast_or_none)
{
    struct burn_history history = {.seen_at = MIDNIGHT + 12 * HOUR};
    for (int second = 1; second < 300; second++) {
        struct budget budget = {MIDNIGHT, MIDNIGHT + DAY, 100 * second, 100000};
        struct forecast forecast;
        forecast_learn(&history, history.seen_at + 1, 100);
        ck_assert(forecast_make(&history, &budget, history.seen_at, &forecast) == (second >= 120));
        ck_assert_double_eq_tol(forecast.used_at_end, second >= 120 ? 100 * 12 * HOUR : 0, 1);
    }
}
END_TEST

START_TEST(far_forecasts_are_as_exact_as_near_ones)
{
    double now = MIDNIGHT + 10.3 * DAY;
    struct burn_history history = steady_for(now - MIDNIGHT, 1);
    struct budget month = {MIDNIGHT, MIDNIGHT + 31 * DAY, 10.3 * DAY, 25.7 * DAY};
    struct budget lifetime = {0, INFINITY, 0, 200.1 * DAY};
    struct forecast forecast;
    ck_assert(forecast_make(&history, &month, now, &forecast));
    ck_assert_double_eq_tol(forecast.runs_out_at, MIDNIGHT + 25.7 * DAY, 1);
    ck_assert_double_eq_tol(forecast.used_at_end, 31 * DAY, 1);
    ck_assert(forecast_make(&history, &lifetime, now, &forecast));
    ck_assert_double_eq_tol(forecast.runs_out_at, now + 200.1 * DAY, 1);
}
END_TEST

START_TEST(a_runaway_is_believed_and_a_past_burst_is_not)
{
    double now = MIDNIGHT + 7 * DAY + HOUR;
    struct burn_history history = steady_for(7 * DAY, 1);
    struct budget budget = {now - HOUR, now + 23 * HOUR, 10 * HOUR, 40 * HOUR};
    struct forecast forecast;
    forecast_learn(&history, now, 10 * HOUR);
    ck_assert(forecast_make(&history, &budget, now, &forecast));
    ck_assert(forecast.runs_out_at > now && forecast.runs_out_at < now + 12 * HOUR);

    forecast_learn(&history, now + HOUR, HOUR);
    budget.used += HOUR;
    ck_assert(forecast_make(&history, &budget, now + HOUR, &forecast));
    ck_assert_double_eq(forecast.runs_out_at, 0);
}
END_TEST

START_TEST(a_clock_that_jumps_leaves_forecasts_sound)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    struct burn_history history = steady_for(HOUR, 1);
    for (int round = 0; round < 200; round++) {
        double jump = pow(10, g_rand_double_range(random, -3, 7.5));
        double now = history.seen_at + jump * g_rand_int_range(random, -1, 2);
        struct budget budget = {now - HOUR, now + DAY, 1e3, 1e6};
        struct forecast forecast;
        forecast_learn(&history, now, floor(pow(10, g_rand_double_range(random, -8, 16))));
        ck_assert(forecast_make(&history, &budget, now, &forecast));
        ck_assert(isfinite(forecast.used_at_end) && forecast.used_at_end >= budget.used);
        ck_assert((forecast.runs_out_at != 0) == (forecast.used_at_end > budget.limit));
        ck_assert(!forecast.runs_out_at ||
                  (forecast.runs_out_at >= now && forecast.runs_out_at <= budget.ends_at));
    }
}
END_TEST

START_TEST(forecasts_beat_a_straight_line)
{
    static const double most[] = {
        [PATTERN_STEADY] = 1, [PATTERN_DAILY] = 0.5, [PATTERN_BURSTY] = 1};
    struct comparison result = study_pattern(_i, 3, 500, 20);
    ck_assert_uint_gt(result.count, 500);
    ck_assert_double_le(result.forecast.end_share, most[_i] * result.line.end_share);
    ck_assert_double_le(result.forecast.run_out_minutes, most[_i] * result.line.run_out_minutes);
}
END_TEST

START_TEST(a_tenfold_surge_is_flagged_within_a_minute_and_a_daily_cycle_is_not)
{
    g_autoptr(GArray) steady = study_requests(PATTERN_STEADY, 0.5 * pow(10, _i), 900, 500);
    g_autoptr(GArray) daily = study_requests(PATTERN_DAILY, 1, DAY, 500 + _i);
    ck_assert_double_le(study_surge_delay(steady, 600 + 17 * _i), 60);
    ck_assert_uint_eq(study_false_alarms(daily), 0);
}
END_TEST

static unsigned send(struct baselines *baselines, unsigned key, int count, double weight, double at)
{
    struct key_name name = {.size = sizeof key};
    unsigned surges = 0;
    memcpy(name.bytes, &key, sizeof key);
    for (int i = 0; i < count; i++)
        surges +=
            baselines_count(baselines, TIER_USER, &name, weight, MIDNIGHT + at, &(struct surge){0});
    return surges;
}

START_TEST(a_baseline_outlasts_a_flood_of_keys_and_ignores_what_is_no_surge)
{
    enum { HOURLY_JOB, THINLY_SAMPLED, ABUSED, FLOOD };
    struct baselines *baselines = baselines_new(1);
    for (int minute = 0; minute < 600; minute++) {
        ck_assert(!send(baselines, HOURLY_JOB, minute % 60 ? 0 : 500, 1, 60 * minute));
        ck_assert(!send(baselines, THINLY_SAMPLED, 20, 1, 60 * minute));
        ck_assert(!send(baselines, ABUSED, 20, 1, 60 * minute));
    }
    ck_assert(!send(baselines, THINLY_SAMPLED, 2, 5000, 36000));
    for (unsigned key = FLOOD; key < 300000; key++)
        send(baselines, key, 1, 1, 36000);
    ck_assert_uint_eq(send(baselines, ABUSED, 200, 1, 36000), 1);
    baselines_free(baselines);
}
END_TEST

START_TEST(a_timeline_spreads_rises_over_its_steps_and_drops_the_oldest)
{
    struct timeline *timeline = timeline_new(2, 3, 10);
    timeline_add(timeline, (double[]){30, 0}, 15);
    ck_assert_uint_eq(timeline_length(timeline), 1);
    timeline_add(timeline, (double[]){0, 270}, 27);
    ck_assert_uint_eq(timeline_length(timeline), 3);
    ck_assert_double_eq(timeline_span_seconds(timeline), 32);
    ck_assert_double_eq(timeline_rate(timeline, 0, 0), 1);
    ck_assert_double_eq(timeline_rate(timeline, 1, 0), 5);
    ck_assert_double_eq(timeline_rate(timeline, 1, 2), 10);
    timeline_add(timeline, (double[]){2e9, 0}, 1e9);
    ck_assert_double_eq(timeline_rate(timeline, 0, 0), 2);
    timeline_free(timeline);
}
END_TEST

SUITE(forecast)
{
    tcase_add_loop_test(tests, a_steady_burn_runs_out_on_time_or_not_at_all, 0, 3);
    tcase_add_test(tests, a_short_history_does_not_reach_far);
    tcase_add_test(tests, a_key_that_begins_at_noon_has_the_right_forecast_or_none);
    tcase_add_test(tests, far_forecasts_are_as_exact_as_near_ones);
    tcase_add_test(tests, a_runaway_is_believed_and_a_past_burst_is_not);
    tcase_add_loop_test(tests, a_clock_that_jumps_leaves_forecasts_sound, 0, 3);
    tcase_add_loop_test(tests, forecasts_beat_a_straight_line, PATTERN_STEADY, PATTERN_STEP);
    tcase_add_loop_test(tests, a_tenfold_surge_is_flagged_within_a_minute_and_a_daily_cycle_is_not,
                        0, 3);
    tcase_add_test(tests, a_baseline_outlasts_a_flood_of_keys_and_ignores_what_is_no_surge);
    tcase_add_test(tests, a_timeline_spreads_rises_over_its_steps_and_drops_the_oldest);
}
