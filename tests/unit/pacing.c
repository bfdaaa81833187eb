/* Rates and windows, in cases that need time moved. */
#include "tests/unit/rig.h"

#define ANN REQUEST(.user = TEXT("ann"))
#define ANN_WITH(...) REQUEST(.user = TEXT("ann"), __VA_ARGS__)

static const char *const kinds[] = {"rate", "window"};

static void configure(void (*apply)(const char *), const char *kind, const char *rest)
{
    g_autofree char *config = g_strdup_printf("user = { limits = ( { %s = %s; } ); };", kind, rest);
    apply(config);
}

static uint64_t retry_ns(void)
{
    return (uint64_t)(rig.decision.retry_after * 1e9 + 0.5);
}

START_TEST(a_burst_passes_exactly_when_fresh_and_after_fifty_days)
{
    configure(rig_start, kinds[_i], _i ? "'5/s'" : "'1/s'; burst = 5");
    ck_assert_uint_eq(rig_admitted(ANN, 20), 5);
    rig_advance(50 * DAY);
    ck_assert_uint_eq(rig_admitted(ANN, 20), 5);
}
END_TEST

START_TEST(polling_a_drained_limit_gets_its_whole_pace)
{
    configure(rig_start, kinds[_i], "'10/30s'");
    unsigned admitted = rig_admitted(ANN, 10) - 10;
    for (int poll = 0; poll < 3000; poll++) {
        rig_advance(100 * MS);
        admitted += rig_admitted(ANN, 10);
    }
    ck_assert_uint_eq(admitted, 100);
}
END_TEST

START_TEST(an_older_clock_reading_gains_nothing)
{
    configure(rig_start, kinds[_i], "'10/s'");
    ck_assert_uint_eq(rig_admitted(ANN, 5), 5);
    rig_advance(-100 * MS);
    unsigned earlier = rig_admitted(ANN, 10);
    rig_advance(100 * MS);
    ck_assert_uint_eq(earlier + rig_admitted(ANN, 10), 5);
    rig_advance(SECOND);
    ck_assert_uint_eq(rig_admitted(ANN, 20), 10);
}
END_TEST

START_TEST(steps_of_the_wall_clock_touch_only_quotas)
{
    rig_start("user = { limits = ( { rate = '2/hour'; } ); };"
              "ip = { limits = ( { window = '2/hour'; } ); };"
              "channel = { limits = ( { concurrent = 1; } ); };"
              "token = { limits = ( { quota = '2/day'; } ); };");
    const slotgate_request *by_ip = REQUEST(.ip = TEXT("192.0.2.1"));
    const slotgate_request *seated = REQUEST(.channel = TEXT("c"));
    const slotgate_request *by_token = REQUEST(.token = TEXT("t"));
    slotgate_lease lease;
    ck_assert_int_eq(rig_acquire(seated, &lease), SLOTGATE_OK);
    ck_assert_uint_eq(rig_admitted(ANN, 2) + rig_admitted(by_ip, 2) + rig_admitted(by_token, 1), 5);

    const int64_t steps[] = {1, -1, -1, 2};
    const unsigned quota_left[] = {2, 0, 0, 0};
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        rig.unix_ns += (uint64_t)steps[i] * DAY;
        rig_tend();
        ck_assert_uint_eq(rig_admitted(ANN, 1) + rig_admitted(by_ip, 1) + rig_admitted(seated, 1),
                          0);
        ck_assert_uint_eq(rig_admitted(by_token, 5), quota_left[i]);
    }
}
END_TEST

START_TEST(extreme_rates_hold_as_written)
{
    static const struct {
        const char *text;
        uint64_t amount, length_ns;
        bool tokens;
    } rates[] = {
        {"'1/year'", 1, 365 * DAY, false},
        {"'6000/s'", 6000, SECOND, false},
        {"'50M tokens/s'", 50000000, SECOND, true},
        {"'7777777 tokens/s'", 7777777, SECOND, true},
        {"'10B tokens/30d'", 10000000000, 30 * DAY, true},
    };
    configure(rig_start, "rate", rates[_i].text);
    slotgate_request all = {.user = TEXT("ann")}, one = all;
    one.input_tokens = 1;
    *(rates[_i].tokens ? &all.input_tokens : &all.requests) = rates[_i].amount;
    for (int round = 0; round < 10; round++) {
        slotgate_lease lease;
        ck_assert_int_eq(rig_acquire(&all, &lease), SLOTGATE_OK);
        ck_assert_int_eq(rig_acquire(&one, &lease), SLOTGATE_RATE);
        rig_advance(rates[_i].length_ns - 1);
        ck_assert_int_eq(rig_acquire(&all, &lease), SLOTGATE_RATE);
        rig_advance(1);
    }
}
END_TEST

START_TEST(the_retry_time_covers_every_limit)
{
    rig_start("global = { limits = ( { rate = '3/s'; burst = 1; } ); };"
              "ip = { limits = ( { window = '1/7s'; } ); };"
              "user = { limits = ( { rate = '1/5s'; } ); };");
    const slotgate_request *request = ANN_WITH(.ip = TEXT("192.0.2.1"));
    ck_assert_int_eq(rig_check(request), SLOTGATE_OK);
    ck_assert_int_eq(rig_check(request), SLOTGATE_RATE);
    ck_assert_int_eq(rig.decision.tier, SLOTGATE_TIER_GLOBAL);
    ck_assert_uint_eq(retry_ns(), 7 * SECOND);
    rig_advance(7 * SECOND - 1);
    ck_assert_int_eq(rig_check(request), SLOTGATE_RATE);
    rig_advance(1);
    ck_assert_int_eq(rig_check(request), SLOTGATE_OK);
}
END_TEST

START_TEST(a_refund_returns_only_what_has_not_refilled)
{
    configure(rig_start, kinds[_i], "'100 tokens/s'");
    slotgate_lease a, b, c;
    ck_assert_int_eq(rig_acquire(ANN_WITH(.input_tokens = 100), &a), SLOTGATE_OK);
    slotgate_cancel(rig.gate, &a);
    ck_assert_int_eq(rig_acquire(ANN_WITH(.input_tokens = 100), &a), SLOTGATE_OK);
    rig_advance(1020 * MS);
    ck_assert_int_eq(rig_acquire(ANN_WITH(.input_tokens = 100), &b), SLOTGATE_OK);
    slotgate_cancel(rig.gate, &a);
    ck_assert_int_eq(rig_acquire(ANN_WITH(.input_tokens = 1), &c), SLOTGATE_RATE);
}
END_TEST

START_TEST(an_earlier_refund_lets_a_later_charge_refill_sooner)
{
    configure(rig_start, "rate", "'100 tokens/100s'");
    slotgate_lease first, second, third;
    rig_acquire(ANN_WITH(.input_tokens = 90), &first);
    rig_acquire(ANN_WITH(.input_tokens = 10), &second);
    slotgate_cancel(rig.gate, &first);
    rig_advance(20 * SECOND);
    ck_assert_int_eq(rig_acquire(ANN_WITH(.input_tokens = 100), &third), SLOTGATE_OK);
    slotgate_cancel(rig.gate, &second);
    ck_assert_uint_eq(rig_limit(TIER_USER, "ann", 0).own.remaining, 0);
}
END_TEST

START_TEST(refunds_come_back_in_any_order)
{
    configure(rig_start, kinds[_i], "'1000 tokens/30d'");
    slotgate_lease first, second;
    rig_acquire(ANN_WITH(.input_tokens = 400), &first);
    rig_acquire(ANN_WITH(.input_tokens = 400), &second);
    rig_advance(SECOND);
    slotgate_settle(rig.gate, &second, TOKENS(150), 0);
    slotgate_cancel(rig.gate, &first);
    ck_assert_uint_eq(rig_limit(TIER_USER, "ann", 0).own.remaining, 850);
}
END_TEST

START_TEST(usage_above_the_hold_is_owed)
{
    configure(rig_start, kinds[_i], "'100 tokens/s'");
    slotgate_lease lease;
    rig_acquire(ANN_WITH(.input_tokens = 10), &lease);
    slotgate_settle(rig.gate, &lease, TOKENS(500), 0);
    ck_assert_int_eq(rig_check(ANN), SLOTGATE_RATE);
    ck_assert_double_eq_tol(rig.decision.retry_after, _i ? 1.01 : 4.01, 0.011);
}
END_TEST

START_TEST(usage_carries_over_a_change_of_amount)
{
    configure(rig_start, kinds[_i], "'10/hour'");
    for (int i = 0; i < 10; i++, rig_advance(MS))
        ck_assert_int_eq(rig_check(ANN), SLOTGATE_OK);
    configure(rig_reload, kinds[_i], "'5/hour'");
    ck_assert_int_eq(rig_check(ANN), SLOTGATE_RATE);
    configure(rig_reload, kinds[_i], "'2000/hour'");
    ck_assert_uint_eq(rig_admitted(ANN, 3000), 1990);
}
END_TEST

START_TEST(a_raised_rate_refills_from_the_moment_of_the_change)
{
    configure(rig_start, "rate", "'5/hour'");
    ck_assert_uint_eq(rig_admitted(ANN, 9), 5);
    rig_advance(SECOND);
    configure(rig_reload, "rate", "'3600/hour'; burst = 5");
    rig_advance(3 * SECOND);
    ck_assert_uint_eq(rig_admitted(ANN, 9), 3);
}
END_TEST

START_TEST(a_hold_is_refunded_after_its_rate_has_changed)
{
    configure(rig_start, kinds[_i], "'100 tokens/hour'");
    slotgate_lease lease;
    rig_acquire(ANN_WITH(.input_tokens = 80), &lease);
    configure(rig_reload, kinds[_i], "'300 tokens/hour'");
    ck_assert_int_eq(rig_check(ANN), SLOTGATE_OK);
    slotgate_settle(rig.gate, &lease, TOKENS(30), 0);
    ck_assert_uint_eq(rig_limit(TIER_USER, "ann", 0).own.remaining, 270);
}
END_TEST

START_TEST(a_lowered_rate_keeps_its_key_from_the_sweep)
{
    configure(rig_start, "rate", "'6000/hour'; burst = 100");
    ck_assert_uint_eq(rig_admitted(ANN, 200), 100);
    configure(rig_reload, "rate", "'100/hour'");
    rig_advance(61 * SECOND);
    rig_sweep(TIER_USER);
    ck_assert_uint_eq(rig_admitted(ANN, 200), 1);
}
END_TEST

START_TEST(a_raised_rate_refills_through_later_changes)
{
    configure(rig_start, "rate", "'100/day'");
    ck_assert_uint_eq(rig_admitted(ANN, 200), 100);
    configure(rig_reload, "rate", "'6000/hour'; burst = 100");
    rig_advance(60 * SECOND);
    configure(rig_reload, "rate", "'6000/hour'; burst = 100");
    ck_assert_uint_eq(rig_admitted(ANN, 200), 100);
}
END_TEST

/* Many keys outgrow their rings at once, with the keeper at work or not. */
START_TEST(busy_windows_refuse_no_one_within_the_limit)
{
    configure(rig_start, "window", "'300/min'");
    uint64_t bytes_before = rig_statistics().bytes;
    unsigned refused = 0;
    for (int round = 0; round < 500; round++) {
        for (int user = 0; user < 600; user++)
            refused += rig_check(REQUEST(.user = {(char *)&user, sizeof user})) != SLOTGATE_OK;
        if (_i)
            rig_tend();
        else
            rig_advance(SECOND / 3);
    }
    ck_assert_uint_eq(refused, 0);
    ck_assert_uint_lt(rig_statistics().bytes - bytes_before, 600 * 16384);
}
END_TEST

SUITE(pacing)
{
    rig_add_to(tests);
    tcase_add_loop_test(tests, a_burst_passes_exactly_when_fresh_and_after_fifty_days, 0, 2);
    tcase_add_loop_test(tests, polling_a_drained_limit_gets_its_whole_pace, 0, 2);
    tcase_add_loop_test(tests, an_older_clock_reading_gains_nothing, 0, 2);
    tcase_add_test(tests, steps_of_the_wall_clock_touch_only_quotas);
    tcase_add_loop_test(tests, extreme_rates_hold_as_written, 0, 5);
    tcase_add_test(tests, the_retry_time_covers_every_limit);
    tcase_add_loop_test(tests, a_refund_returns_only_what_has_not_refilled, 0, 2);
    tcase_add_test(tests, an_earlier_refund_lets_a_later_charge_refill_sooner);
    tcase_add_loop_test(tests, refunds_come_back_in_any_order, 0, 2);
    tcase_add_loop_test(tests, usage_above_the_hold_is_owed, 0, 2);
    tcase_add_loop_test(tests, usage_carries_over_a_change_of_amount, 0, 2);
    tcase_add_test(tests, a_raised_rate_refills_from_the_moment_of_the_change);
    tcase_add_loop_test(tests, a_hold_is_refunded_after_its_rate_has_changed, 0, 2);
    tcase_add_test(tests, a_lowered_rate_keeps_its_key_from_the_sweep);
    tcase_add_test(tests, a_raised_rate_refills_through_later_changes);
    tcase_add_loop_test(tests, busy_windows_refuse_no_one_within_the_limit, 0, 2);
}
