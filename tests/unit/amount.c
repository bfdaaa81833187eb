/* Amounts, lengths and dates: how they are spelt, what is refused, and that they round-trip. */
#include "proto/amount.h"

#include <string.h>

#include "daemon/config/datetime.h"
#include "daemon/config/zone.h"
#include "tests/unit/suite.h"

#define DAY_NS (86400 * NS_PER_SECOND)

static const struct {
    const char *text;
    uint64_t value;
    enum unit unit;
} amounts[] = {
    {"60", 60, UNIT_REQUESTS},
    {" 1.5m ", 1500000, UNIT_REQUESTS},
    {"1,000,000 Requests", 1000000, UNIT_REQUESTS},
    {"1e6", 1000000, UNIT_REQUESTS},
    {"20K tokens", 20000, UNIT_TOKENS},
    {"10B TOKENS", 10000000000, UNIT_TOKENS},
    {"1token", 1, UNIT_TOKENS},
    {"$5.50", 5500000000, UNIT_MONEY},
    {"5.50 usd", 5500000000, UNIT_MONEY},
    {"USD 1,200.125", 1200125000000, UNIT_MONEY},
    {"$.000000001", 1, UNIT_MONEY},
    {"$72M", 72000000000000000, UNIT_MONEY},
    {"72057594037927935", AMOUNT_MAX, UNIT_REQUESTS},
};

START_TEST(amounts_are_read_exactly)
{
    struct amount amount;
    ck_assert_pstr_eq(amount_parse(amounts[_i].text, &amount), NULL);
    ck_assert_uint_eq(amount.value, amounts[_i].value);
    ck_assert_int_eq(amount.unit, amounts[_i].unit);
}

static const char *const bad_amounts[][2] = {
    {"", "not an amount"},
    {"-1", "negative"},
    {"1.5", "whole"},
    {"1,5", "comma"},
    {"$0,500", "comma"},
    {"1.000", "thousands"},
    {"1 000", "unit"},
    {"5 tokns", "unit"},
    {"$5 tokens", "unit"},
    {"5 EUR", "unit"},
    {"0x10", "unit"},
    {"5/min", "no period"},
    {"$0.0000000001", "nano-dollar"},
    {"$73M", "too large"},
    {"72057594037927936", "too large"},
    {"18446744073709551617", "too large"},
    {"1e40", "too large"},
    {"340282366920938463463374607431768211457", "digits"},
};

START_TEST(bad_amounts_name_their_fault)
{
    struct amount amount;
    const char *problem = amount_parse(bad_amounts[_i][0], &amount);
    ck_assert_msg(problem && strstr(problem, bad_amounts[_i][1]), "%s: %s", bad_amounts[_i][0],
                  problem ? problem : "accepted");
}

static uint64_t length_of(const char *text)
{
    uint64_t length_ns;
    return amount_parse_duration(text, &length_ns) ? UINT64_MAX : length_ns;
}

START_TEST(lengths_take_the_usual_spellings)
{
    ck_assert_uint_eq(length_of("10ms"), 10 * NS_PER_MS);
    ck_assert_uint_eq(length_of("15m"), 900 * NS_PER_SECOND);
    ck_assert_uint_eq(length_of("1h30m"), length_of("1.5 HOURS"));
    ck_assert_uint_eq(length_of("1h30m"), 5400 * NS_PER_SECOND);
    ck_assert_uint_eq(length_of("Month"), 30 * DAY_NS);
    ck_assert_uint_eq(length_of("year"), 365 * DAY_NS);
    static const char *const bad[] = {"", "15", "1M", "fortnight", "1h m", "300y", "0.5ns", "-1s"};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        ck_assert_msg(length_of(bad[i]) == UINT64_MAX, "%s", bad[i]);
}

START_TEST(shares_and_prices_are_exact)
{
    uint32_t share;
    ck_assert(!amount_parse_percent("12.5 %", &share) && share == 125000);
    ck_assert(amount_parse_percent("0.9", &share) && amount_parse_percent("101%", &share));
    ck_assert(!amount_parse_multiplier("1.25x", &share) && share == 1250);
    static const char *const same[] = {"$0.10/1M",          "0.1 USD per million tokens",
                                       "$0.0001/1K tokens", "$0.1/MTok",
                                       "$1e-7/token",       "$0.10/1,000,000"};
    static const char *const bad[] = {"$0.10", "0.10/1M", "$1/3M", "$1/", "$1/0", "$19/token"};
    uint64_t price;
    for (size_t i = 0; i < G_N_ELEMENTS(same); i++) {
        ck_assert_msg(!amount_parse_price(same[i], &price) && price == 100000000000, "%s", same[i]);
        ck_assert_msg(amount_parse_price(bad[i], &price), "%s", bad[i]);
    }
}

static uint64_t random_up_to(GRand *random, uint64_t most)
{
    uint64_t value = ((uint64_t)g_rand_int(random) << 32 | g_rand_int(random)) & most;
    value >>= g_rand_int_range(random, 0, 56);
    for (int zeros = g_rand_int_range(random, 0, 12); zeros && value <= most / 60; zeros--)
        value *= zeros % 4 ? 10 : 60;
    return value;
}

START_TEST(what_is_written_reads_back)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int i = 0; i < 50000; i++) {
        uint64_t value = random_up_to(random, AMOUNT_MAX), read_ns;
        uint64_t length_ns = random_up_to(random, INT64_MAX);
        enum unit unit = i % UNIT_COUNT;
        enum period period = i % PERIOD_COUNT, read_period;
        char text[AMOUNT_TEXT_MAX];
        struct amount read;
        length_ns += !length_ns;
        if (amount_parse_rate(amount_format_rate(value, unit, length_ns, text), &read, &read_ns) ||
            read.value != value || read.unit != unit || read_ns != length_ns ||
            amount_parse_quota(amount_format_quota(value, unit, period, text), &read,
                               &read_period) ||
            read.value != value || read.unit != unit || read_period != period)
            ck_abort_msg("%s", text);
    }
}

/* In Tokyo, each is 2027-01-31 12:05:00 UTC. */
static const char *const dates[] = {
    "2027-01-31 21:05",
    "2027-01-31t12:05:00z",
    "2027-01-31T07:05:00-05:00",
    "2027-01-31 17:35:00.000 +0530",
    " 2027/1/31 9:05 PM ",
    "1/31/2027 21:05:00",
    "31/01/2027 21:05",
    "31.01.2027 21:05",
    "31-JAN-2027 21:05",
    "January 31st, 2027, 9:05pm",
    "Sun, 31 Jan 2027 12:05:00 GMT",
    "20270131T120500Z",
    "1801397100",
};

START_TEST(dates_take_the_usual_spellings)
{
    const struct zone *tokyo = zone_find("asia/tokyo", NULL)->table;
    struct datetime read;
    ck_assert_msg(datetime_parse(dates[_i], strlen(dates[_i]), tokyo, &read, NULL), "%s",
                  dates[_i]);
    ck_assert_uint_eq(read.unix_ns, 1801397100 * NS_PER_SECOND);
    ck_assert(!read.date_only);
}

static const char *const bad_dates[][2] = {
    {"01/02/2027", "ambiguous"},       {"1/2/27", "four digits"},
    {"2027-02-29", "not a day"},       {"2027-13-01", "not a day"},
    {"2027-01-31 25:00", "time"},      {"2027-01-31 13:00 PM", "time"},
    {"2027-01-31 8:00 EST", "ending"}, {"1801397100000", "in seconds"},
    {"1969-12-31", "range"},           {"", "not a date"},
};

START_TEST(bad_dates_name_their_fault)
{
    g_autoptr(GError) error = NULL;
    struct datetime read;
    const char *text = bad_dates[_i][0];
    ck_assert(!datetime_parse(text, strlen(text), zone_utc()->table, &read, &error));
    ck_assert_msg(strstr(error->message, bad_dates[_i][1]), "%s", error->message);
}

START_TEST(dates_keep_fractions_and_know_a_bare_day)
{
    struct datetime read;
    ck_assert(
        datetime_parse("2023-11-16 18:17:03.9799600,4808", 27, zone_utc()->table, &read, NULL));
    ck_assert_uint_eq(read.unix_ns, 1700158623979960000);
    ck_assert(datetime_parse("0.25", 4, zone_utc()->table, &read, NULL));
    ck_assert_uint_eq(read.unix_ns, 250 * NS_PER_MS);
    ck_assert(datetime_parse("20270131", 8, zone_utc()->table, &read, NULL) && read.date_only);
    ck_assert_uint_eq(read.unix_ns, 1801353600 * NS_PER_SECOND);
}

START_TEST(every_day_is_written_as_glib_does_and_reads_back)
{
    const struct zone *zone = zone_find("America/St_Johns", NULL)->table;
    for (int64_t at = 40000; at < FOREVER; at += 86399) {
        g_autoptr(GDateTime) moment = g_date_time_new_from_unix_utc(at);
        g_autofree char *expected = g_date_time_format_iso8601(moment);
        char text[DATETIME_TEXT_MAX];
        struct datetime read;
        if (strcmp(datetime_format(at, zone_utc()->table, text), expected) != 0 ||
            !datetime_parse(text, strlen(datetime_format(at, zone, text)), zone, &read, NULL) ||
            read.unix_ns != (uint64_t)at * NS_PER_SECOND)
            ck_abort_msg("%s is not %s", text, expected);
    }
}

SUITE(amount)
{
    tcase_add_loop_test(tests, amounts_are_read_exactly, 0, G_N_ELEMENTS(amounts));
    tcase_add_loop_test(tests, bad_amounts_name_their_fault, 0, G_N_ELEMENTS(bad_amounts));
    tcase_add_test(tests, lengths_take_the_usual_spellings);
    tcase_add_test(tests, shares_and_prices_are_exact);
    tcase_add_test(tests, what_is_written_reads_back);
    tcase_add_loop_test(tests, dates_take_the_usual_spellings, 0, G_N_ELEMENTS(dates));
    tcase_add_loop_test(tests, bad_dates_name_their_fault, 0, G_N_ELEMENTS(bad_dates));
    tcase_add_test(tests, dates_keep_fractions_and_know_a_bare_day);
    tcase_add_test(tests, every_day_is_written_as_glib_does_and_reads_back);
}
