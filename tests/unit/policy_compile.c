/* What a compiled policy says, its shapes, and finding tokens. */
#include <stdlib.h>

#include "daemon/policy/tokens.h"
#include "proto/address_set.h"
#include "tests/unit/policy_fixture.h"
#include "tests/unit/suite.h"

#define DIGEST_OF_TEST "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"

static const char example[] =
    "timezone = 'Asia/Tokyo';\n"
    "plans = ({name = 'free'; limits = ({quota = '100/day'; name = 'daily';}, {concurrent = 2;},\n"
    "                                  {rate = '10/s'; burst = 30; model = 'gpt-*';});},\n"
    "         {name = 'pro'; limits = ({quota = '$50/month'; when_spent = 'overage';});});\n"
    "ip = {allow = ['10.0.0.0/8']; deny = ['192.0.2.9'];\n"
    "      keys = ({key = '2001:db8::1'; plan = 'pro';});};\n"
    "token = {unknown = 'deny';\n"
    "         keys = ({key = 'sk-canary'; name = 'ci'; user = '42'; pool = 'a'; plan = 'free';\n"
    "                  priority = 'low';}, {sha256 = '" DIGEST_OF_TEST "'; name = 'batch';});};\n"
    "user = {plan = 'free';};\n"
    "channel = {keys = ({key = 'b'; group = 'g'; models = ['o1', 'gpt-*']; weight = 3;},\n"
    "                   {key = 'alone';}, {key = 'a'; group = 'g';});};\n"
    "prices = {models = ({name = 'house'; input = '$1/1M'; output = '$2/1M';});};\n"
    "downgrade = ({from = 'gpt-4*'; to = 'house'; at = '90%';});\n";

static const void *at_ref(policy_ref ref)
{
    ck_assert(ref && ref % 8 == 0 && ref < fixture.policy->used);
    return policy_at(fixture.policy, ref);
}

static const void *find(const struct policy_index *index, const char *name)
{
    return at_ref(policy_find(fixture.policy, index, name, strlen(name)));
}

static bool text_is(struct policy_text text, const char *expected)
{
    return text.size == strlen(expected) && memcmp(at_ref(text.bytes), expected, text.size) == 0;
}

static const struct policy_profile *profile_at(policy_ref ref)
{
    ck_assert_uint_eq((uintptr_t)at_ref(ref) % 64, 0);
    return at_ref(ref);
}

static void compile_text(const char *text)
{
    fixture_load(text);
    fixture_compile();
}

START_TEST(an_empty_config_is_unlimited)
{
    fixture.config = config_load(NULL, NULL);
    fixture.policy = policy_compile(fixture.config, NULL, &fixture.secret, NULL);
    const struct policy *policy = fixture.policy;
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        ck_assert_uint_eq(profile_at(policy->tiers[tier].profile)->count, 0);
    ck_assert(!policy->allowed && !policy->denied && !policy->blocked && !policy->shadow_until);
    ck_assert_mem_eq(policy, &(struct policy){0}, offsetof(struct policy, size));
    ck_assert_uint_ge(policy->size - policy->used, 64 << 10);
    ck_assert_uint_le(policy->size - sizeof *policy * 3 / 2, 144 << 10);
}
END_TEST

START_TEST(plans_keep_their_limits_as_written)
{
    compile_text(example);
    const struct policy *policy = fixture.policy;
    const struct policy_plan *plan = find(&policy->plans, "free");
    const struct policy_profile *profile = profile_at(plan->profile);
    ck_assert_uint_eq(policy->tiers[TIER_USER].profile, plan->profile);
    ck_assert(text_is(profile->plan, "free") && profile->count == 3);
    ck_assert_uint_eq(profile->plan_id, 0x4a15c4d7);
    const struct policy_plan *by_id =
        at_ref(policy_find(policy, &policy->plans_by_id, (const char *)&profile->plan_id, 4));
    ck_assert_uint_eq(by_id->profile, plan->profile);

    const struct policy_limit *quota = &profile->limits[0], *rate = &profile->limits[2];
    ck_assert(quota->kind == KIND_QUOTA && quota->amount == 100 && !quota->model.bytes);
    ck_assert_str_eq(quota->name, "daily");
    ck_assert_uint_eq(quota->calendar, 0x429f43e0);
    ck_assert_uint_eq(calendar_span(at_ref(quota->zone), PERIOD_DAY, 0, 1798761600).starts_at,
                      1798761600 - 9 * 3600);
    ck_assert(rate->amount == 10 && rate->capacity == 30 && rate->length_ns == NS_PER_SECOND);
    ck_assert(text_is(rate->model, "gpt-*"));
    ck_assert_uint_eq(rate_ns_to_repay(&rate->rate, rate_ticks(&rate->rate, 1)), 100 * NS_PER_MS);

    const struct policy_profile *pro = profile_at(fixture_entry(TIER_IP, "2001:db8::2")->profile);
    ck_assert(pro->limits[0].spill == SPILL_OVERAGE && pro->limits[0].zone == quota->zone);
}
END_TEST

START_TEST(routing_and_networks_are_written)
{
    compile_text(example);
    const struct policy *policy = fixture.policy;
    const struct policy_group *group = find(&policy->groups, "g");
    const struct policy_channel *channels = at_ref(group->channels.first);
    ck_assert_uint_eq(group->channels.count, 2);
    ck_assert(text_is(channels[0].name, "b") && channels[0].weight == 3);
    ck_assert(text_is(((const struct policy_text *)at_ref(channels[0].models.first))[1], "gpt-*"));
    ck_assert(text_is(channels[1].name, "a") && channels[1].weight == 1);
    ck_assert(channels[0].models.count == 2 && channels[1].models.count == 0);

    const struct policy_downgrade *rule = at_ref(policy->downgrades.first);
    ck_assert(policy->downgrades.count == 1 && rule->at_per_million == 900000);
    ck_assert(text_is(rule->from, "gpt-4*") && text_is(rule->to, "house") && !rule->channel.bytes);
    struct token_counts counts = {.input = 1, .output = 10};
    ck_assert_uint_eq(price_cost(policy_price(policy, "house", 5), &counts), 21000);

    struct address office = {0, 0xffff0a010203}, scanner = {0, 0xffffc0000209};
    ck_assert(address_set_contains(at_ref(policy->allowed), office));
    ck_assert(address_set_contains(at_ref(policy->denied), scanner));
    ck_assert(!address_set_contains(at_ref(policy->denied), office));
}
END_TEST

START_TEST(the_admin_wins_field_by_field)
{
    compile_text(example);
    const struct policy_entry *entry = fixture_entry(TIER_TOKEN, "sk-canary");
    ck_assert(entry->source == SOURCE_FILE && entry->flags == (ENTRY_LISTED | ENTRY_LOW_PRIORITY));
    ck_assert(fixture.policy->tiers[TIER_TOKEN].deny_unknown);
    ck_assert(text_is(fixture_entry(TIER_TOKEN, "test")->label, "batch"));
    ck_assert_uint_eq(fixture_entry(TIER_TOKEN, "test")->profile, 0);

    override_free(fixture_put(TIER_TOKEN, "sk-canary",
                              "{'plan':'pro','user':'7','priority':'normal','anchor':5}"));
    ck_assert(overrides_load(fixture.overrides, "default:user", "{\"limits\":[]}", NULL));
    fixture_compile();
    entry = fixture_entry(TIER_TOKEN, "sk-canary");
    ck_assert(entry->source == SOURCE_ADMIN && text_is(profile_at(entry->profile)->plan, "pro"));
    ck_assert(entry->flags == ENTRY_LISTED && entry->anchor == 5 && text_is(entry->label, "ci"));
    ck_assert(text_is(entry->user.name, "7") && entry->user.tag == fixture_key(TIER_USER, "7").tag);
    ck_assert(text_is(entry->pool.name, "a") && entry->pool.tag == fixture_key(TIER_POOL, "a").tag);
    ck_assert_uint_eq(profile_at(fixture.policy->tiers[TIER_USER].profile)->count, 0);
    ck_assert_ptr_null(memmem(fixture.policy, fixture.policy->size, "sk-canary", 9));
}
END_TEST

START_TEST(only_set_lists_a_key)
{
    fixture_load(example);
    override_free(fixture_put(TIER_TOKEN, "set", "{'listed':true}"));
    override_free(fixture_put(TIER_TOKEN, "other",
                              "{'anchor':1,'blocked_until':2,'cooldown_until_ms':3,"
                              "'grants':[{'shape':4,'ends_at':5,'added':6}]}"));
    fixture_compile();
    ck_assert_uint_eq(fixture_entry(TIER_TOKEN, "set")->flags, ENTRY_LISTED);
    const struct policy_entry *entry = fixture_entry(TIER_TOKEN, "other");
    ck_assert(!entry->flags && entry->blocked_until == 2 && entry->cooldown_until_ms == 3);
    ck_assert_uint_eq(entry->grants.count, 1);
    ck_assert_uint_eq(((const struct policy_grant *)at_ref(entry->grants.first))->added, 6);
}
END_TEST

static void assert_compile_fails(const char *first_part, const char *second_part)
{
    g_autoptr(GError) error = NULL;
    ck_assert_ptr_null(policy_compile(fixture.config, fixture.overrides, &fixture.secret, &error));
    ck_assert_msg(strstr(error->message, first_part) && strstr(error->message, second_part), "%s",
                  error->message);
}

START_TEST(an_override_that_does_not_fit_is_named)
{
    static const char *const faults[][2] = {
        {"{'plan':'gold'}", "no plan \"gold\""},   {"{'plan':'pro','limits':[]}", "not both"},
        {"{'limits':[{'rate':'fast'}]}", "fast"},  {"{'limits':[{'rate':1}]}", "text"},
        {"{'limits':{}}", "a list of at most 16"}, {"{'pool':'a'}", "only a token"},
    };
    compile_text(example);
    for (size_t at = 0; at < G_N_ELEMENTS(faults); at++) {
        g_autoptr(Override) record = fixture_put(TIER_USER, "42", faults[at][0]);
        assert_compile_fails("user \"42\"", faults[at][1]);
        ck_assert(!policy_amend(fixture.policy, fixture.config, fixture.overrides, record));
        ck_assert_ptr_null(fixture_entry(TIER_USER, "42"));
    }
    ck_assert(overrides_load(fixture.overrides, "default:ip", "{\"plan\":\"pro\"}", NULL));
    fixture_load("");
    assert_compile_fails("the ip tier", "no plan \"pro\"");
}
END_TEST

START_TEST(plans_with_one_id_are_refused)
{
    fixture_load(
        "plans = ({name = 'plan-3284'; limits = ();}, {name = 'plan-30799'; limits = ();});");
    assert_compile_fails("plan-3284", "plan-30799");
}
END_TEST

START_TEST(equal_records_are_shared)
{
    enum { KEYS = 5000 };
    g_autoptr(GString) text = g_string_new("token = {keys = (");
    for (int at = 0; at < KEYS; at++)
        g_string_append_printf(text,
                               "%s{key = 'k%d'; pool = 'a-pool-with-a-rather-long-name'; limits = "
                               "({quota = '5/day'; model = 'gpt-*';});}\n",
                               at ? "," : "", at);
    compile_text(g_string_append(text, ");}; timezone = 'Europe/Paris';")->str);
    const struct policy_entry *first = fixture_entry(TIER_TOKEN, "k0");
    const struct policy_entry *last = fixture_entry(TIER_TOKEN, "k4999");
    ck_assert(first->profile == last->profile && first->pool.name.bytes == last->pool.name.bytes);
    ck_assert_uint_le(fixture.policy->used - sizeof *fixture.policy, 170 * KEYS);
    ck_assert_uint_ge(fixture.policy->size, fixture.policy->used * 3 / 2);
}
END_TEST

/* Shapes */

static uint32_t shape_in(const char *limits, unsigned which)
{
    g_autofree char *text = g_strdup_printf("global = {limits = (%s);};", limits);
    compile_text(text);
    return profile_at(fixture.policy->tiers[TIER_GLOBAL].profile)->limits[which].shape;
}

START_TEST(shapes_are_fixed)
{
    static const char limits[] =
        "{rate = '10/s';}, {window = '20K tokens/min';}, {concurrent = 5;}, {quota = '$5/month';},"
        "{quota = '$9/month';}, {quota = '1M tokens'; model = 'gpt-*'; each_model = true;}";
    static const uint32_t shapes[] = {0x86ad3c01, 0x2828840a, 0x134dec03,
                                      0x134dec94, 0x9f5dc094, 0x10177c0c};
    for (unsigned at = 0; at < G_N_ELEMENTS(shapes); at++)
        ck_assert_uint_eq(shape_in(limits, at), shapes[at]);
    ck_assert(shape_kind(shapes[1]) == KIND_WINDOW && shape_unit(shapes[1]) == UNIT_TOKENS);
    ck_assert(shape_period(shapes[1]) == PERIOD_LIFETIME &&
              shape_period(shapes[3]) == PERIOD_MONTH);
}
END_TEST

START_TEST(a_shape_outlives_changes_that_keep_usage)
{
    uint32_t shape = shape_in("{quota = '10/day';}", 0);
    ck_assert_uint_eq(shape_in("{quota = '99/day'; name = 'x'; shadow = true;}", 0), shape);
    ck_assert_uint_eq(shape_in("{rate = '1/s';}, {quota = '10/day';}", 1), shape);
    ck_assert_uint_eq(shape_in("{quota = '1/day'; shadow = true;}, {quota = '10/day';}", 1), shape);
    ck_assert_uint_eq(shape_in("{quota = '20/day';}, {quota = '10/day';}", 1), shape);
    ck_assert_uint_ne(shape_in("{quota = '20/day';}, {quota = '10/day';}", 0), shape);
    ck_assert_uint_ne(shape_in("{quota = '10/week';}", 0), shape);
    ck_assert_uint_ne(shape_in("{quota = '10 tokens/day';}", 0), shape);
    ck_assert_uint_ne(shape_in("{quota = '10/day'; model = 'o1';}", 0), shape);

    shape = shape_in("{rate = '10/min';}", 0);
    ck_assert_uint_eq(shape_in("{rate = '7/60s'; burst = 99;}", 0), shape);
    ck_assert_uint_ne(shape_in("{rate = '10/s';}", 0), shape);
    ck_assert_uint_ne(shape_in("{window = '10/min';}", 0), shape);
    ck_assert_uint_ne(shape_in("{rate = '10/min'; model = '*'; each_model = true;}", 0),
                      shape_in("{rate = '10/min'; model = '*';}", 0));
}
END_TEST

START_TEST(shapes_that_clash_are_parted_whatever_their_order)
{
    uint32_t shape = shape_in("{rate = '1/753ms';}", 0);
    ck_assert_uint_eq(shape_in("{rate = '1/1029ms';}", 0), shape);
    uint32_t moved = shape_in("{rate = '1/753ms';}, {rate = '1/1029ms';}", 1);
    ck_assert_uint_ne(moved, shape);
    ck_assert_uint_eq(shape_in("{rate = '1/1029ms';}, {rate = '1/753ms';}", 0), moved);
    ck_assert_uint_eq(shape_in("{rate = '1/1029ms';}, {rate = '1/753ms';}", 1), shape);
}
END_TEST

/* Finding tokens */

static enum token_match look_up(const char *text, struct key *key)
{
    g_autoptr(GError) error = NULL;
    enum token_match match = token_find(fixture.config, fixture.overrides, &fixture.secret, text,
                                        strlen(text), key, &error);
    ck_assert_int_eq(error != NULL, match == TOKEN_AMBIGUOUS);
    return match;
}

static void assert_finds(const char *text, const char *token, uint64_t tag)
{
    struct key key, expected = fixture_key(TIER_TOKEN, token);
    ck_assert_int_eq(look_up(text, &key), TOKEN_FOUND);
    ck_assert(key.tier == TIER_TOKEN && key.tag == tag && key.name.size == KEY_DIGEST_SIZE);
    ck_assert_mem_eq(key.name.bytes, expected.name.bytes, KEY_DIGEST_SIZE);
}

START_TEST(tokens_are_found_by_label_or_prefix)
{
    struct key key;
    fixture_load(example);
    uint64_t canary_tag = fixture_key(TIER_TOKEN, "sk-canary").tag;
    assert_finds("ci", "sk-canary", canary_tag);
    assert_finds("batch", "test", 0);
    assert_finds("9F86D08", "test", 0);
    assert_finds(DIGEST_OF_TEST, "test", 0);
    static const char *const unknown[] = {"", "9f86d", "9f86d09", "sk-canary",
                                          (DIGEST_OF_TEST "0")};
    for (size_t at = 0; at < G_N_ELEMENTS(unknown); at++)
        ck_assert_int_eq(look_up(unknown[at], &key), TOKEN_UNKNOWN);

    override_free(fixture_put(TIER_TOKEN, "test", "{'tag':'0000000000000007','anchor':1}"));
    override_free(fixture_put(TIER_TOKEN, "sk-canary", "{'label':'deploy'}"));
    assert_finds("batch", "test", 7);
    assert_finds("9f86d0", "test", 7);
    assert_finds("deploy", "sk-canary", canary_tag);
    ck_assert_int_eq(look_up("ci", &key), TOKEN_UNKNOWN);

    ck_assert(overrides_load(
        fixture.overrides, "token:9f86d08f00000000000000000000000000000000000000000000000000000000",
        "{\"label\":\"deploy\"}", NULL));
    ck_assert_int_eq(look_up("9f86d08", &key), TOKEN_AMBIGUOUS);
    ck_assert_int_eq(look_up("deploy", &key), TOKEN_AMBIGUOUS);
    ck_assert_int_eq(look_up("9f86d08f", &key), TOKEN_FOUND);
    assert_finds("9f86d081", "test", 7);
}
END_TEST

SUITE(policy_compile)
{
    tcase_add_checked_fixture(tests, fixture_set_up, fixture_tear_down);
    tcase_add_test(tests, an_empty_config_is_unlimited);
    tcase_add_test(tests, plans_keep_their_limits_as_written);
    tcase_add_test(tests, routing_and_networks_are_written);
    tcase_add_test(tests, the_admin_wins_field_by_field);
    tcase_add_test(tests, only_set_lists_a_key);
    tcase_add_test(tests, an_override_that_does_not_fit_is_named);
    tcase_add_test(tests, plans_with_one_id_are_refused);
    tcase_add_test(tests, equal_records_are_shared);
    tcase_add_test(tests, shapes_are_fixed);
    tcase_add_test(tests, a_shape_outlives_changes_that_keep_usage);
    tcase_add_test(tests, shapes_that_clash_are_parted_whatever_their_order);
    tcase_add_test(tests, tokens_are_found_by_label_or_prefix);
}
