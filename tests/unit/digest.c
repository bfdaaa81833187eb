/* Which configs count as the same in a cluster. Here ' stands for ". */
#include "daemon/cluster/digest.h"

#include "tests/unit/policy_fixture.h"
#include "tests/unit/suite.h"

#define USER(list) "user = { limits = ( " list " ); };"
#define TOKENS(list) "token = { keys = ( " list " ); };"
#define MODEL(name, input) "{ name = '" name "'; input = '" input "'; output = '$1/1M'; }"
#define PRICES(list) "prices = { models = ( " list " ); };"
#define DOWN(from) "{ from = '" from "'; to = 'small'; at = '80%'; }"
#define CLUSTER(settings) "cluster = { redis = 'redis://127.0.0.1'; " settings " };"

struct pair {
    const char *first, *second;
};

static const struct pair alike[] = {
    {"", "# a comment\nstate_dir = '/srv/a'; socket = '/srv/s'; http = { listen = 'off'; };"},
    {"", "capacity = { user = 5000; }; alerts = ( { at = '80%'; } ); timezone = 'utc';"},
    {USER("{ rate = '1K/min'; }, { quota = '$5/day'; }"),
     USER("{ quota = '5 USD/day'; }, { rate = '1000/60s'; }")},
    {TOKENS("{ key = 'test'; }, { key = 'b'; }"),
     TOKENS("{ key = 'b'; }, { sha256 = "
            "'9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08'; }")},
    {"tiers = ( { name = 'org'; }, { name = 'app'; limits = (); } );",
     "tiers = ( { name = 'app'; limits = (); }, { name = 'org'; } );"},
    {PRICES(MODEL("a", "$1/1K") "," MODEL("b", "$2/1M")),
     PRICES(MODEL("b", "$2/1M") "," MODEL("a", "$1000/1M"))},
    {CLUSTER("host = 'a';"), CLUSTER("host = 'b';")},
};

static const struct pair unlike[] = {
    {USER("{ rate = '10/s'; }"), USER("{ rate = '11/s'; }")},
    {USER("{ rate = '10/s'; }"), USER("{ window = '10/s'; }")},
    {USER("{ rate = '10/s'; }"), USER("{ rate = '10/s'; scope = 'host'; }")},
    {USER("{ rate = '10/s'; }"), "ip = { limits = ( { rate = '10/s'; } ); };"},
    {USER("{ quota = '1/day'; }"), USER("{ quota = '1/day'; timezone = 'Asia/Tokyo'; }")},
    {USER("{ quota = '1/day'; }"), USER("{ quota = '1/day'; from = '2027-01-05 08:00'; }")},
    {"", "timezone = 'Asia/Tokyo';"},
    {"", "plans = ( { name = 'pro'; limits = (); } );"},
    {"", "tiers = ( { name = 'org'; } );"},
    {"ip = { allow = [ '10.0.0.0/8' ]; };", "ip = { deny = [ '10.0.0.0/8' ]; };"},
    {TOKENS("{ key = 'a'; user = 'x'; }, { key = 'b'; user = 'y'; }"),
     TOKENS("{ key = 'a'; user = 'y'; }, { key = 'b'; user = 'x'; }")},
    {PRICES(MODEL("a", "$1/1M")), PRICES(MODEL("a", "$2/1M"))},
    {"downgrade = ( " DOWN("a*") "," DOWN("ab*") " );",
     "downgrade = ( " DOWN("ab*") "," DOWN("a*") " );"},
    {CLUSTER(""), CLUSTER("overdraft = '5%';")},
};

static uint64_t digest_of(const char *text)
{
    fixture_load(text);
    return digest_of_config(fixture.config);
}

START_TEST(spelling_order_and_a_hosts_own_settings_do_not_count)
{
    ck_assert_uint_eq(digest_of(alike[_i].first), digest_of(alike[_i].second));
}

START_TEST(whatever_changes_a_decision_or_a_bill_counts)
{
    ck_assert_uint_ne(digest_of(unlike[_i].first), digest_of(unlike[_i].second));
}

SUITE(digest)
{
    tcase_add_checked_fixture(tests, fixture_set_up, fixture_tear_down);
    tcase_add_loop_test(tests, spelling_order_and_a_hosts_own_settings_do_not_count, 0,
                        G_N_ELEMENTS(alike));
    tcase_add_loop_test(tests, whatever_changes_a_decision_or_a_bill_counts, 0,
                        G_N_ELEMENTS(unlike));
}
