/* Runs real calls in several processes, one access to the segment at a time, in an order drawn from
 * a seed, beside a keeper that sweeps and books; then checks the sums. */
#ifdef __x86_64__

#include <semaphore.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/segment/state.h"
#include "daemon/segment/sweep.h"
#include "tests/unit/rig.h"
#include "tests/unit/stepper.h"

#define EXPECT(condition)                                                                          \
    if (!(condition))                                                                              \
    ck_abort_msg("seed %u: %s", seed, #condition)

enum { WORKERS = 3, ACTORS = WORKERS + 1, KEEPER = WORKERS };

static struct stage {
    sem_t turns[ACTORS];
    bool done[ACTORS];
    uint64_t random, steps_left, run_length;
    uint64_t admitted[WORKERS], tokens[WORKERS], seated, most_seated;
} * stage;

static unsigned self, seed;
static char user[16];

static uint64_t draw(uint64_t bound)
{
    stage->random = stage->random * UINT64_C(6364136223846793005) + 1442695040888963407;
    return (stage->random >> 33) % bound;
}

/* Returns false if every actor is done. */
static bool pass_turn(void)
{
    unsigned next = (unsigned)draw(ACTORS);
    for (unsigned tries = 0; stage->done[next]; next = (next + 1) % ACTORS)
        if (++tries == ACTORS + 1)
            return false;
    stage->steps_left = draw(stage->run_length);
    sem_post(&stage->turns[next]);
    return true;
}

static void wait_for_turn(void)
{
    while (sem_wait(&stage->turns[self]) != 0)
        continue;
}

static void step(void)
{
    if (stage->steps_left-- == 0 && pass_turn())
        wait_for_turn();
}

static void perform(void (*work)(void), void (*keep)(void))
{
    static const uint64_t run_lengths[] = {2, 8, 40, 200};
    *stage = (struct stage){.random = seed, .run_length = run_lengths[seed % 4]};
    for (unsigned actor = 0; actor < ACTORS; actor++)
        sem_init(&stage->turns[actor], true, 0);
    for (self = 0; self < ACTORS; self++) {
        if (fork())
            continue;
        wait_for_turn();
        rig_set_clocks();
        stepper_start(step, true);
        (self == KEEPER ? keep : work)();
        stage->done[self] = true;
        pass_turn();
        _exit(0);
    }
    pass_turn();
    for (int status; wait(&status) > 0;)
        EXPECT(status == 0);
}

static uint64_t sum(const uint64_t each[WORKERS])
{
    return each[0] + each[1] + each[2];
}

static slotgate_request request_of(uint64_t tokens)
{
    return (slotgate_request){
        .ip = TEXT("192.0.2.1"), .user = slotgate_string(user), .input_tokens = tokens};
}

static void start(const char *limits)
{
    g_autofree char *config = g_strconcat("capacity = { ip = 1; token = 1; user = 1; pool = 1; "
                                          "channel = 1; global = 1; leases = 16; };",
                                          limits, NULL);
    rig_start(config);
    stage = mmap(NULL, sizeof *stage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    strcpy(user, "ann");
}

/* Each worker's clock is a millisecond or two apart, so that windows open new entries. */
static void check_three_times(void)
{
    slotgate_request request = request_of(0);
    for (int call = 0; call < 3; call++) {
        clock_set(&gate_enter(rig.gate)->clock, rig.now + draw(3) * MS, rig.unix_ns);
        stage->admitted[self] += slotgate_check(rig.gate, &request, NULL) == SLOTGATE_OK;
    }
}

static void sweep(void)
{
    rig_sweep(TIER_USER);
    rig_sweep(TIER_IP);
}

static const char *const limits_of_four[] = {"rate = '4/hour'", "window = '4/hour'",
                                             "quota = '4/hour'"};

/* The key is new, or idle and so being reclaimed; for a quota a new period has just begun. */
START_TEST(racing_checks_admit_exactly_the_limit)
{
    g_autofree char *limits = g_strdup_printf(
        "ip = { limits = ( { %s; } ); }; user = { limits = ( { %s; } ); };",
        (const char *[]){"rate = '9/hour'", "window = '9/hour'", "quota = '9/hour'"}[_i / 3],
        limits_of_four[_i % 3]);
    start(limits);
    slotgate_request request = request_of(0);
    for (seed = 0; seed < rig_effort(12); seed++) {
        rig_advance(7200 * SECOND);
        rig.is_never_express = seed % 5 == 0;
        if (seed % 3 == 0)
            sweep();
        perform(check_three_times, sweep);
        rig_advance(2 * MS);
        uint64_t admitted = sum(stage->admitted);
        EXPECT(admitted <= 4 && admitted + rig_admitted(&request, 9) == 4);
        EXPECT(rig_limit(TIER_IP, "192.0.2.1", 0).own.used == 4);
        rig_tend();
    }
    rig_advance(7200 * SECOND);
    sweep();
    struct segment_statistics statistics = rig_statistics();
    EXPECT(statistics.keys[TIER_USER].used + statistics.cells[TIER_USER].used == 0);
}
END_TEST

/* Rates are taken from the last tier to the first, so here it is the user's that is given back. */
START_TEST(a_check_that_loses_a_race_gives_back_its_rates)
{
    start(
        _i ? "ip = { limits = { rate = '4/hour'; }; };"
             "user = { limits = ( { rate = '9/hour'; }, { concurrent = 9; } ); };"
           : "ip = { limits = { rate = '4/hour'; }; }; user = { limits = { rate = '9/hour'; }; };");
    slotgate_request request = request_of(0);
    for (seed = 0; seed < rig_effort(12); seed++) {
        rig_advance(7200 * SECOND);
        rig_check(&request);
        perform(check_three_times, sweep);
        rig_advance(2 * MS);
        EXPECT(sum(stage->admitted) == 3 && rig_limit(TIER_USER, user, 0).own.used == 4);
    }
}
END_TEST

static void use_two_leases(void)
{
    slotgate_request request = request_of(100);
    for (int call = 0; call < 2; call++) {
        slotgate_lease lease;
        if (slotgate_acquire(rig.gate, &request, NULL, &lease) != SLOTGATE_OK)
            continue;
        stage->admitted[self]++;
        stage->seated++;
        stage->most_seated = MAX(stage->most_seated, stage->seated);
        slotgate_update(rig.gate, &lease, TOKENS(10));
        stage->seated--;
        uint64_t tokens = 50 + draw(51);
        stage->tokens[self] += tokens;
        slotgate_settle(rig.gate, &lease, TOKENS(tokens), 0);
    }
}

static void book_and_sweep(void)
{
    rig_tend();
    sweep();
    rig_tend();
}

START_TEST(racing_leases_keep_seats_and_budgets_exact)
{
    start("ip = { limits = ( { window = '9000 tokens/hour'; }, { concurrent = 2; } ); };"
          "user = { limits = ( { quota = '150 tokens/hour'; when_spent = 'overage';"
          "  overage_ceiling = '200 tokens'; } ); };");
    for (seed = 0; seed < rig_effort(24); seed++) {
        rig_advance(7200 * SECOND - rig.unix_ns % (3600 * SECOND));
        perform(use_two_leases, book_and_sweep);
        rig_advance(SECOND);
        rig_tend();
        struct limit_state quota = rig_limit(TIER_USER, user, 0);
        uint64_t tokens = sum(stage->tokens);
        EXPECT(sum(stage->admitted) >= 1 && stage->most_seated <= 2 && tokens <= 350);
        EXPECT(quota.own.used == MIN(tokens, 150) && quota.own.used + quota.spill.used == tokens);
        EXPECT(quota.own.held + quota.spill.held == 0);
        EXPECT(rig_limit(TIER_IP, "192.0.2.1", 0).own.used == tokens);
        EXPECT(rig_limit(TIER_IP, "192.0.2.1", 1).own.used == 0);
    }
}
END_TEST

/* A first lease makes the counters, so that the racers' calls are express. */
START_TEST(racing_express_leases_keep_seats_and_budgets_exact)
{
    start("ip = { limits = ( { rate = '9/day'; }, { concurrent = 2; } ); };"
          "user = { limits = ( { quota = '350 tokens/hour'; }, { quota = '4/hour'; }, { window = "
          "'9/hour'; } ); };");
    slotgate_request request = request_of(1);
    slotgate_lease lease;
    for (seed = 0; seed < rig_effort(24); seed++) {
        rig_advance(2 * DAY - rig.unix_ns % (3600 * SECOND));
        for (int call = 0; call < 2; call++) {
            EXPECT(rig_acquire(&request, &lease) == SLOTGATE_OK);
            slotgate_cancel(rig.gate, &lease);
            rig_advance(call ? 0 : 2 * DAY);
        }
        perform(use_two_leases, book_and_sweep);
        rig_advance(SECOND);
        rig_tend();
        struct limit_state quota = rig_limit(TIER_USER, user, 0);
        uint64_t admitted = sum(stage->admitted);
        EXPECT(admitted >= 1 && admitted <= 3 && stage->most_seated <= 2);
        EXPECT(quota.own.used == sum(stage->tokens) && quota.own.held == 0);
        EXPECT(rig_limit(TIER_USER, user, 1).own.used == admitted + 1);
        EXPECT(rig_limit(TIER_USER, user, 2).own.used == admitted + 1);
        EXPECT(rig_limit(TIER_IP, "192.0.2.1", 0).own.used == admitted + 1);
        EXPECT(rig_limit(TIER_IP, "192.0.2.1", 1).own.used == 0);
    }
}
END_TEST

static void pause_check(void)
{
    if (stage->steps_left-- == 0) {
        sem_post(&stage->turns[KEEPER]);
        wait_for_turn();
    }
}

static void pause_sweep(void)
{
    if (stage->run_length-- == 0) {
        sem_post(&stage->turns[0]);
        wait_for_turn();
    }
}

/* Stops a check after one count of accesses, and then a sweep after another; the check ends first.
 */
static void check_within_sweep(uint64_t check_steps, uint64_t sweep_steps)
{
    slotgate_request request = {.user = slotgate_string(user)};
    *stage = (struct stage){.steps_left = check_steps, .run_length = sweep_steps};
    sem_init(&stage->turns[0], true, 0);
    sem_init(&stage->turns[KEEPER], true, 0);
    if (fork() == 0) {
        self = 0;
        rig_set_clocks();
        stepper_start(pause_check, true);
        stage->admitted[0] = slotgate_check(rig.gate, &request, NULL) == SLOTGATE_OK;
        stage->done[0] = true;
        sem_post(&stage->turns[KEEPER]);
        _exit(0);
    }
    self = KEEPER;
    wait_for_turn();
    uint64_t cursor = 0;
    if (!stage->done[0])
        stepper_start(pause_sweep, true);
    sweep_slots(segment_worker(rig.segment), TIER_USER, &cursor, UINT32_MAX, true);
    stepper_stop();
    sem_post(&stage->turns[0]);
    wait(NULL);
}

/* Chance seldom finds this order: the sweep sees the key idle, the check charges it, and only then
 * does the sweep go on to free it. */
START_TEST(a_charge_on_an_idle_key_is_never_swept_away)
{
    g_autofree char *limits =
        g_strdup_printf("user = { limits = ( { %s; } ); };", limits_of_four[_i]);
    start(limits);
    slotgate_request request = {.user = slotgate_string(user)};
    /* After 7 accesses an express check has found its slot, and has yet to swap. */
    bool tries_all = rig_effort(1) > 1;
    for (uint64_t check_steps = tries_all ? 0 : 7; check_steps <= (tries_all ? 20 : 7);
         check_steps++) {
        for (seed = 0; seed < 100; seed++) {
            rig_tend();
            rig_advance(7200 * SECOND);
            rig_check(&request);
            rig_advance(7200 * SECOND);
            check_within_sweep(check_steps, seed);
            EXPECT(stage->admitted[0] && rig_admitted(&request, 9) == 3);
        }
    }
}
END_TEST

SUITE(interleavings)
{
    rig_add_to(tests);
    tcase_add_loop_test(tests, racing_checks_admit_exactly_the_limit, 0, 9);
    tcase_add_loop_test(tests, a_charge_on_an_idle_key_is_never_swept_away, 0, 2);
    tcase_add_loop_test(tests, a_check_that_loses_a_race_gives_back_its_rates, 0, 2);
    tcase_add_test(tests, racing_leases_keep_seats_and_budgets_exact);
    tcase_add_test(tests, racing_express_leases_keep_seats_and_budgets_exact);
}

#endif
