/* Decisions as HTTP. */
#include <inttypes.h>
#include <stdio.h>

#include <glib.h>
#include <jansson.h>

#include "client/slotgate.h"
#include "proto/amount.h"
#include "tests/unit/suite.h"

static const slotgate_decision limited = {.reason = SLOTGATE_RATE,
                                          .tier = SLOTGATE_TIER_USER,
                                          .kind = SLOTGATE_KIND_RATE,
                                          .limit = 100,
                                          .reset = 1800000000.25,
                                          .retry_after = 1.2};

/* The headers as lines, valid until the next call. */
static const char *lines(const slotgate_decision *decision)
{
    static char text[4096];
    slotgate_headers headers;
    char *cursor = stpcpy(text, "");
    slotgate_http_headers(decision, &headers);
    for (const slotgate_header *header = headers.list; header < headers.list + headers.count;
         header++) {
        ck_assert_uint_eq(strlen(header->value.data), header->value.size);
        ck_assert_str_eq(slotgate_header_name(header->index), header->name.data);
        cursor += sprintf(cursor, "%s: %s\n", header->name.data, header->value.data);
    }
    return text;
}

static const char *body(const slotgate_decision *decision)
{
    static char text[SLOTGATE_BODY_MAX];
    size_t size = slotgate_http_body(decision, text);
    ck_assert_uint_eq(size, strlen(text));
    return text;
}

#define assert_holds(text, part) ck_assert_msg(strstr(text, part), "%s lacks %s", text, part)

START_TEST(a_rate_refusal)
{
    ck_assert_int_eq(slotgate_http_status(&limited), 429);
    ck_assert_str_eq(lines(&limited), "Content-Type: application/json\n"
                                      "Retry-After: 2\nretry-after-ms: 1200\n"
                                      "X-RateLimit-Limit: 100\nX-RateLimit-Remaining: 0\n"
                                      "X-RateLimit-Reset: 1800000001\n");
    ck_assert_str_eq(body(&limited),
                     "{\"error\":{\"message\":\"Rate limit reached for this user (limit: 100). Try "
                     "again in 2 s.\",\"type\":\"rate_limit_error\",\"code\":\"rate_limit_exceeded"
                     "\",\"param\":null,\"retry_after\":2}}");
}
END_TEST

START_TEST(an_admission_with_no_limit_says_nothing)
{
    slotgate_decision decision = {.allowed = true, .tier = SLOTGATE_TIER_NONE};
    ck_assert_int_eq(slotgate_http_status(&decision), 200);
    ck_assert_str_eq(lines(&decision), "");
    ck_assert_str_eq(body(&decision), "");
}
END_TEST

START_TEST(waits_round_up_and_are_never_zero)
{
    static const struct {
        double seconds;
        const char *expected;
    } waits[] = {{1e-12, "Retry-After: 1\nretry-after-ms: 1\n"},
                 {0.1, "Retry-After: 1\nretry-after-ms: 100\n"},
                 {3, "Retry-After: 3\nretry-after-ms: 3000\n"},
                 {3.000001, "Retry-After: 4\nretry-after-ms: 3001\n"}};
    slotgate_decision decision = limited;
    for (size_t i = 0; i < G_N_ELEMENTS(waits); i++) {
        decision.retry_after = waits[i].seconds;
        assert_holds(lines(&decision), waits[i].expected);
    }
    decision.retry_after = 0;
    ck_assert_ptr_null(strcasestr(lines(&decision), "retry-after"));
    assert_holds(body(&decision), "\"retry_after\":null");
}
END_TEST

static const slotgate_decision spent = {
    .reason = SLOTGATE_QUOTA,
    .tier = SLOTGATE_TIER_USER,
    .kind = SLOTGATE_KIND_QUOTA,
    .unit = SLOTGATE_UNIT_NANODOLLARS,
    .hopeless = true,
    .limit = 7770000000,
};

START_TEST(a_spent_quota_shows_dollars)
{
    slotgate_decision decision = spent;
    decision.quota.present = true;
    decision.quota.unit = SLOTGATE_UNIT_NANODOLLARS;
    decision.quota.limit = 7770000000;
    decision.quota.used = 7770000125;
    assert_holds(lines(&decision), "x-should-retry: false\n");
    assert_holds(lines(&decision), "X-Quota-Limit: 7.77\nX-Quota-Remaining: 0.00\n"
                                   "X-Quota-Used: 7.770000125\nX-Quota-Unit: usd\n");
    assert_holds(body(&decision), "\"type\":\"quota_exceeded\",\"code\":\"insufficient_quota\"");
}
END_TEST

START_TEST(the_operators_budgets_read_as_rate_limits)
{
    slotgate_decision decision = spent;
    decision.tier = _i & 1 ? SLOTGATE_TIER_GLOBAL : SLOTGATE_TIER_CHANNEL;
    decision.reason = _i & 2 ? SLOTGATE_QUOTA : SLOTGATE_TOO_LARGE;
    ck_assert_ptr_null(strstr(lines(&decision), "X-"));
    assert_holds(body(&decision), "\"Rate limit reached.\",\"type\":\"rate_limit_error\"");
    decision.allowed = true;
    ck_assert_str_eq(lines(&decision), "");
}
END_TEST

START_TEST(every_refusal_has_its_status_and_valid_json)
{
    static const int statuses[] = {0, 429, 429, 429, 429, 403, 429, 503, 503};
    slotgate_decision decision = spent;
    decision.reason = (uint8_t)_i;
    decision.tier = SLOTGATE_TIER_POOL;
    decision.limit = UINT64_MAX;
    decision.retry_after = 1e300;
    ck_assert_int_eq(slotgate_http_status(&decision), statuses[_i]);
    json_t *parsed = json_loads(body(&decision), 0, NULL);
    ck_assert_uint_eq(json_object_size(json_object_get(parsed, "error")), 5);
    json_decref(parsed);
}
END_TEST

START_TEST(model_names_stay_text)
{
    char longest[SLOTGATE_TEXT_MAX];
    memset(longest, '\n', sizeof longest);
    slotgate_decision decision = {.allowed = true,
                                  .downgraded = true,
                                  .original_model = {"a\r\nB: %\0\xff", 9},
                                  .model = slotgate_string("openai/gpt-4.1")};
    ck_assert_str_eq(lines(&decision),
                     "X-Model-Downgraded: true\nX-Original-Model: a%0D%0AB:%20%25%00%FF\n"
                     "X-Actual-Model: openai/gpt-4.1\nX-Downgrade-Reason: quota_limit\n");
    decision.model = decision.original_model = (slotgate_text){longest, sizeof longest};
    ck_assert_uint_lt(strlen(lines(&decision)), 1400);
}
END_TEST

START_TEST(numbers_agree_with_the_general_formatters)
{
    GRand *random = g_rand_new_with_seed(1);
    for (int i = 0; i < 3000; i++) {
        uint64_t bits = (uint64_t)g_rand_int(random) << 32 | g_rand_int(random);
        slotgate_decision decision = spent;
        decision.limit = bits >> i % 64;
        char expected[96], dollars[AMOUNT_TEXT_MAX];
        sprintf(expected, "Limit: %s\n", amount_format_dollars(decision.limit, dollars));
        assert_holds(lines(&decision), expected);
        decision.unit = SLOTGATE_UNIT_TOKENS;
        sprintf(expected, "Limit: %" PRIu64 "\n", decision.limit);
        assert_holds(lines(&decision), expected);
    }
    g_rand_free(random);
}
END_TEST

SUITE(render)
{
    tcase_add_test(tests, a_rate_refusal);
    tcase_add_test(tests, an_admission_with_no_limit_says_nothing);
    tcase_add_test(tests, waits_round_up_and_are_never_zero);
    tcase_add_test(tests, a_spent_quota_shows_dollars);
    tcase_add_loop_test(tests, the_operators_budgets_read_as_rate_limits, 0, 4);
    tcase_add_loop_test(tests, every_refusal_has_its_status_and_valid_json, SLOTGATE_RATE,
                        SLOTGATE_UNAVAILABLE + 1);
    tcase_add_test(tests, model_names_stay_text);
    tcase_add_test(tests, numbers_agree_with_the_general_formatters);
}
