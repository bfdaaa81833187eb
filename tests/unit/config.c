/* Config files, good and bad. Here ' stands for ", to keep the samples readable. */
#include "daemon/config/config.h"

#include <glib/gstdio.h>
#include <string.h>
#include <time.h>

#include "tests/unit/suite.h"

#define LIMITS(list) "user = { limits = ( " list " ); };"
#define TOKENS(list) "token = { keys = ( " list " ); };"
#define SHA256_OF_TEST "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"

static char *folder;

static void make_folder(void)
{
    folder = g_dir_make_tmp("slotgate-config-XXXXXX", NULL);
    ck_assert_int_eq(g_chdir(folder), 0);
}

static void remove_folder(void)
{
    (void)g_remove("main.conf");
    (void)g_remove("part.conf");
    (void)g_rmdir(folder);
    g_free(folder);
}

static void save(const char *name, const char *sample)
{
    g_autofree char *text = g_strdelimit(g_strdup(sample), "'", '"');
    (void)g_remove(name); /* GLib would not shorten it */
    if (!g_file_set_contents_full(name, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL))
        ck_abort_msg("cannot write %s", name);
}

static struct config *load(const char *sample)
{
    g_autoptr(GError) error = NULL;
    save("main.conf", sample);
    struct config *config = config_load("main.conf", &error);
    ck_assert_msg(config, "%s", error ? error->message : "");
    return config;
}

static void expect_fault(const char *sample, const char *place, const char *words)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *expected = g_strdelimit(g_strdup(words), "'", '"');
    save("main.conf", sample);
    ck_assert_msg(!config_load("main.conf", &error), "accepted: %.200s", sample);
    ck_assert_msg(strstr(error->message, place) && strstr(error->message, expected) &&
                      !strstr(error->message, "canary"),
                  "wanted %s and %s in: %s", place, expected, error->message);
}

START_TEST(no_file_and_an_empty_file_give_the_defaults)
{
    struct config *config = _i ? load("") : config_load(NULL, NULL);
    config_unref(config_ref(config));
    ck_assert_str_eq(config->socket, "/run/slotgate/slotgate.sock");
    ck_assert(config->http.enabled);
    ck_assert_uint_eq(ntohl(config->http.address.ipv4.sin_addr.s_addr), INADDR_LOOPBACK);
    ck_assert_uint_eq(ntohs(config->http.address.ipv4.sin_port), 9477);
    ck_assert_uint_eq(config->capacity[TIER_IP], 100000);
    ck_assert_str_eq(config->zone->name, "UTC");
    ck_assert_ptr_null(config_find_plan(config, "free"));
    config_unref(config);
}

START_TEST(settings_may_come_in_any_order)
{
    struct config *config = load(
        "token = { unknown = 'deny'; keys = ( { key = 'test'; name = 'ci'; user = 042; pool = 'a';"
        "  priority = 'low'; plan = 'pro'; anchor = '2027-01-31'; } ); };"
        "ip = { keys = ( { key = '2001:db8:0:1::5'; limits = (); } ); ipv6_prefix = 48;"
        "  deny = [ '192.0.2.9' ]; };"
        "channel = { keys = ( { key = 'c'; models = [ 'gpt-*' ]; group = 'g'; weight = 3; } ); };"
        "plans = ( { name = 'pro'; limits = ( { quota = '$50/month'; } ); }, { name = 'a'; } );"
        "prices = { models = ( { name = 'm'; input = '$1/1M'; output = '$2/1M';"
        "  above = ( { tokens = '200K'; input = '$3/1M'; } ); } ); };"
        "downgrade = ( { from = 'gpt-4'; to = 'm'; at = '90%'; } ); default_estimate = '2K tokens';"
        "timezone = 'Asia/Tokyo'; state_dir = 'state'; segment = 'x'; http = { listen = 'off'; };");
    const struct config_key *token = config->tiers[TIER_TOKEN].keys;
    ck_assert(config->tiers[TIER_TOKEN].deny_unknown && token->low_priority);
    ck_assert_mem_eq(token->stored.bytes, "\x9f\x86\xd0\x81", 4);
    ck_assert_str_eq(token->user, "042");
    ck_assert_uint_eq(token->anchor, 1801321200);
    ck_assert_ptr_eq(token->profile.plan, config_find_plan(config, "pro"));
    ck_assert_str_eq(token->profile.plan->limits.items->zone->name, "Asia/Tokyo");
    ck_assert(config->tiers[TIER_IP].keys->profile.has_limits && config->denied.count == 1);
    ck_assert_uint_eq(config->tiers[TIER_IP].keys->address.high, 0x20010db800000000);
    ck_assert_uint_eq(config->tiers[TIER_CHANNEL].keys->weight, 3);
    struct token_counts counts = {.input = 1000000, .cache_read = 500000, .output = 1000000};
    ck_assert_uint_eq(price_cost(&config->models->price, &counts), 5 * NANODOLLARS_PER_DOLLAR);
    ck_assert_uint_eq(config->downgrades->at_per_million, 900000);
    ck_assert(config->default_input_tokens == 0 && config->default_output_tokens == 2000);
    ck_assert(g_path_is_absolute(config->state_dir) && !config->http.enabled);
    ck_assert_str_eq(config->segment, "/x");
    config_unref(config);
}

static const char *const same_quota[] = {
    LIMITS("{ quota = 10000000000; }"),
    LIMITS("{ quota = 10000000000L; }"),
    LIMITS("{ quota = 1e10; }"),
    LIMITS("{ quota = 10B }"),
    LIMITS("{ quota = '10' 'B'; }"),
    LIMITS("{ quota = '10B'; },"),
    "\xef\xbb\xbf" LIMITS("{ quota = '10B'; }"),
    "# a ' /* \r\n" LIMITS("\r\n{ quota = '10B'; }\r\n") "\r\n",
    "# old line ends\r" LIMITS("{ quota = '10B'; }"),
    "/* ' */" LIMITS("{ quota = '10B'; }") " // caf\xe9, and no newline",
    "\xc2\xa0" LIMITS("{ quota\xc2\xa0= '10B'; }"),
    "USER : { Limits = [ { QUOTA = '10b Requests/LIFETIME' } ] }",
    "user = { limits = { quota = '10B'; }; };",
};

START_TEST(a_file_as_people_write_it_reads_the_same)
{
    struct config *config = load(same_quota[_i]);
    struct config_limits limits = config->tiers[TIER_USER].profile.limits;
    ck_assert(limits.count == 1 && limits.items->kind == KIND_QUOTA);
    ck_assert_uint_eq(limits.items->amount, 10000000000);
    config_unref(config);
}

/* Each fault is on line 2. */
static const char *const faults[][2] = {
    {"\n/* never closed\nuser = {};", "never closed"},
    {"\ngroup = 'a;\nadmin_group = b';", "quote is not closed"},
    {"group = 'a';\n'\nuser = {};", "quote is not closed"},
    {"\nuser = {\n\n", "never closed"},
    {"ip = { deny = [ '10.0.0.1'\n'2' ]; };", "comma is missing"},
    {"\n@include '.'", "directory"},
    {"\n@include 'main.conf'", "include itself"},
    {"prices = {\ngpt-4.1 = 1; };", "a model is a value"},
    {"\ntimezone = UTC;", "double quotes"},
    {"\ngroup = 'caf\xe9';", "UTF-8"},
    {"\ngroup = 'a\\x00b';", "zero byte"},
    {"group = 'a';\ngroup = 'b';", "duplicate"},
    {"group = 'a';\nGroup = 'b';", "twice"},
    {"\r\nsokcet = 'a';", "'sokcet'; did you mean 'socket'"},
    {"\ntimezone = 'Europe/Berln';", "did you mean 'Europe/Berlin'"},
    {"\ntimezone = 'tokyo';", "did you mean 'Asia/Tokyo'"},
    {"\ntimezone = 'UTC+3';", "IANA"},
    {"\ntimezone = '/etc/localtime';", "unknown time zone"},
    {"capacity = {\nip = 4294967296; };", "out of range"},
    {"http = {\nlisten = '127.0.0.1:70000'; };", "an address and a port"},
    {"ledger = {\nkeep_detail = '1d'; };", "7d"},
    {"plans = ( { name = 'free'; } ); user = {\nplan = 'fre'; };", "did you mean 'free'"},
    {"plans = ( { name = 'a'; },\n{ name = 'a'; } );", "twice, first at main.conf:1"},
    {"plans = ( { name = 'a'; } ); user = { plan = 'a';\nlimits = (); };", "keep one"},
    {"global = {\nkeys = (); };", "unknown setting 'keys'"},
    {"ip = { deny = [ '10.0.0.1',\n'10.0.0.256'\n]; };", "'10.0.0.256' is not"},
    {"ip = { allow = [ '10.0.0.0/8' ];\ndeny = '10.0.0.0/8'; };", "both"},
    {"ip = { keys = ( {\nkey = '10.0.0.0/8'; } ); };", "not one caller"},
    {"ip = { keys = ( { key = '1.2.3.4'; },\n{ key = '::ffff:102:304'; } ); };", "twice"},
    {LIMITS("\n{ name = 'a'; }"), "needs one of"},
    {LIMITS("{ rate = '1/s';\nbrust = 2; }"), "did you mean 'burst'"},
    {LIMITS("{ rate = '1/s';\nquota = 2; }"), "already a rate"},
    {LIMITS("{ window = '1/s';\nburst = 2; }"), "a rate limit does"},
    {LIMITS("{ rate = '$1/s';\nburst = 2; }"), "unit"},
    {LIMITS("{ rate = '1/year';\nburst = 20; }"), "18 years"},
    {LIMITS("{\nrate = '12345678901/s'; }"), "9 significant"},
    {LIMITS("{\nrate = 10; }"), "60/min"},
    {LIMITS("{\nrate = '10 tokns/s'; }"), "'10 tokns/s' has an unknown unit"},
    {LIMITS("{\nwindow = '$2M/day'; }"), "too large"},
    {LIMITS("{\nwindow = '1/11y'; }"), "3660d"},
    {LIMITS("{\nquota = '1/min'; }"), "calendar period"},
    {LIMITS("{\nconcurrent = '$1'; }"), "open requests"},
    {LIMITS("{ quota = 1;\nfrom = 'first_use'; }"), "never resets"},
    {LIMITS("{ quota = '1/day';\nfrom = 15; }"), "whole date"},
    {LIMITS("{ quota = 1;\noverage_ceiling = 1; }"), "when_spent"},
    {LIMITS("{ quota = 1; shadow = true;\nwhen_spent = 'credit'; }"), "shadow"},
    {LIMITS("{ quota = 1;\nname = '12345678901234567890123456789012'; }"), "1 to 31"},
    {LIMITS("{ quota = 1; },\n{ quota = '1/life'; },\n{ quota = 2; }"), "twice"},
    {LIMITS("{ quota = 1; when_spent = 'credit'; },\n{ quota = 2; when_spent = 'credit'; }"),
     "only one"},
    {TOKENS("{ key = 'test'; },\n{ sha256 = '" SHA256_OF_TEST "'; }"), "twice"},
    {TOKENS("{ key = 'sk-canary'; },\n{ key = 'sk-canary'; }"), "twice"},
    {TOKENS("{\nsha256 = 'sk-canary'; }"), "64 hex"},
    {TOKENS("{\nsk-canary = 1; }"), "unknown setting"},
    {TOKENS("\n'sk-canary'"), "braces"},
    {TOKENS("{\nkey = sk-canary; }"), "double quotes"},
    {TOKENS("{ key = 'sk-canary';\nname = 'sk-canary'; }"), "names are shown"},
    {TOKENS("{ key = 'a'; name = 'n'; },\n{ key = 'b'; name = 'n'; }"), "two tokens"},
    {TOKENS("\n{ name = 'n'; }"), "key is missing"},
    {TOKENS("\n{ key = 'a'; pool = 'tema'; }") "pool = { keys = { key = 'team'; }; };", "'team'?"},
    {"prices = { models = (\n{ name = 'm'; input = '$1/1M'; } ); };", "output is missing"},
    {"prices = {\nfile = 'missing.json'; };", "No such file"},
    {"prices = {\nfile = 'main.conf'; };", "not valid JSON"},
    {"downgrade = (\n{ from = 'a'; to = 'a'; } );", "both from and to"},
};

START_TEST(a_fault_names_its_line_and_never_a_token)
{
    expect_fault(faults[_i][0], "main.conf:2: ", faults[_i][1]);
}

START_TEST(an_included_file_has_its_own_lines)
{
    save("part.conf", "\n\n{ key = 'a'; plan = 'none'; }, # no newline");
    expect_fault(TOKENS("\n@include 'part.conf'\n"), "/part.conf:3: ", "unknown plan");
    save("part.conf", "\n\n\ngroup = 'a';");
    expect_fault("@include 'part.conf'\nsocket = ();", "main.conf:2: ", "one value");
}

static char *repeat(const char *before, const char *item, int count, const char *after)
{
    GString *text = g_string_new(before);
    for (int i = 0; i < count; i++)
        g_string_append_printf(text, item, i, i);
    return g_string_free(g_string_append(text, after), FALSE);
}

START_TEST(what_is_past_a_bound_is_refused)
{
    g_autofree char *limits = repeat("user = { limits = (", "{ quota = %d; },\n", 40, "); };");
    expect_fault(limits, "main.conf:17: ", "at most 16");
    g_autofree char *members = repeat("", "k%d = 1;\n", 100000, "");
    expect_fault(members, "main.conf:65: ", "as a list");
    g_autofree char *brackets = repeat("user = ", "(", 100000, "");
    expect_fault(brackets, "main.conf:1: ", "too deep");
}

static double seconds_to_load(int keys)
{
    g_autofree char *text =
        repeat("token = { keys = (", "{ key = 'sk-%d'; user = '%d'; },\n", keys, "); };");
    save("main.conf", text);
    clock_t start = clock();
    struct config *config = config_load("main.conf", NULL);
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    ck_assert(config && config->tiers[TIER_TOKEN].key_count == (size_t)keys);
    config_unref(config);
    return seconds;
}

START_TEST(time_grows_in_step_with_the_keys)
{
    ck_assert_double_lt(seconds_to_load(30000), 50 * seconds_to_load(3000));
}

static const char every_setting[] =
    "quota = '$50.00/month'; name = 'a \\'b\\''; model = 'gpt-*'; each_model = true; "
    "timezone = 'Asia/Tokyo'; from = '2027-01-31T00:00:00+09:00'; when_spent = 'overage'; "
    "overage_multiplier = '1.5'; overage_ceiling = '$20.00'; reserve = '12.5%';";
static const char *const written[] = {
    every_setting,
    "rate = '0/s';",
    "rate = '1/year';",
    "rate = '50M tokens/s'; burst = '1.5B tokens'; shadow = true;",
    "window = '3/10ms';",
    "concurrent = '5';",
    "quota = '10B tokens/month'; from = 'first_use'; when_spent = 'credit';",
};

START_TEST(a_limit_is_written_back_as_it_was_read)
{
    g_autofree char *sample = g_strdup_printf(LIMITS("{ %s }"), written[_i]);
    struct config *config = load(sample);
    g_autofree char *text = config_limit_format(config->tiers[TIER_USER].profile.limits.items);
    ck_assert_str_eq(g_strdelimit(text, "\"", '\''), written[_i]);
    config_unref(config);
}

START_TEST(pairs_go_through_the_same_table)
{
    struct config_pair pairs[] = {{"burst", "100"}, {"rate", "10/s"}, {"burst", "1"}};
    struct config_limit limit;
    g_autoptr(GError) error = NULL;
    ck_assert(config_limit_parse(pairs, 2, zone_utc(), &limit, NULL));
    ck_assert(limit.capacity == 100 && limit.rate.ticks_per_unit == 100 * NS_PER_MS);
    ck_assert(!config_limit_parse(pairs, 3, zone_utc(), &limit, &error));
    ck_assert_str_eq(error->message, "burst is set twice; keep one");
}

START_TEST(a_damaged_file_loads_or_names_a_line)
{
    static const char bytes[] = "'\\{}()[],;=#/*@ \n\r0.-$K";
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int i = 0; i < 3000; i++) {
        g_autofree char *text = g_strdup_printf(
            LIMITS("{ %s }") "ip = { deny = [ '::1', '1.2.3.4' ]; };", written[i % 4]);
        for (int slips = 1 + i % 3; slips; slips--)
            text[g_rand_int_range(random, 0, (int)strlen(text))] =
                bytes[g_rand_int_range(random, 0, sizeof bytes - 1)];
        save("main.conf", text);
        g_autoptr(GError) error = NULL;
        struct config *config = config_load("main.conf", &error);
        if (!config == !error || (error && (!g_str_has_prefix(error->message, "main.conf:") ||
                                            strstr(error->message, "(null)"))))
            ck_abort_msg("%s: %s", text, error ? error->message : "no error");
        config_unref(config);
    }
}

static const struct {
    const char *settings;
    bool needs_tls;
} mail_servers[] = {
    {"url = 'smtp://mail.example.com';", true},
    {"url = 'smtp://127.0.0.1.example.com';", true},
    {"url = 'smtp://mail.example.com'; tls = false;", false},
    {"url = 'smtp://127.0.0.1:25';", false},
    {"url = 'smtp://[::1]';", false},
    {"tls = true; url = 'smtp://localhost';", true},
};

START_TEST(mail_needs_tls_but_on_loopback)
{
    g_autofree char *sample =
        g_strdup_printf("notify = { smtp = { %s }; };", mail_servers[_i].settings);
    struct config *config = load(sample);
    ck_assert(config->notify.smtp.needs_tls == mail_servers[_i].needs_tls);
    config_unref(config);
}

SUITE(config)
{
    tcase_add_checked_fixture(tests, make_folder, remove_folder);
    tcase_add_loop_test(tests, no_file_and_an_empty_file_give_the_defaults, 0, 2);
    tcase_add_test(tests, settings_may_come_in_any_order);
    tcase_add_loop_test(tests, a_file_as_people_write_it_reads_the_same, 0,
                        G_N_ELEMENTS(same_quota));
    tcase_add_loop_test(tests, a_fault_names_its_line_and_never_a_token, 0, G_N_ELEMENTS(faults));
    tcase_add_test(tests, an_included_file_has_its_own_lines);
    tcase_add_test(tests, what_is_past_a_bound_is_refused);
    tcase_add_test(tests, time_grows_in_step_with_the_keys);
    tcase_add_loop_test(tests, a_limit_is_written_back_as_it_was_read, 0, G_N_ELEMENTS(written));
    tcase_add_loop_test(tests, mail_needs_tls_but_on_loopback, 0, G_N_ELEMENTS(mail_servers));
    tcase_add_test(tests, pairs_go_through_the_same_table);
    tcase_add_test(tests, a_damaged_file_loads_or_names_a_line);
}
