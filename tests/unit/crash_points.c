/* Kills or freezes a process after each one of its writes to the segment, and checks that others go
 * on, that nothing is lost or counted twice, and that all room comes back. */
#ifdef __x86_64__

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/segment/state.h"
#include "tests/unit/rig.h"
#include "tests/unit/stepper.h"

#define EXPECT(condition)                                                                          \
    if (!(condition))                                                                              \
    ck_abort_msg("%s after write %u: %s", freezes ? "frozen" : "killed", stop_after, #condition)

enum { SEATS, QUOTA, WINDOW, RATE, CALLS };
enum { QUOTA_TOKENS = 1000, CALL_LIMIT = 8 };

/* More holds than one record has, so that an extension is used. */
static const char config[] =
    "capacity = { ip = 1; token = 1; user = 600; pool = 1; channel = 2; global = 1; leases = 16; };"
    "plans = ( { name = 'p'; limits = ( { concurrent = 3; },"
    "  { quota = '1000 tokens'; when_spent = 'overage'; }, { window = '9000 tokens/min'; },"
    "  { rate = '9000 tokens/min'; }, { window = '8/min'; } ); } );"
    "user = { plan = 'p'; };"
    "token = { limits = ( { rate = '8/min'; }, { concurrent = 3; } ); };"
    "channel = { limits = ( { concurrent = 3; }, { window = '9000 tokens/min'; } ); };"
    "global = { limits = ( { concurrent = 3; }, { quota = '1M/hour'; } ); };";

/* The same counters, as far as an express call can take them. */
static const char express_config[] =
    "capacity = { ip = 1; token = 1; user = 600; pool = 1; channel = 2; global = 1; leases = 16; };"
    "plans = ( { name = 'p'; limits = ( { concurrent = 3; }, { quota = '9000 tokens'; },"
    "  { quota = '1M/hour'; }, { rate = '90/min'; }, { window = '8/min'; } ); } );"
    "token = { limits = ( { rate = '8/min'; }, { concurrent = 3; } ); };"
    "channel = { limits = ( { concurrent = 3; } ); };"
    "global = { limits = ( { concurrent = 3; } ); };";

static bool is_express;
static unsigned stop_after, writes;
static bool freezes;
static char user[16];
static slotgate_request request;
/* What the victim was told. */
static struct {
    bool acquired, settled;
} * told;

static void count_write(void)
{
    if (++writes == stop_after)
        (void)raise(freezes ? SIGSTOP : SIGKILL);
}

static void use_a_lease(void)
{
    slotgate_lease lease;
    slotgate_request moved = {.channel = TEXT("second")};
    told->acquired = rig_acquire(&request, &lease) == SLOTGATE_OK;
    slotgate_update(rig.gate, &lease, TOKENS(300));
    if (!is_express)
        slotgate_reroute(rig.gate, &lease, &moved, NULL);
    told->settled = slotgate_settle(rig.gate, &lease, TOKENS(1100), 0) == SLOTGATE_OK;
}

/* A worker that has gone would have its leftovers cleared as a dead one's. */
static void use_a_lease_and_stay(void)
{
    use_a_lease();
    if (writes >= stop_after)
        (void)raise(SIGSTOP);
}

static void be_the_keeper(void)
{
    for (int round = 0; round < 2; round++)
        rig_tend();
    rig_sweep(TIER_TOKEN);
}

/* Returns its pid while it is frozen, 0 once it is killed, and -1 if it had no write that late. */
static pid_t run_victim(void (*work)(void))
{
    int status;
    pid_t pid = fork();
    if (pid == 0) {
        rig_set_clocks();
        close(rig.segment->lock_file);
        stepper_start(count_write, false);
        work();
        _exit(0);
    }
    waitpid(pid, &status, WUNTRACED);
    EXPECT(!WIFSIGNALED(status) || WTERMSIG(status) == SIGKILL);
    return WIFSTOPPED(status) ? pid : WIFSIGNALED(status) ? 0 : -1;
}

static void thaw(pid_t victim)
{
    int status = 0;
    if (victim > 0 && kill(victim, SIGCONT) == 0)
        waitpid(victim, &status, WUNTRACED);
    EXPECT(status == 0 || WIFSTOPPED(status));
}

static void serve_another(uint64_t tokens)
{
    slotgate_lease lease;
    EXPECT(rig_acquire(&request, &lease) == SLOTGATE_OK);
    EXPECT(slotgate_settle(rig.gate, &lease, TOKENS(tokens), 0) == SLOTGATE_OK);
}

static void expect_nothing_held(void)
{
    EXPECT(rig_limit(TIER_USER, user, SEATS).own.used == 0);
    EXPECT(rig_limit(TIER_USER, user, QUOTA).own.held == 0);
    EXPECT(rig_limit(TIER_USER, user, QUOTA).spill.held == 0);
    EXPECT(rig_limit(TIER_TOKEN, "sk", 1).own.used == 0);
    EXPECT(rig_limit(TIER_CHANNEL, "first", 0).own.used == 0);
    EXPECT(rig_limit(TIER_CHANNEL, "second", 0).own.used == 0);
    EXPECT(rig_limit(TIER_GLOBAL, "", 0).own.used == 0);
}

static uint64_t expect_quota_adds_up(void)
{
    struct limit_state quota = rig_limit(TIER_USER, user, QUOTA);
    uint64_t used = quota.own.used + quota.spill.used;
    EXPECT(quota.own.used == (is_express ? used : MIN(used, QUOTA_TOKENS)));
    return used;
}

/* Every record can be taken, so none has been lost. */
static void expect_all_lease_room(void)
{
    slotgate_lease leases[4];
    for (int round = 0; round < 2; round++)
        rig_tend();
    struct segment_statistics statistics = rig_statistics();
    EXPECT(statistics.leases_open + statistics.leases_unbooked == 0);
    for (uint64_t taken = 0; taken < statistics.lease_room; taken++) {
        EXPECT(rig_acquire(REQUEST(0), leases) == SLOTGATE_OK);
        slotgate_cancel(rig.gate, leases);
    }
    rig_tend();
}

static void start_round(void)
{
    rig_advance(120 * SECOND);
    memset(&rig.booked, 0, sizeof rig.booked);
    memset(told, 0, sizeof *told);
    request.user = (slotgate_text){user, (size_t)snprintf(user, sizeof user, "u%u", stop_after)};
}

static void start(int mode)
{
    rig_start(is_express ? express_config : config);
    freezes = mode % 2;
    told = mmap(NULL, sizeof *told, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    request = (slotgate_request){.token = TEXT("sk"),
                                 .channel = TEXT("first"),
                                 .model = TEXT("m"),
                                 .user_plan = TEXT("p"),
                                 .input_tokens = 500,
                                 .ttl_ms = 5000};
}

/* Modes: killed or frozen; on a new key or one in use; and a frozen one thawed before or after its
 * lease has expired. From 8 on, the same for an express call. */
START_TEST(a_worker_stops_at_any_write)
{
    is_express = _i >= 8;
    start(_i);
    bool is_new = _i / 2 % 2, expires = _i / 4 % 2;
    for (stop_after = 1;; stop_after++) {
        start_round();
        uint64_t others = is_new ? 40 : 100;
        if (!is_new) {
            serve_another(60);
            rig_advance(2 * SECOND);
        }
        pid_t victim = run_victim(use_a_lease);
        serve_another(40);
        rig_advance(expires ? 6 * SECOND : 0);
        rig_tend();
        rig_sweep(TIER_USER);
        if (!freezes || expires)
            expect_nothing_held();
        thaw(victim);
        rig_tend();

        expect_nothing_held();
        uint64_t used = expect_quota_adds_up(), own = used - others;
        EXPECT(used == rig.booked.tokens);
        EXPECT(used == rig.booked.charged[SPILL_REJECT] + rig.booked.charged[SPILL_OVERAGE]);
        EXPECT(told->settled
                   ? own == 1100
                   : own == 300 || own == 500 || own == 1100 || (own == 0 && !told->acquired));
        EXPECT(!freezes || expires || told->settled);
        unsigned counted = (is_new ? 1 : 2) + told->acquired;
        unsigned left = rig_admitted(&request, CALL_LIMIT);
        EXPECT(left <= CALL_LIMIT - counted + 1 && left + 1 >= CALL_LIMIT - counted);
        EXPECT(rig_limit(TIER_USER, user, CALLS).own.used >= counted + left);
        expect_all_lease_room();
        if (victim < 0)
            break;
    }
    ck_assert_uint_gt(stop_after, is_express ? 50 : 100);
    printf("crash points: %u writes of a worker\n", stop_after - 1);
}
END_TEST

/* Modes: killed, or frozen and thawed before or after the old segment has been emptied. From 3 on,
 * the same for an express call. */
START_TEST(the_segment_moves_at_any_write)
{
    is_express = _i >= 3;
    _i %= 3;
    start(_i > 0);
    unsigned stride = rig_effort(1) > 1 ? 1 : 5, moves = 0;
    for (stop_after = 1 + _i % stride;; stop_after += stride, moves++) {
        start_round();
        serve_another(60);
        pid_t victim = run_victim(use_a_lease_and_stay);
        rig_move(is_express ? express_config : config);
        serve_another(40);
        if (_i == 2)
            rig_tend();
        thaw(victim);
        rig_tend();
        expect_nothing_held();
        /* The channel that the lease has left keeps at most the estimate. */
        EXPECT(!freezes || is_express || rig_limit(TIER_CHANNEL, "first", 1).own.used <= 600);
        thaw(victim);
        rig_advance(6 * SECOND);
        rig_tend();

        expect_nothing_held();
        uint64_t used = expect_quota_adds_up();
        EXPECT(used == rig.booked.tokens);
        EXPECT(used == rig.booked.charged[SPILL_REJECT] + rig.booked.charged[SPILL_OVERAGE]);
        EXPECT(!freezes || (told->acquired && used == 1200 && (told->settled || _i == 2)));
        uint64_t counted = rig_limit(TIER_USER, user, CALLS).own.used - 2;
        EXPECT(counted >= told->acquired && counted <= 2);
        expect_all_lease_room();
        if (victim < 0)
            break;
    }
    printf("crash points: %u moves of the segment under a worker\n", moves);
}
END_TEST

/* The next daemon finishes ending, freeing and reclaiming what the last one had begun. */
START_TEST(the_keeper_is_killed_at_any_write)
{
    start(0);
    for (stop_after = 1;; stop_after++) {
        start_round();
        slotgate_lease abandoned;
        ck_assert_int_eq(rig_acquire(&request, &abandoned), SLOTGATE_OK);
        serve_another(700);
        rig_advance(70 * SECOND);
        pid_t victim = run_victim(be_the_keeper);
        serve_another(40);
        be_the_keeper();

        expect_nothing_held();
        EXPECT(expect_quota_adds_up() == 1240);
        expect_all_lease_room();
        EXPECT(rig_admitted(&request, 2 * CALL_LIMIT) == CALL_LIMIT - 1);
        if (victim < 0)
            break;
    }
    ck_assert_uint_gt(stop_after, 50);
    printf("crash points: %u writes of the keeper\n", stop_after - 1);
}
END_TEST

SUITE(crash_points)
{
    rig_add_to(tests);
    tcase_add_loop_test(tests, a_worker_stops_at_any_write, 0, 4);
    tcase_add_loop_test(tests, a_worker_stops_at_any_write, 5, 6);
    tcase_add_loop_test(tests, a_worker_stops_at_any_write, 7, 10);
    tcase_add_loop_test(tests, a_worker_stops_at_any_write, 13, 14);
    tcase_add_loop_test(tests, the_segment_moves_at_any_write, 0, 6);
    tcase_add_test(tests, the_keeper_is_killed_at_any_write);
}

#endif
