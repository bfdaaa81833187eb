/* Providers' usage objects, read through a lookup over JSON. */
#include <glib.h>
#include <jansson.h>

#include "client/slotgate.h"
#include "tests/unit/suite.h"

static int look_up(void *object, int parent, int field, int64_t *count)
{
    json_t *holder = parent == SLOTGATE_NO_FIELD
                         ? object
                         : json_object_get(object, slotgate_usage_field(parent));
    json_t *value = json_object_get(holder, slotgate_usage_field(field));
    if (!value || json_is_null(value))
        return SLOTGATE_LOOKUP_ABSENT;
    *count = json_integer_value(value);
    return json_is_integer(value) ? SLOTGATE_LOOKUP_FOUND : SLOTGATE_LOOKUP_INVALID;
}

/* The JSON is written with single quotes. */
static int read_usage(const char *text, slotgate_usage *usage)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');
    json_t *object = json_loads(quoted, 0, NULL);
    ck_assert_ptr_nonnull(object);
    int result = slotgate_usage_read(look_up, object, usage);
    json_decref(object);
    return result;
}

static const struct {
    const char *json;
    uint64_t input, output, cache_read, cache_write, reasoning;
} known[] = {
    {"{'prompt_tokens':1000,'completion_tokens':50,'prompt_tokens_details':{'cached_tokens':800},"
     "'completion_tokens_details':{'reasoning_tokens':20}}",
     1000, 50, 800, 0, 20},
    {"{'promptTokens':1000,'completionTokens':50,'promptTokensDetails':{'cachedTokens':800}}", 1000,
     50, 800, 0, 0},
    {"{'prompt_tokens':7,'completion_tokens':null,'prompt_tokens_details':null}", 7, 0, 0, 0, 0},
    {"{'input_tokens':1000,'output_tokens':50,'input_tokens_details':{'cached_tokens':800},"
     "'output_tokens_details':{'reasoning_tokens':20}}",
     1000, 50, 800, 0, 20},
    {"{'input_tokens':170,'output_tokens':50,'cache_read_input_tokens':800,"
     "'cache_creation_input_tokens':30}",
     1000, 50, 800, 30, 0},
    {"{'inputTokens':200,'outputTokens':50,'cacheReadInputTokens':800}", 1000, 50, 800, 0, 0},
    {"{'inputTokens':170,'outputTokens':50,'cacheReadInputTokens':800,'cacheWriteInputTokens':30}",
     1000, 50, 800, 30, 0},
    {"{'promptTokenCount':990,'toolUsePromptTokenCount':10,'candidatesTokenCount':30,"
     "'cachedContentTokenCount':800,'thoughtsTokenCount':20}",
     1000, 50, 800, 0, 20},
    {"{'prompt_token_count':1000,'thoughts_token_count':20,'candidates_token_count':null}", 1000,
     20, 0, 0, 20},
    /* Gateways that translate Anthropic to Chat keep its field beside a total that includes it. */
    {"{'prompt_tokens':1000,'completion_tokens':50,'cache_read_input_tokens':800,"
     "'prompt_tokens_details':{'cached_tokens':800}}",
     1000, 50, 800, 0, 0},
};

START_TEST(known_shapes)
{
    slotgate_usage usage = {.has_cost = true};
    ck_assert_int_eq(read_usage(known[_i].json, &usage), 0);
    ck_assert_uint_eq(usage.input_tokens, known[_i].input);
    ck_assert_uint_eq(usage.output_tokens, known[_i].output);
    ck_assert_uint_eq(usage.cache_read_tokens, known[_i].cache_read);
    ck_assert_uint_eq(usage.cache_write_tokens, known[_i].cache_write);
    ck_assert_uint_eq(usage.reasoning_tokens, known[_i].reasoning);
    ck_assert(!usage.has_cost);
}
END_TEST

static const struct {
    const char *json, *message;
} faulty[] = {
    {"{}", "not a usage object"},
    {"{'total_tokens':5}", "not a usage object"},
    {"{'output_tokens':5}", "not a usage object"},
    {"{'usage':{'prompt_tokens':5}}", "not a usage object"},
    {"{'prompt_tokens':-1}", "prompt_tokens must"},
    {"{'prompt_tokens':1,'completion_tokens':1.5}", "completion_tokens must"},
    {"{'inputTokens':'5'}", "inputTokens must"},
    {"{'input_tokens':9223372036854775807}", "input_tokens must"},
    {"{'input_tokens':1,'input_tokens_details':{'cached_tokens':true}}",
     "input_tokens_details.cached_tokens must"},
};

START_TEST(faults_are_errors_and_change_nothing)
{
    slotgate_usage usage = {.input_tokens = 9};
    ck_assert_int_eq(read_usage(faulty[_i].json, &usage), SLOTGATE_ERROR_INVALID);
    ck_assert_ptr_nonnull(strstr(slotgate_last_error(), faulty[_i].message));
    ck_assert_uint_eq(usage.input_tokens, 9);
}
END_TEST

SUITE(provider_usage)
{
    tcase_add_loop_test(tests, known_shapes, 0, G_N_ELEMENTS(known));
    tcase_add_loop_test(tests, faults_are_errors_and_change_nothing, 0, G_N_ELEMENTS(faulty));
}
