/* The admin's records: their stored form, their order and their expiry. */
#include "daemon/policy/overrides.h"
#include "tests/unit/suite.h"

#define DIGEST_OF_TEST "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"

static const struct key_secret secret = {{1}};
static struct overrides *overrides;

static void set_up(void)
{
    overrides = overrides_new();
}

static void tear_down(void)
{
    overrides_free(overrides);
}

static struct override *edit(enum tier tier, const char *text)
{
    struct key key;
    key_from_text(&key, &secret, tier, text, strlen(text));
    return overrides_edit_key(overrides, &key);
}

static void load(const char *identity, const char *json)
{
    ck_assert_msg(overrides_load(overrides, identity, json, NULL), "%s %s", identity, json);
}

static void assert_row(const struct override *record, const char *identity, const char *json)
{
    ck_assert_ptr_nonnull(record);
    g_autofree char *its_identity = override_identity(record);
    g_autofree char *its_json = override_to_json(record);
    ck_assert_str_eq(its_identity, identity);
    ck_assert_str_eq(its_json, json);
}

START_TEST(the_stored_form_is_fixed)
{
    static const char json[] =
        "{\"tag\":\"fedcba9876543210\",\"listed\":true,\"limits\":[{\"rate\":\"10/s\"}],"
        "\"label\":\"ci\",\"user\":\"a%00%FF\",\"pool\":\"\",\"priority\":\"low\",\"anchor\":1,"
        "\"blocked_until\":4294967295,\"block_reason\":\"a \\\"leak\\\"\",\"cooldown_until_ms\":3,"
        "\"grants\":[{\"shape\":4,\"ends_at\":5,\"tag\":\"0000000000000006\","
        "\"added\":72057594037927935,\"forgiven\":8}]}";
    g_autoptr(Override) record = edit(TIER_TOKEN, "test");
    json_auto_t *limits = json_pack("[{ss}]", "rate", "10/s");
    record->tag = UINT64_C(0xfedcba9876543210);
    record->listed = true;
    override_set_limits(record, limits);
    record->label = g_strdup("ci");
    record->user = g_bytes_new("a\0\xff", 3);
    record->pool = g_bytes_new("", 0);
    record->priority = OVERRIDE_PRIORITY_LOW;
    record->anchor = 1;
    override_block(record, FOREVER, "a \"leak\"");
    record->cooldown_until_ms = 3;
    ck_assert(override_add_grant(record, &(struct policy_grant){4, 5, 6, AMOUNT_MAX, 8}, NULL));
    assert_row(record, "token:" DIGEST_OF_TEST, json);

    load("token:" DIGEST_OF_TEST, json);
    g_autoptr(Override) loaded = edit(TIER_TOKEN, "test");
    loaded->tag = record->tag;
    assert_row(loaded, "token:" DIGEST_OF_TEST, json);
}
END_TEST

START_TEST(records_are_listed_in_order)
{
    static const struct {
        enum override_kind kind;
        const char *identity, *json;
    } rows[] = {
        {OVERRIDE_KEY, "global:", "{\"anchor\":1}"},
        {OVERRIDE_KEY, "ip:1.2.3.4", "{\"plan\":\"pro\"}"},
        {OVERRIDE_KEY, "ip:2001:db8::/64", "{\"limits\":[]}"},
        {OVERRIDE_KEY, "user:", "{\"listed\":true}"},
        {OVERRIDE_KEY, "user:42", "{\"anchor\":2}"},
        {OVERRIDE_KEY, "user:42%00", "{\"anchor\":3}"},
        {OVERRIDE_KEY, "channel:42", "{\"cooldown_until_ms\":4}"},
        {OVERRIDE_TIER, "default:global", "{\"limits\":[]}"},
        {OVERRIDE_TIER, "default:user", "{\"plan\":\"pro\"}"},
        {OVERRIDE_NETWORK, "network:::/0", "{\"blocked_until\":5}"},
        {OVERRIDE_NETWORK, "network:10.0.0.0/8", "{\"blocked_until\":6}"},
        {OVERRIDE_NETWORK, "network:10.0.0.0/16", "{\"blocked_until\":7}"},
        {OVERRIDE_MODE, "mode:", "{\"shadow_until\":8}"},
    };
    for (size_t at = G_N_ELEMENTS(rows); at-- > 0;)
        load(rows[at].identity, rows[at].json);
    size_t at = 0;
    for (enum override_kind kind = 0; kind < OVERRIDE_KIND_COUNT; kind++) {
        size_t first = at;
        for (const struct override *record = overrides_first(overrides, kind); record;
             record = overrides_next(overrides, record), at++) {
            ck_assert_int_eq(rows[at].kind, kind);
            assert_row(record, rows[at].identity, rows[at].json);
        }
        ck_assert_uint_eq(overrides_count(overrides, kind), at - first);
    }
    ck_assert_uint_eq(at, G_N_ELEMENTS(rows));
}
END_TEST

START_TEST(any_name_survives_storage)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    for (size_t size = 0; size < 300; size++) {
        char text[300];
        for (size_t at = 0; at < size; at++)
            text[at] = (char)g_rand_int(random);
        struct key key;
        key_from_text(&key, &secret, TIER_POOL, text, size);
        g_autoptr(Override) record = overrides_edit_key(overrides, &key);
        record->listed = true;
        g_autofree char *identity = override_identity(record);
        g_autofree char *json = override_to_json(record);
        ck_assert(g_str_is_ascii(identity));
        load(identity, json);
        const struct override *found = overrides_find_key(overrides, TIER_POOL, &key.name);
        ck_assert(found && found->tag == key.tag);
    }
}
END_TEST

START_TEST(damaged_rows_are_refused)
{
    static const char *const rows[][2] = {
        {"", "{}"},
        {"model:x", "{}"},
        {"global:x", "{}"},
        {"token:9f86", "{}"},
        {"token:" DIGEST_OF_TEST "00", "{}"},
        {"ip:1.2.3", "{}"},
        {"user:%zz", "{}"},
        {"default:users", "{}"},
        {"network:10.0.0.1/8", "{}"},
        {"user:1", "{"},
        {"user:1", "[]"},
        {"user:1", "{\"plan\":1}"},
        {"user:1", "{\"colour\":\"red\"}"},
        {"user:1", "{\"priority\":\"high\"}"},
        {"user:1", "{\"anchor\":4294967297}"},
        {"user:1", "{\"cooldown_until_ms\":-1}"},
        {"user:1", "{\"grants\":[{\"shape\":4,\"ends_at\":5,\"added\":-1}]}"},
    };
    for (size_t at = 0; at < G_N_ELEMENTS(rows); at++) {
        g_autoptr(GError) error = NULL;
        ck_assert_msg(!overrides_load(overrides, rows[at][0], rows[at][1], &error), "row %zu", at);
        ck_assert_ptr_nonnull(strstr(error->message, "damaged"));
    }
    ck_assert_uint_eq(overrides_count(overrides, OVERRIDE_KEY), 0);
}
END_TEST

START_TEST(unset_keeps_the_anchor_and_the_credit)
{
    load("user:42", "{\"listed\":true,\"plan\":\"pro\",\"anchor\":9,"
                    "\"grants\":[{\"shape\":4,\"ends_at\":4294967295,\"added\":1}]}");
    g_autoptr(Override) record = edit(TIER_USER, "42");
    record->tag = 0;
    override_unset(record);
    assert_row(record, "user:42",
               "{\"anchor\":9,\"grants\":[{\"shape\":4,\"ends_at\":4294967295,\"added\":1}]}");
    ck_assert_str_eq(overrides_first(overrides, OVERRIDE_KEY)->plan, "pro");
    override_clear(record);
    overrides_put(overrides, record);
    ck_assert_ptr_null(overrides_first(overrides, OVERRIDE_KEY));
}
END_TEST

START_TEST(grants_add_up_to_a_bound)
{
    g_autoptr(Override) record = overrides_edit_key(overrides, &(struct key){0});
    const struct policy_grant grants[] = {
        {4, 100, 0, 10, 0}, {4, 100, 0, 5, 7}, {4, 200, 0, 1, 0}, {4, 100, 1, 2, 0}};
    for (size_t at = 0; at < G_N_ELEMENTS(grants); at++)
        ck_assert(override_add_grant(record, &grants[at], NULL));
    struct policy_grant too_much = {4, 100, 0, AMOUNT_MAX - 14, 1};
    ck_assert(!override_add_grant(record, &too_much, NULL));
    assert_row(record, "global:",
               "{\"grants\":[{\"shape\":4,\"ends_at\":100,\"added\":15,\"forgiven\":7},"
               "{\"shape\":4,\"ends_at\":200,\"added\":1},"
               "{\"shape\":4,\"ends_at\":100,\"tag\":\"0000000000000001\",\"added\":2}]}");
}
END_TEST

static void assert_expires(uint64_t at_ms, const char *identity, const char *left)
{
    ck_assert_uint_eq(overrides_next_expiry_ms(overrides), at_ms);
    ck_assert_ptr_null(overrides_expire_one(overrides, at_ms - 1));
    g_autoptr(Override) record = overrides_expire_one(overrides, at_ms);
    assert_row(record, identity, left);
}

START_TEST(what_has_ended_is_dropped_on_time)
{
    load("mode:", "{\"shadow_until\":4}");
    load("network:10.0.0.0/8", "{\"blocked_until\":2,\"block_reason\":\"scan\"}");
    load("network:1.2.3.4", "{\"blocked_until\":4294967295}");
    load("channel:a", "{\"cooldown_until_ms\":1500}");
    load("user:42", "{\"grants\":[{\"shape\":4,\"ends_at\":3,\"added\":1},"
                    "{\"shape\":516,\"ends_at\":4294967295,\"added\":2}]}");
    assert_expires(1500, "channel:a", "{}");
    assert_expires(2000, "network:10.0.0.0/8", "{}");
    assert_expires(3000, "user:42",
                   "{\"grants\":[{\"shape\":516,\"ends_at\":4294967295,\"added\":2}]}");
    assert_expires(4000, "mode:", "{}");
    ck_assert_uint_eq(overrides_next_expiry_ms(overrides), UINT64_MAX);
    ck_assert_uint_eq(overrides_count(overrides, OVERRIDE_KEY), 1);
    ck_assert_uint_eq(overrides_count(overrides, OVERRIDE_NETWORK), 1);
}
END_TEST

START_TEST(a_plain_ipv6_address_means_its_counted_network)
{
    static const char *const forms[][2] = {{"2001:db8:0:1ff::1", "2001:db8:0:100::/56"},
                                           {"2001:db8::1/128", "2001:db8::1"},
                                           {"::ffff:1.2.3.4", "1.2.3.4"}};
    for (size_t at = 0; at < G_N_ELEMENTS(forms); at++) {
        struct network network;
        char text[ADDRESS_TEXT_MAX];
        ck_assert(override_parse_network(forms[at][0], strlen(forms[at][0]), 56, &network));
        network_format(network, text);
        ck_assert_str_eq(text, forms[at][1]);
    }
}
END_TEST

SUITE(overrides)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_stored_form_is_fixed);
    tcase_add_test(tests, records_are_listed_in_order);
    tcase_add_test(tests, any_name_survives_storage);
    tcase_add_test(tests, damaged_rows_are_refused);
    tcase_add_test(tests, unset_keeps_the_anchor_and_the_credit);
    tcase_add_test(tests, grants_add_up_to_a_bound);
    tcase_add_test(tests, what_has_ended_is_dropped_on_time);
    tcase_add_test(tests, a_plain_ipv6_address_means_its_counted_network);
}
