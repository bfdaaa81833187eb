/* Slotgate, through its installed header and shared library. Every call fills in a decision. */
#include <slotgate.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/bench/contender.h"

enum { FULL_PAUSE_US = 500 };

static const slotgate_usage usage = {.input_tokens = 900, .output_tokens = 100};

static slotgate *gate;
static slotgate_request request;
static slotgate_decision decision;
static unsigned worker;

static void open_gate(const struct setting *setting)
{
    worker = setting->worker;
    if (slotgate_open(setting->place, &gate) != SLOTGATE_OK)
        give_up("slotgate_open", slotgate_last_error());
}

static void open_for_usage(const struct setting *setting)
{
    open_gate(setting);
    request.model = slotgate_string("house-7b");
    request.input_tokens = 900;
    request.output_tokens = 500;
}

static inline const slotgate_request *request_of(const struct arrival *arrival)
{
    request.ip = (slotgate_text){arrival->ip, arrival->ip_size};
    request.token = (slotgate_text){arrival->token, TOKEN_SIZE};
    request.user = (slotgate_text){arrival->user, arrival->user_size};
    request.channel = (slotgate_text){arrival->channel, CHANNEL_SIZE};
    return &request;
}

static inline bool is(int result, int expected)
{
    if (__builtin_expect(result != expected, 0))
        give_up(result < 0 ? "error" : "unexpected decision", result < 0 ? slotgate_last_error()
                                                              : result
                                                                  ? slotgate_reason_name(result)
                                                                  : "admitted");
    return true;
}

static inline bool check(const struct arrival *arrival)
{
    return is(slotgate_check(gate, request_of(arrival), &decision), SLOTGATE_OK);
}

static inline bool refusal(const struct arrival *arrival)
{
    return is(slotgate_check(gate, request_of(arrival), &decision), SLOTGATE_RATE);
}

static inline bool lease(const struct arrival *arrival)
{
    slotgate_lease held;
    return is(slotgate_acquire(gate, request_of(arrival), &decision, &held), SLOTGATE_OK) &&
           is(slotgate_settle(gate, &held, &usage, 0), SLOTGATE_OK);
}

/* Goes as fast as the daemon books. */
static inline bool patient_lease(const struct arrival *arrival)
{
    slotgate_lease held;
    int result;
    while ((result = slotgate_acquire(gate, request_of(arrival), NULL, &held)) == SLOTGATE_FULL)
        usleep(FULL_PAUSE_US);
    return is(result, SLOTGATE_OK) && is(slotgate_settle(gate, &held, &usage, 0), SLOTGATE_OK);
}

static inline bool consume(const struct arrival *arrival)
{
    static unsigned serial;
    static char id[32];
    snprintf(id, sizeof id, "request-%u-%u", worker, serial++);
    request.id = slotgate_string(id);
    return is(slotgate_consume(gate, request_of(arrival), &usage), SLOTGATE_OK);
}

DEFINE_RUN(check)
DEFINE_RUN(refusal)
DEFINE_RUN(lease)
DEFINE_RUN(patient_lease)
DEFINE_RUN(consume)

static struct tally run_watched(const struct arrival *arrivals, size_t count)
{
    struct tally tally = {0};
    uint64_t before_ns = monotonic_ns();
    for (size_t i = 0; i < count; i++) {
        tally.expected += check(&arrivals[i]);
        uint64_t after_ns = monotonic_ns();
        if (after_ns - before_ns > tally.longest_ns)
            tally.longest_ns = after_ns - before_ns;
        before_ns = after_ns;
    }
    return tally;
}

const struct contender gate_contenders[] = {
    {"check", open_gate, run_check},
    {"refusal", open_gate, run_refusal},
    {"watched", open_gate, run_watched},
    {"lease", open_for_usage, run_lease},
    {"patient-lease", open_for_usage, run_patient_lease},
    {"consume", open_for_usage, run_consume},
    {0},
};
