/* Prometheus text, and the sketch of hot keys. */
#include <math.h>

#include "metrics/exposition.h"
#include "metrics/hot_keys.h"
#include "tests/unit/suite.h"

static char *finish(struct exposition *page)
{
    GString *text = g_string_new(NULL);
    exposition_finish(page, text);
    return g_string_free(text, FALSE);
}

static void add_key(struct exposition *page, const char *bytes, size_t size, double value)
{
    struct label labels[] = {label_of("user"), {bytes, size}};
    exposition_add(page, METRIC_HOT_REQUESTS, labels, value);
}

START_TEST(samples_are_grouped_under_their_heading_and_summed)
{
    struct exposition page = {0};
    exposition_add(&page, METRIC_DECISIONS, (struct label[]){label_of("a")}, 123456789012345);
    exposition_add(&page, METRIC_WORKERS, NULL, 0.25);
    exposition_add(&page, METRIC_DECISIONS, (struct label[]){label_of("b")}, 2);
    exposition_add(&page, METRIC_DECISIONS, (struct label[]){label_of("b")}, 3);
    g_autofree char *text = finish(&page);
    ck_assert_ptr_nonnull(strstr(text, "# TYPE slotgate_decisions_total counter\n"
                                       "slotgate_decisions_total{outcome=\"a\"} 123456789012345\n"
                                       "slotgate_decisions_total{outcome=\"b\"} 5\n#"));
    ck_assert_ptr_nonnull(strstr(text, "# TYPE slotgate_workers gauge\nslotgate_workers 0.25\n"));
}
END_TEST

START_TEST(awkward_bytes_are_escaped)
{
    static const char key[] = "\"\\\n\r\0%é\xff\xc3";
    struct exposition page = {0};
    add_key(&page, key, sizeof key - 1, 1);
    g_autofree char *text = finish(&page);
    ck_assert_ptr_nonnull(strstr(text, "key=\"\\\"\\\\\\n%0D%00%25é%FF%C3\"} 1\n"));
}
END_TEST

/* Equal labels would be summed, and so show a value other than 1. */
START_TEST(different_keys_stay_different_and_valid)
{
    static const char alphabet[] = "%F0n\\\n\"\xff\xc3\xa9\xf0";
    enum { LETTERS = sizeof alphabet, KEYS = LETTERS * LETTERS * LETTERS };
    struct exposition page = {0};
    for (int i = 0; i < KEYS; i++) {
        char key[] = {alphabet[i % LETTERS], alphabet[i / LETTERS % LETTERS],
                      alphabet[i / LETTERS / LETTERS]};
        add_key(&page, key, sizeof key, 1);
        if (i < LETTERS)
            add_key(&page, key, 1, 1);
    }
    g_autofree char *text = finish(&page);
    g_auto(GStrv) parts = g_strsplit(text, "\"} 1\n", -1);
    ck_assert(g_utf8_validate(text, -1, NULL));
    ck_assert_uint_eq(g_strv_length(parts), KEYS + LETTERS + 1);
}
END_TEST

static void count(struct hot_keys *keys, const char *prefix, unsigned number, double weight)
{
    struct key_name name;
    name.size = (uint16_t)g_snprintf(name.bytes, sizeof name.bytes, "%s%u", prefix, number);
    hot_keys_count(keys, &name, weight, false);
}

/* The hot keys arrive once the flood has filled the sketch. Each is 0.5% to 5% of the rest. */
START_TEST(hot_keys_are_found_among_a_million)
{
    enum { HOT = 10, FLOOD = 1000000, ROUNDS = 5000, SPACING = 180 };
    struct hot_keys *keys = hot_keys_new(_i);
    for (unsigned i = 0; i < FLOOD; i++) {
        count(keys, "flood", i, 1);
        bool round = i >= FLOOD - ROUNDS * SPACING && i % SPACING == 0;
        for (unsigned rank = 0; round && rank < HOT; rank++)
            count(keys, "hot", rank, HOT - rank);
    }
    enum { SECONDS = 5 }; /* the least that a rate is taken over */
    struct hot_key top[HOT + 1];
    ck_assert_uint_eq(hot_keys_top(keys, top, HOT + 1), HOT + 1);
    for (unsigned rank = 0; rank < HOT; rank++) {
        double counted = top[rank].per_second * SECONDS;
        ck_assert_str_eq(top[rank].name.bytes, ((char[]){'h', 'o', 't', '0' + rank, 0}));
        ck_assert_double_le(counted, ROUNDS * (HOT - rank) + 0.01);
        ck_assert_double_ge(counted, ROUNDS * (HOT - rank) - FLOOD / 1000.0);
    }
    ck_assert_double_eq_tol(top[HOT].per_second * SECONDS, 1, 0.01);
    hot_keys_free(keys);
}
END_TEST

START_TEST(a_steady_key_shows_its_rate_and_then_fades)
{
    struct hot_keys *keys = hot_keys_new(1);
    struct hot_key top[2];
    for (int second = 0; second < 600; second++) {
        count(keys, "steady", 0, 40);
        hot_keys_age(keys, 1);
        ck_assert_uint_eq(hot_keys_top(keys, top, 2), 1);
        if (second >= 5)
            ck_assert_double_eq_tol(top[0].per_second, 40, 0.5);
    }
    hot_keys_age(keys, HOT_KEYS_MEMORY_SECONDS);
    hot_keys_top(keys, top, 2);
    ck_assert_double_eq_tol(top[0].per_second, 40 / M_E, 0.5);
    hot_keys_age(keys, 900);
    ck_assert_uint_eq(hot_keys_top(keys, top, 2), 0);
    hot_keys_free(keys);
}
END_TEST

SUITE(metrics)
{
    tcase_add_test(tests, samples_are_grouped_under_their_heading_and_summed);
    tcase_add_test(tests, awkward_bytes_are_escaped);
    tcase_add_test(tests, different_keys_stay_different_and_valid);
    tcase_add_loop_test(tests, hot_keys_are_found_among_a_million, 0, 3);
    tcase_add_test(tests, a_steady_key_shows_its_rate_and_then_fades);
}
