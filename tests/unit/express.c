/* Express checks and acquires decide as the full call does, on seeded random traffic. */
#include "tests/unit/rig.h"

enum { CALLS = 20000 };

static const char config[] =
    "capacity = { ip = 20; token = 20; user = 20; leases = 1; };"
    "global = { limits = ( { rate = '700/s'; burst = 90; } ); };"
    "ip = { limits = ( { rate = '110/s'; burst = 7; } ); deny = [ '10.0.0.1' ];"
    "  allow = [ '10.0.0.2' ]; };"
    "token = { limits = ( { window = '13/100ms'; } ); keys = ( { key = '1'; limits = (); },"
    "  { key = '2'; user = '3'; }, { key = '3'; limits = ( { rate = '31/s'; } ); } ); };"
    "user = { unknown = 'deny'; keys = ( { key = '0'; }, { key = '2'; }, { key = '3'; },"
    "  { key = '4'; limits = ( { rate = '53/s'; }, { quota = '900/day'; } ); } ); };"
    "channel = { keys = ( { key = '0'; limits = ( { rate = '97/s'; burst = 11; } ); } ); };";

struct outcome {
    int reason, tier;
    uint64_t remaining;
    double retry_after;
};

static slotgate_text draw_key(GRand *random, const char *const keys[5])
{
    int32_t choice = g_rand_int_range(random, 0, 8);
    return slotgate_string(choice < 5 ? keys[choice] : NULL);
}

static void replay(guint32 seed, bool is_never_express, struct outcome *outcomes)
{
    static const char *const names[] = {"0", "1", "2", "3", "4"};
    static const char *const ips[] = {"10.0.0.1", "10.0.0.2", "10.0.0.3", "::1", "1::"};
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    rig_start(config);
    rig.is_never_express = is_never_express;
    for (int call = 0; call < CALLS; call++) {
        rig_advance((uint64_t)g_rand_int_range(random, 0, 2000000));
        if (call % 5000 == 4999)
            slotgate_cooldown(rig.gate, slotgate_string("1"), 100);
        slotgate_request request = {.requests = (uint64_t)g_rand_int_range(random, 0, 4)};
        request.ip = draw_key(random, ips);
        request.token = draw_key(random, names);
        request.user = draw_key(random, names);
        request.channel = draw_key(random, names);
        int reason = rig_check(&request);
        /* Which of two nearly equal shares an admission describes is the paths' own choice. */
        outcomes[call] = (struct outcome){.reason = reason};
        if (reason)
            outcomes[call] = (struct outcome){reason, rig.decision.tier, rig.decision.remaining,
                                              rig.decision.retry_after};
    }
    rig_stop();
}

START_TEST(both_paths_give_the_same_answers)
{
    static struct outcome full[CALLS], express[CALLS];
    replay((guint32)_i, true, full);
    replay((guint32)_i, false, express);
    unsigned counts[REASON_COUNT] = {0};
    for (int call = 0; call < CALLS; call++) {
        if (full[call].reason != express[call].reason || full[call].tier != express[call].tier ||
            full[call].remaining != express[call].remaining ||
            full[call].retry_after != express[call].retry_after)
            ck_abort_msg("seed %d: call %d differs", _i, call);
        counts[full[call].reason]++;
    }
    ck_assert(counts[REASON_NONE] > CALLS / 10 && counts[REASON_RATE] > CALLS / 10);
    ck_assert(counts[REASON_BLOCKED] && counts[REASON_COOLDOWN]);
}
END_TEST

static const char budgets[] =
    "capacity = { ip = 20; token = 20; user = 20; leases = 500; };"
    "prices = { models = ( { name = 'a'; input = '$3/1M'; output = '$7/1M'; },"
    "  { name = 'b'; input = '$1/1M'; output = '$1/1M'; } ); };"
    "downgrade = ( { from = 'a'; to = 'b'; at = '25%'; } );"
    "plans = ( { name = 'p'; limits = ( { quota = '40K tokens/hour'; }, { concurrent = 2; } ); },"
    "  { name = 'q'; limits = ( { quota = '90/hour'; }, { window = '9/min'; } ); } );"
    "global = { limits = ( { concurrent = 6; }, { quota = '1M tokens/day'; } ); };"
    "token = { limits = ( { quota = '77/hour'; } ); };"
    "user = { limits = ( { rate = '3/min'; }, { concurrent = 3; }, { quota = '$0.2/hour'; },"
    "  { quota = '9M tokens'; } ); };";

enum { OPEN_LEASES = 12 };

static slotgate_request draw_request(GRand *random)
{
    static const char *const names[] = {"0", "1", "2", "3", "4"};
    static const char *const models[] = {"a", "a", "b", "b", "unpriced"};
    static const char *const plans[] = {"p", "p", "q", "q", "none"};
    slotgate_request request = {.ttl_ms = UINT32_MAX};
    request.input_tokens = (uint64_t)g_rand_int_range(random, 0, 3) * 700;
    request.output_tokens = (uint64_t)g_rand_int_range(random, 0, 2) * 300;
    request.cost_nanodollars = g_rand_int_range(random, 0, 9) ? 0 : 1234567;
    request.token = draw_key(random, names);
    request.user = draw_key(random, names);
    request.channel = draw_key(random, names);
    request.model = draw_key(random, models);
    request.token_plan =
        g_rand_int_range(random, 0, 4) ? slotgate_string(NULL) : draw_key(random, plans);
    return request;
}

/* All that callers and the books are told, as one line a call. */
static GString *replay_leases(guint32 seed, bool is_never_express)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    GString *told = g_string_new("");
    slotgate_lease leases[OPEN_LEASES] = {0};
    const slotgate_decision *d = &rig.decision;
    rig_start(budgets);
    rig.is_never_express = is_never_express;
    for (int call = 0; call < CALLS / 2; call++) {
        rig_advance((uint64_t)g_rand_int_range(random, 0, 12) * SECOND);
        slotgate_request request = draw_request(random);
        slotgate_lease *lease = &leases[g_rand_int_range(random, 0, OPEN_LEASES)];
        int settled = slotgate_settle(rig.gate, lease,
                                      TOKENS((uint64_t)g_rand_int_range(random, 0, 2000)), 0);
        int result = g_rand_boolean(random) ? rig_acquire(&request, lease) : rig_check(&request);
        if (call % 100 == 0)
            rig_tend();
        g_string_append_printf(told, "%d %d %d %d: %d %lu %lu %lu, %lu %lu; %d %lu %.0f\n", settled,
                               result, d->downgraded, result ? d->tier : 0, d->quota.unit,
                               d->quota.limit, d->quota.used, d->quota.remaining, rig.booked.tokens,
                               rig.booked.charged[SPILL_REJECT], d->kind, d->remaining, d->reset);
    }
    rig_stop();
    return told;
}

START_TEST(both_paths_hold_and_book_the_same)
{
    g_autoptr(GString) full = replay_leases((guint32)_i, true);
    g_autoptr(GString) express = replay_leases((guint32)_i, false);
    g_auto(GStrv) full_lines = g_strsplit(full->str, "\n", -1);
    g_auto(GStrv) express_lines = g_strsplit(express->str, "\n", -1);
    for (size_t line = 0; full_lines[line]; line++)
        if (strcmp(full_lines[line], express_lines[line]) != 0)
            ck_abort_msg("seed %d, call %zu: %s, and express %s", _i, line, full_lines[line],
                         express_lines[line]);
    for (const char *const *seen = (const char *[]){"\n0 0 1 ", "\n0 2 0 ", "\n0 3 0 ", NULL};
         *seen; seen++)
        ck_assert_msg(strstr(full->str, *seen), "no call ended as %s", *seen);
}
END_TEST

SUITE(express)
{
    rig_add_to(tests);
    tcase_add_loop_test(tests, both_paths_give_the_same_answers, 0, (int)rig_effort(3));
    tcase_add_loop_test(tests, both_paths_hold_and_book_the_same, 0, (int)rig_effort(3));
}
