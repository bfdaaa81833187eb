/* The express check decides as the full call does, on seeded random traffic. */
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

static void replay(guint32 seed, bool samples, struct outcome *outcomes)
{
    static const char *const names[] = {"0", "1", "2", "3", "4"};
    static const char *const ips[] = {"10.0.0.1", "10.0.0.2", "10.0.0.3", "::1", "1::"};
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    rig_start(config);
    rig.samples = samples;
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

SUITE(express)
{
    rig_add_to(tests);
    tcase_add_loop_test(tests, both_paths_give_the_same_answers, 0, (int)rig_effort(3));
}
