/* A policy amended in place reads like one compiled afresh, also to a reader that races it. */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/address_ipv4.h"
#include "proto/address_set.h"
#include "tests/unit/policy_fixture.h"
#include "tests/unit/suite.h"

enum { KEYS = 12, OFFICE = 0x0a000000, OFFICE_SIZE = 64 };

static const char config_text[] =
    "timezone = 'Europe/Paris';\n"
    "plans = ({name = 'free'; limits = ({quota = '100/day';});}, {name = 'pro'; limits = ();});\n"
    "ip = {keys = ({key = '1.1.1.0'; plan = 'pro';});};\n"
    "token = {keys = ({key = '1.1.1.0'; name = 'ci'; user = 'u'; pool = 'p'; priority = 'low';},\n"
    "                 {key = '1.1.1.1'; limits = ({rate = '5/s'; model = 'o*';});});};\n"
    "user = {plan = 'free'; keys = ({key = '1.1.1.2'; plan = 'pro'; anchor = '2027-01-31';});};\n"
    "channel = {keys = ({key = '1.1.1.3'; limits = ({quota = '$5/day'; model = 'o*';});});};\n";

/* Text that every tier takes as a key. */
static struct key key_numbered(enum tier tier, int number)
{
    char text[32];
    snprintf(text, sizeof text, "1.1.%d.%d", 1 + number / 256, number % 256);
    return fixture_key(tier, text);
}

static void describe_text(GString *out, const struct policy *policy, struct policy_text text)
{
    g_string_append_printf(out, " %s'", text.bytes ? "" : "no");
    g_string_append_len(out, policy_at(policy, text.bytes), text.size);
}

static void describe_profile(GString *out, const struct policy *policy, policy_ref ref)
{
    if (!ref)
        return;
    const struct policy_profile *profile = policy_at(policy, ref);
    g_string_append_printf(out, " profile %u %x", ref % 64, profile->plan_id);
    for (uint32_t at = 0; at < profile->count; at++) {
        const struct policy_limit *limit = &profile->limits[at];
        g_string_append_printf(out, " %x %" PRIu64 " %u %x", limit->shape, limit->amount,
                               limit->flags, limit->calendar);
        describe_text(out, policy, limit->model);
        if (limit->zone) {
            const struct zone *zone = policy_at(policy, limit->zone);
            g_string_append_printf(out, " %u",
                                   calendar_span(zone, PERIOD_DAY, 0, 1800000000).ends_at);
        }
    }
}

/* A blank entry says the same as none. */
static void describe_key(GString *out, const struct policy *policy, struct key key)
{
    policy_ref ref =
        policy_find(policy, &policy->tiers[key.tier].entries, key.name.bytes, key.name.size);
    const struct policy_entry blank = {0}, *entry = ref ? policy_at(policy, ref) : &blank;
    g_string_append_printf(out, "\n%u %u %u %u %" PRIu64 " %" PRIx64 " %" PRIx64, entry->source,
                           entry->flags, entry->anchor, entry->blocked_until,
                           entry->cooldown_until_ms, entry->user.tag, entry->pool.tag);
    describe_text(out, policy, entry->label);
    describe_text(out, policy, entry->user.name);
    describe_text(out, policy, entry->pool.name);
    describe_profile(out, policy, entry->profile);
    const struct policy_grant *grants = policy_at(policy, entry->grants.first);
    for (uint32_t at = 0; at < entry->grants.count; at++)
        g_string_append_printf(out, " %u %" PRIu64, grants[at].ends_at, grants[at].added);
}

static char *describe(const struct policy *policy)
{
    GString *out = g_string_new("");
    g_string_append_printf(out, "%u ", policy->shadow_until);
    for (uint32_t at = 0; policy->blocked && at < OFFICE_SIZE; at++)
        g_string_append_c(out, '0' + address_set_contains(policy_at(policy, policy->blocked),
                                                          address_of_ipv4(OFFICE + at)));
    for (uint32_t at = 0; at < OFFICE_SIZE; at++) {
        struct key caller;
        key_from_address(&caller, &policy->secret, address_of_ipv4(OFFICE + at), 64);
        describe_key(out, policy, caller);
    }
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        describe_profile(out, policy, policy->tiers[tier].profile);
        for (int number = 0; number < KEYS; number++)
            describe_key(out, policy, key_numbered(tier, number));
    }
    return g_string_free(out, false);
}

static int pick(GRand *random, int count)
{
    return g_rand_int_range(random, 0, count);
}

/* The fixture names no extra tier. */
static enum tier pick_tier(GRand *random)
{
    enum tier tier = pick(random, TIER_COUNT - EXTRA_TIERS);
    return tier < TIER_EXTRA_1 ? tier : tier + EXTRA_TIERS;
}

static void change_profile(struct override *record, GRand *random)
{
    static const char *const zones[] = {"UTC", "Asia/Tokyo", "America/New_York"};
    char quota[32];
    snprintf(quota, sizeof quota, "%d/day", pick(random, 3));
    json_auto_t *limits = json_pack("[{ss ss} {ss ss}]", "quota", quota, "timezone",
                                    zones[pick(random, 3)], "window", "5/s", "model", "o*");
    if (pick(random, 2))
        override_set_limits(record, limits);
    else
        override_set_plan(record, pick(random, 2) ? "free" : "pro");
}

static void change_token(struct override *record, GRand *random)
{
    GBytes **owner = pick(random, 2) ? &record->user : &record->pool;
    g_bytes_unref(*owner);
    *owner = g_bytes_new("upper", pick(random, 3));
    g_free(record->label);
    record->label = pick(random, 2) ? g_strdup("nightly") : NULL;
    record->priority = pick(random, 3);
}

static void change_key(struct override *record, GRand *random, uint32_t until)
{
    struct policy_grant grant = {4, until, 0, pick(random, 100), 0};
    switch (pick(random, 8)) {
    case 0:
        override_unset(record);
        break;
    case 1:
        override_clear(record);
        break;
    case 2:
        override_block(record, until, "abuse");
        break;
    case 3:
        record->cooldown_until_ms = until * UINT64_C(1000);
        break;
    case 4:
        ck_assert(override_add_grant(record, &grant, NULL));
        break;
    case 5:
        record->anchor = until;
        break;
    default:
        (record->tier == TIER_TOKEN && pick(random, 2) ? change_token : change_profile)(record,
                                                                                        random);
    }
}

static struct override *random_change(GRand *random, uint32_t now)
{
    struct override *record = overrides_expire_one(fixture.overrides, now * UINT64_C(1000));
    if (record)
        return record;
    uint32_t until = now + 1 + pick(random, 100);
    int choice = pick(random, 1000);
    if (choice < 2) {
        record = overrides_edit_tier(fixture.overrides, pick_tier(random));
        change_profile(record, random);
    } else if (choice < 20) {
        record = overrides_edit_mode(fixture.overrides);
        record->shadow_until = until;
    } else if (choice < 80) {
        unsigned prefix = 124 + pick(random, 5);
        struct address first = address_of_ipv4(OFFICE + pick(random, OFFICE_SIZE));
        record = overrides_edit_network(fixture.overrides,
                                        (struct network){address_mask(first, prefix), prefix});
        override_block(record, until, NULL);
    } else {
        enum tier tier = pick_tier(random);
        struct key key = key_numbered(tier, pick(random, KEYS));
        record = overrides_edit_key(fixture.overrides, &key);
        change_key(record, random, until);
    }
    overrides_put(fixture.overrides, record);
    return record;
}

static bool amend(const struct override *record)
{
    return policy_amend(fixture.policy, fixture.config, fixture.overrides, record);
}

static void assert_same(const char *description, const struct policy *policy, uint32_t step)
{
    g_autofree char *actual = describe(policy);
    if (strcmp(actual, description) != 0)
        ck_abort_msg("step %u reads otherwise", step);
}

START_TEST(amending_equals_compiling)
{
    fixture_load(config_text);
    fixture_compile();
    g_autoptr(GRand) random = g_rand_new_with_seed(5);
    g_autofree char *expected = describe(fixture.policy);
    int out_of_room = 0, new_defaults = 0;
    for (uint32_t now = 1; now <= 2500; now++) {
        g_autoptr(Override) record = random_change(random, now);
        if (!amend(record)) {
            assert_same(expected, fixture.policy, now);
            *(record->kind == OVERRIDE_TIER ? &new_defaults : &out_of_room) += 1;
            fixture_compile();
        }
        struct policy *fresh =
            policy_compile(fixture.config, fixture.overrides, &fixture.secret, NULL);
        g_free(expected);
        expected = describe(fresh);
        free(fresh);
        assert_same(expected, fixture.policy, now);
    }
    ck_assert(new_defaults > 0 && out_of_room > 0 && out_of_room < 10);
}
END_TEST

START_TEST(an_amendment_repeats_no_profile_or_zone)
{
    fixture_load(config_text);
    fixture_compile();
    policy_ref profile = fixture_entry(TIER_CHANNEL, "1.1.1.3")->profile;
    uint32_t used = fixture.policy->used;
    g_autoptr(Override) cooldown = fixture_put(TIER_CHANNEL, "1.1.1.3", "{'cooldown_until_ms':1}");
    g_autoptr(Override) quota = fixture_put(TIER_USER, "new", "{'limits':[{'quota':'1/day'}]}");
    ck_assert(amend(cooldown) && amend(quota));
    ck_assert_uint_eq(fixture_entry(TIER_CHANNEL, "1.1.1.3")->profile, profile);
    ck_assert_uint_le(fixture.policy->used - used, 512);
}
END_TEST

static bool amend_user(int number, uint32_t version)
{
    struct key key = key_numbered(TIER_USER, number);
    g_autoptr(Override) record = overrides_edit_key(fixture.overrides, &key);
    record->anchor = version;
    override_add_grant(record, &(struct policy_grant){4, FOREVER, 0, version, 0}, NULL);
    return amend(record);
}

/* The version of a user's entry, 0 if there is none. All its parts must be of that version. */
static uint32_t read_user(int number)
{
    struct key key = key_numbered(TIER_USER, number);
    const struct policy *policy = fixture.policy;
    policy_ref ref =
        policy_find(policy, &policy->tiers[TIER_USER].entries, key.name.bytes, key.name.size);
    if (!ref)
        return 0;
    const struct policy_entry *entry = policy_at(policy, ref);
    const struct policy_grant *grant = policy_at(policy, entry->grants.first);
    if (entry->grants.count != 1 || grant->added != entry->anchor)
        ck_abort_msg("user %d is torn", number);
    return entry->anchor;
}

START_TEST(a_full_index_asks_for_a_compile)
{
    fixture_load("");
    fixture_compile();
    /* More spare bytes than the compiler gives, so that the index runs out first. */
    fixture.policy->size *= 4;
    fixture.policy = realloc(fixture.policy, fixture.policy->size);
    int count = 0;
    while (amend_user(count, 1))
        count++;
    ck_assert_uint_eq(count, (fixture.policy->tiers[TIER_USER].entries.mask + 1) / 2);
    ck_assert(read_user(count) == 0 && amend_user(0, 2) && read_user(0) == 2);
}
END_TEST

START_TEST(a_reader_sees_whole_records_while_the_writer_is_killed)
{
    enum { ROOM = 16 << 20, ROUNDS = 20 };
    fixture_load("");
    fixture_compile();
    struct policy *compiled = fixture.policy;
    fixture.policy = mmap(NULL, ROOM, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        memcpy(fixture.policy, compiled, compiled->size);
        fixture.policy->size = ROOM;
        pid_t writer = fork();
        if (writer == 0) {
            for (uint32_t version = 1; amend_user((int)(version % KEYS), version); version++)
                continue;
            _exit(0);
        }
        uint32_t seen[KEYS] = {0};
        for (int at = 0; seen[0] < 100 * round; at = (at + 1) % KEYS) {
            uint32_t version = read_user(at);
            if (version < seen[at])
                ck_abort_msg("user %d went back", at);
            seen[at] = version;
        }
        kill(writer, SIGKILL);
        waitpid(writer, NULL, 0);
        for (int at = 0; at < KEYS; at++)
            ck_assert(read_user(at) >= seen[at] && amend_user(at, 1) && read_user(at) == 1);
    }
    munmap(fixture.policy, ROOM);
    fixture.policy = compiled;
}
END_TEST

SUITE(policy_amend)
{
    tcase_add_checked_fixture(tests, fixture_set_up, fixture_tear_down);
    tcase_add_test(tests, amending_equals_compiling);
    tcase_add_test(tests, an_amendment_repeats_no_profile_or_zone);
    tcase_add_test(tests, a_full_index_asks_for_a_compile);
    tcase_add_test(tests, a_reader_sees_whole_records_while_the_writer_is_killed);
}
