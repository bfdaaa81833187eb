/* A worker that makes seeded calls until it is killed, and notes each outcome on the board.
 * Usage: worker BOARD CHAIR LIFE SEED. SIGUSR1 and SIGUSR2 have it killed or stopped a random few
 * microseconds later, which on any number of cores is most often inside a call. */
#include <fcntl.h>
#include <signal.h>
#include <slotgate.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "tests/torture/board.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define CALL(expression) (enter_call(), leave_call(expression))

enum {
    BURST_STEPS = 100,
    REST_US = 2000,
    FUSE_MOST_NS = 150000,
    SHORT_TTL_MS = 30,
    KEY_ROOM = 64,
};

/* The last lane ends each of its leases within a step. */
enum { HELD_LANES = LANES - 1 };

static struct board *board;
static struct chair *chair;
static slotgate *gate;
static char token[KEY_ROOM];
static unsigned short randomness[3];
static timer_t fuses[2];
static _Atomic long fuse_ns = 1;
static _Atomic bool fuse_is_lit;

static struct held {
    slotgate_lease lease;
    uint64_t before; /* the lane's sum without this lease */
    bool open;
} helds[LANES];

static unsigned below(unsigned bound)
{
    return (unsigned)nrand48(randomness) % bound;
}

static void enter_call(void)
{
    chair->in_call = true;
}

static int leave_call(int result)
{
    chair->in_call = false;
    return result;
}

static void require(bool holds, const char *what, int result)
{
    if (holds)
        return;
    (void)fprintf(stderr, "torture worker: %s: %d: %s\n", what, result, slotgate_last_error());
    _exit(1);
}

static bool admits(int result)
{
    require(result >= 0, "a decision failed", result);
    chair->refused += result > 0;
    chair->full += result == SLOTGATE_FULL;
    return result == SLOTGATE_OK;
}

static slotgate_text numbered(char room[KEY_ROOM], const char *prefix, uint64_t number)
{
    (void)snprintf(room, KEY_ROOM, "%s%lu", prefix, number);
    return slotgate_string(room);
}

static slotgate_usage random_usage(void)
{
    return (slotgate_usage){.input_tokens = 1 + below(3000), .output_tokens = 1 + below(1000)};
}

static slotgate_request request_for(slotgate_text user, slotgate_usage estimate)
{
    return (slotgate_request){.token = slotgate_string(token),
                              .user = user,
                              .model = slotgate_string("m"),
                              .input_tokens = estimate.input_tokens,
                              .output_tokens = estimate.output_tokens};
}

/* --- Calls, with their notes --- */

static void expect_booking(unsigned lane, slotgate_usage usage)
{
    chair->lanes[lane].maybe =
        helds[lane].before + BOOKED_REQUEST + usage.input_tokens + usage.output_tokens;
}

static bool confirm(unsigned lane, bool happened)
{
    struct lane *notes = &chair->lanes[lane];
    if (happened)
        notes->sure = notes->maybe;
    else
        notes->maybe = notes->sure;
    return happened;
}

/* A check where `lease` is NULL. Refused calls must leave nothing in the witness's quota. */
static bool decide_with_witness(slotgate_request request, slotgate_lease *lease)
{
    slotgate_extra witness = {slotgate_string("witness"), slotgate_string("all")};
    request.extras = &witness;
    request.extra_count = 1;
    chair->trying_witness = true;
    bool admitted = admits(CALL(lease ? slotgate_acquire(gate, &request, NULL, lease)
                                      : slotgate_check(gate, &request, NULL)));
    chair->witnessed += admitted;
    chair->trying_witness = false;
    return admitted;
}

static bool acquire(unsigned lane, slotgate_request request)
{
    helds[lane].before = chair->lanes[lane].sure;
    expect_booking(lane, (slotgate_usage){.input_tokens = request.input_tokens,
                                          .output_tokens = request.output_tokens});
    return helds[lane].open = confirm(lane, decide_with_witness(request, &helds[lane].lease));
}

static bool should_resend(int result)
{
    bool lacks_room = result == SLOTGATE_ERROR_SYSTEM && strstr(slotgate_last_error(), "no room");
    bool unanswered =
        result == SLOTGATE_ERROR_NO_DAEMON || result == SLOTGATE_ERROR_TIMEOUT || lacks_room;
    require(unanswered || result == SLOTGATE_OK, "usage was not taken", result);
    if (unanswered)
        usleep(REST_US);
    return unanswered;
}

static void settle(unsigned lane, slotgate_usage usage, int flags)
{
    expect_booking(lane, usage);
    while (should_resend(CALL(slotgate_settle(gate, &helds[lane].lease, &usage, flags))))
        continue;
    helds[lane].open = !confirm(lane, true);
}

/* Two readings that agree show seats that were all held at one moment between them. */
static void count_seats(unsigned team)
{
    uint64_t first[CHAIRS][LANES];
    int taken = 0;
    for (unsigned i = 0; i < CHAIRS * LANES; i++)
        first[i / LANES][i % LANES] = board->chairs[i / LANES].lanes[i % LANES].seat;
    for (unsigned i = 0; i < CHAIRS * LANES; i++) {
        struct chair *other = &board->chairs[i / LANES];
        uint64_t seat = first[i / LANES][i % LANES];
        taken +=
            seat && seat % TEAMS == team && !other->doomed && other->lanes[i % LANES].seat == seat;
    }
    require(taken <= TEAM_SEATS, "too many seats are held", taken);
}

/* --- Steps --- */

static void open_team_lease(unsigned lane)
{
    char user[KEY_ROOM];
    unsigned team = below(TEAMS);
    slotgate_request request = request_for(numbered(user, "team-", team), random_usage());
    request.group = slotgate_string("providers");
    if (!acquire(lane, request))
        return;
    chair->lanes[lane].seat = ((uint64_t)getpid() << 32 | chair->steps) * TEAMS + team;
    count_seats(team);
}

static void update_lease(unsigned lane)
{
    slotgate_usage usage = random_usage();
    expect_booking(lane, usage);
    int result = CALL(slotgate_update(gate, &helds[lane].lease, &usage));
    require(confirm(lane, result == SLOTGATE_OK), "an update failed", result);
}

static void end_lease(unsigned lane)
{
    struct held *held = &helds[lane];
    unsigned way = below(8);
    chair->lanes[lane].seat = 0;
    if (way > 1) {
        settle(lane, random_usage(), 0);
        return;
    }
    if (way == 0)
        expect_booking(lane, (slotgate_usage){0});
    int result = CALL(way == 0 ? slotgate_cancel(gate, &held->lease)
                               : slotgate_abandon(gate, &held->lease, false));
    require(confirm(lane, result == SLOTGATE_OK), "a lease did not end", result);
    held->open = false;
}

static void step_team_lease(void)
{
    slotgate_request elsewhere = {.group = slotgate_string("providers")};
    unsigned lane = below(HELD_LANES), choice = below(8);
    if (!helds[lane].open)
        open_team_lease(lane);
    else if (choice == 0)
        admits(CALL(slotgate_reroute(gate, &helds[lane].lease, &elsewhere, NULL)));
    else if (choice < 3)
        update_lease(lane);
    else
        end_lease(lane);
}

static void step_team_check(void)
{
    char user[KEY_ROOM];
    decide_with_witness(request_for(numbered(user, "team-", below(TEAMS)), random_usage()), NULL);
}

/* With no witness, a rate or a window takes the express check. */
static void step_cap(void)
{
    char user[KEY_ROOM];
    unsigned cap = below(CAPS);
    uint64_t index = (uint64_t)cap * ROUNDS + board->round;
    slotgate_request request = {.user = numbered(user, "cap-", index)};
    slotgate_usage usage = {.input_tokens = CAP_LEASE_TOKENS};
    chair->trying_cap = index + 1;
    bool admitted = cap == CAP_TOKENS  ? acquire(HELD_LANES, request_for(request.user, usage))
                    : cap == CAP_QUOTA ? decide_with_witness(request, NULL)
                                       : admits(CALL(slotgate_check(gate, &request, NULL)));
    board->admitted[index] += admitted;
    chair->trying_cap = 0;
    if (admitted && cap == CAP_TOKENS)
        settle(HELD_LANES, usage, 0);
}

/* Keys that soon go idle: a few that come back, or in a flood ever new ones. */
static void step_passer_by(void)
{
    char ip[KEY_ROOM], stranger[KEY_ROOM], user[KEY_ROOM];
    unsigned number = below(board->flooding ? 1U << 30 : 100);
    (void)snprintf(ip, sizeof ip, "100.%u.%u.%u", number >> 16 & 255, number >> 8 & 255,
                   number & 255);
    slotgate_request request = {.user = numbered(user, "passer-", number)};
    if (below(2))
        request.ip = slotgate_string(ip);
    if (below(2))
        request.token = numbered(stranger, "sk-torture-secret-passer-", number);
    admits(CALL(slotgate_check(gate, &request, NULL)));
}

static void consume(void)
{
    char user[KEY_ROOM], id[KEY_ROOM];
    slotgate_usage usage = random_usage();
    slotgate_request request = request_for(numbered(user, "team-", below(TEAMS)), usage);
    request.id = numbered(id, "call-", chair->steps);
    helds[HELD_LANES].before = chair->lanes[HELD_LANES].sure;
    expect_booking(HELD_LANES, usage);
    while (should_resend(CALL(slotgate_consume(gate, &request, &usage))))
        continue;
    confirm(HELD_LANES, true);
}

/* The settle comes after an abandon, or races with the lease's expiry. */
static void settle_late(void)
{
    slotgate_request request = request_for(slotgate_string("late"), random_usage());
    request.ttl_ms = SHORT_TTL_MS;
    if (!acquire(HELD_LANES, request))
        return;
    if (below(8))
        CALL(slotgate_abandon(gate, &helds[HELD_LANES].lease, false));
    else
        usleep(below(5 * SHORT_TTL_MS * 1000));
    settle(HELD_LANES, random_usage(), 0);
}

static void step_on_socket(void)
{
    unsigned choice = below(3);
    chair->on_socket = true;
    if (choice == 0)
        consume();
    else if (choice == 1)
        settle_late();
    else if (acquire(HELD_LANES, request_for(slotgate_string("durable"), random_usage())))
        settle(HELD_LANES, random_usage(), SLOTGATE_DURABLE);
    chair->on_socket = false;
}

/* --- The process --- */

static void light_fuse(int number)
{
    struct itimerspec soon = {.it_value.tv_nsec = fuse_ns};
    fuse_is_lit = true;
    timer_settime(fuses[number == SIGUSR2], 0, &soon, NULL);
}

static void prepare_fuse(int asked_by, int sends)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = sends};
    int result = timer_create(CLOCK_MONOTONIC, &event, &fuses[asked_by == SIGUSR2]);
    require(result == 0, "no timer", result);
    sigaction(asked_by, &(struct sigaction){.sa_handler = light_fuse}, NULL);
}

static _Noreturn void work(void)
{
    static void (*const steps[])(void) = {step_team_lease, step_team_lease, step_team_lease,
                                          step_team_check, step_cap,        step_cap,
                                          step_cap,        step_passer_by,  step_passer_by};
    for (;;) {
        fuse_ns = 1 + below(FUSE_MOST_NS);
        for (unsigned i = 0; i < BURST_STEPS; i++, chair->steps++)
            steps[below(COUNT_OF(steps))]();
        if (atomic_exchange(&fuse_is_lit, false))
            continue;
        if (below(8) == 0)
            step_on_socket();
        else
            usleep(REST_US);
    }
}

int main(int count, char **words)
{
    require(count == 5, "usage: worker BOARD CHAIR LIFE SEED", count);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED,
                 open(words[1], O_RDWR | O_CLOEXEC), 0);
    require(board != MAP_FAILED, "no board", 0);
    chair = &board->chairs[strtoul(words[2], NULL, 10) % CHAIRS];
    numbered(token, "sk-torture-secret-", strtoul(words[3], NULL, 10));
    uint64_t seed = strtoul(words[4], NULL, 10);
    memcpy(randomness, &seed, sizeof randomness);
    prepare_fuse(SIGUSR1, SIGKILL);
    prepare_fuse(SIGUSR2, SIGSTOP);
    chair->steps = 1;
    int result = CALL(slotgate_open(NULL, &gate));
    require(result == SLOTGATE_OK, "the gate did not open", result);
    work();
}
