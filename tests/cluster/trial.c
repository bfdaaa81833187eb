/* Makes calls through the library, and records what is admitted. */
#include "tests/cluster/trial.h"

#include "client/engine/call.h"
#include "client/engine/loan.h"
#include "tests/cluster/timeline.h"

#define MOVE_NS (3 * NS_PER_SECOND)
#define SKEW 0.9

struct caller {
    struct trial *trial;
    struct host *host; /* NULL on the single host */
    struct machine *machine;
    unsigned boot;
    uint64_t began, estimate, usage, length_ns;
    bool pauses, has_waited, passed_alone;
    guint admission;
    slotgate_lease lease;
};

/* A worker that would sleep through a trip returns here instead, and goes on later from where it
 * was. The linker puts these two in the library's way. */
static struct {
    uint64_t began; /* on the host's clock, or 0 */
    struct sleeper sleeper;
} trip;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __real_call_decide(struct call *call);

int __wrap_call_decide(struct call *call)
{
    call->worker->trip_began = trip.began;
    return __real_call_decide(call);
}

void __wrap_loan_wait(const struct worker *worker G_GNUC_UNUSED, struct cell *loan,
                      uint32_t answers, uint64_t wait_ns G_GNUC_UNUSED)
{
    trip.sleeper = (struct sleeper){.loan = loan, .answers = answers};
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void write_limit(GString *text, const struct trial *trial)
{
    unsigned long long amount = trial->amount, length_ms = trial->length_ns / NS_PER_MS;
    const char *unit = trial->is_of_tokens ? "tokens" : "requests";
    if (trial->kind == KIND_CONCURRENT)
        g_string_append_printf(text, "concurrent = %llu", amount);
    else if (trial->kind == KIND_QUOTA)
        g_string_append_printf(text, "quota = \"%llu %s/hour\"", amount, unit);
    else
        g_string_append_printf(text, "%s = \"%llu %s/%llums\"",
                               trial->kind == KIND_RATE ? "rate" : "window", amount, unit,
                               length_ms);
}

struct config *trials_config(const struct trial *trials, size_t count, const char *settings)
{
    g_autoptr(GString) text = g_string_new("user = { keys = (");
    for (size_t i = 0; i < count; i++) {
        g_string_append_printf(text, "%s{ key = \"%s\"; limits = ({", i ? "," : "", trials[i].key);
        write_limit(text, &trials[i]);
        g_string_append(text, "}); }\n");
    }
    g_string_append_printf(text, "); };\n%s", settings);
    return machine_read_config(text->str);
}

double trial_full_pace(const struct trial *trial, uint64_t span_ns)
{
    double size = trial->is_of_tokens ? (TOKENS_LEAST + TOKENS_MOST) / 2.0 : 1;
    uint64_t lasts_ns = trial->kind == KIND_QUOTA        ? span_ns
                        : trial->kind == KIND_CONCURRENT ? (CALL_LEAST_NS + CALL_MOST_NS) / 2
                                                         : trial->length_ns;
    return (double)trial->amount / size * NS_PER_SECOND / (double)lasts_ns;
}

static bool takes_lease(const struct trial *trial)
{
    return trial->is_of_tokens || trial->kind == KIND_CONCURRENT;
}

static int decide(struct caller *caller, slotgate_decision *decision)
{
    const struct trial *trial = caller->trial;
    slotgate_request request = {.user = {trial->key, strlen(trial->key)}, .no_sleep = true};
    *(trial->is_of_tokens ? &request.input_tokens : &request.requests) = caller->estimate;
    slotgate *gate = machine_enter(caller->machine);
    trip.began =
        caller->has_waited && !caller->pauses ? caller->machine->uptime_ns + caller->began : 0;
    int result = takes_lease(trial) ? slotgate_acquire(gate, &request, decision, &caller->lease)
                                    : slotgate_check(gate, &request, decision);
    if (result < 0 || result == SLOTGATE_FULL)
        g_error("%s: %s", trial->key, result < 0 ? slotgate_last_error() : "the segment is full");
    return result;
}

static struct admission *admission_of(const struct caller *caller)
{
    return &g_array_index(caller->trial->admissions, struct admission, caller->admission);
}

static void count_usage(const struct caller *caller)
{
    struct trial *trial = caller->trial;
    *(caller->host ? &trial->used : &trial->used_alone) += caller->usage;
    if (caller->host && admission_of(caller)->period == trial->period)
        trial->used_in_period += caller->usage;
}

/* A call that a reboot has ended is never booked, and is taken to have used nothing. */
static void on_call_end(void *subject)
{
    g_autofree struct caller *caller = subject;
    if (caller->boot != caller->machine->boots) {
        admission_of(caller)->amount = 0;
        return;
    }
    slotgate_usage usage = {.input_tokens = caller->usage};
    if (slotgate_settle(machine_enter(caller->machine), &caller->lease, &usage, 0) < 0)
        g_error("%s", slotgate_last_error());
    count_usage(caller);
}

static void record(struct caller *caller)
{
    struct trial *trial = caller->trial;
    uint64_t now = timeline_now();
    struct admission admission = {now,
                                  now + caller->length_ns,
                                  MIN(caller->estimate, caller->usage),
                                  trial->cap,
                                  trial->slack,
                                  (uint32_t)((caller->machine->unix_ns + now) / QUOTA_PERIOD_NS)};
    if (trial->kind == KIND_QUOTA &&
        (caller->machine->unix_ns + now + trial->unjudged_ns) / QUOTA_PERIOD_NS > admission.period)
        admission.slack += trial->cap;
    caller->admission = trial->admissions->len;
    g_array_append_val(trial->admissions, admission);
    if (admission.period > trial->period) {
        trial->period = admission.period;
        trial->used_in_period = 0;
    }
}

static void admit(struct caller *caller)
{
    if (caller->host)
        record(caller);
    if (takes_lease(caller->trial)) {
        timeline_after(caller->length_ns, on_call_end, caller);
        return;
    }
    count_usage(caller);
    g_free(caller);
}

static void on_attempt(void *subject);

static void wait_for_trip(struct caller *caller, const slotgate_decision *decision)
{
    caller->trial->trips += !caller->has_waited;
    caller->has_waited = true;
    host_ring(caller->host);
    if (caller->pauses) {
        timeline_after((uint64_t)(decision->pause * NS_PER_SECOND), on_attempt, caller);
        return;
    }
    trip.sleeper.until = caller->began + TRIP_NS;
    trip.sleeper.wake = on_attempt;
    trip.sleeper.subject = caller;
    host_add_sleeper(caller->host, trip.sleeper);
}

static void on_attempt(void *subject)
{
    struct caller *caller = subject;
    struct trial *trial = caller->trial;
    slotgate_decision decision = {0};
    int result =
        caller->boot == caller->machine->boots ? decide(caller, &decision) : SLOTGATE_UNAVAILABLE;
    trial->longest_trip_ns = MAX(trial->longest_trip_ns, timeline_now() - caller->began);
    if (result == SLOTGATE_OK) {
        admit(caller);
    } else if (decision.pause > 0) {
        wait_for_trip(caller, &decision);
    } else {
        trial->refusals++;
        trial->wrong_refusals += caller->passed_alone;
        g_free(caller);
    }
}

static bool passes_alone(const struct caller *model)
{
    slotgate_decision decision;
    g_autofree struct caller *caller = g_memdup2(model, sizeof *model);
    caller->host = NULL;
    caller->machine = model->trial->single;
    caller->boot = caller->machine->boots;
    if (decide(caller, &decision) != SLOTGATE_OK)
        return false;
    admit(g_steal_pointer(&caller));
    return true;
}

static void begin_call(struct trial *trial, struct host *host, uint64_t estimate, uint64_t usage)
{
    struct caller *caller = g_new(struct caller, 1);
    *caller = (struct caller){.trial = trial,
                              .host = host,
                              .machine = &host->machine,
                              .boot = host->machine.boots,
                              .began = timeline_now(),
                              .estimate = estimate,
                              .usage = usage,
                              .length_ns = luck_between(CALL_LEAST_NS, CALL_MOST_NS),
                              .pauses = luck_strikes(trial->pausing)};
    trial->calls++;
    caller->passed_alone = trial->single && passes_alone(caller);
    on_attempt(caller);
}

void trial_call(struct trial *trial, struct host *host, uint64_t amount)
{
    begin_call(trial, host, amount, amount);
}

/* A tenth of the hosts are favoured, or at least one. */
static struct host *choose_host(const struct trial *trial)
{
    uint64_t count = trial->cluster->host_count, favoured = MAX(count / 10, 1);
    uint64_t index = luck_between(0, favoured - 1);
    if (trial->pattern == PATTERN_MOVING)
        index = (index + timeline_now() / MOVE_NS * favoured) % count;
    else if (trial->pattern == PATTERN_EVEN)
        index = luck_between(0, count - 1);
    else if (!luck_strikes(SKEW))
        index = luck_between(favoured, count - 1);
    return &trial->cluster->hosts[index];
}

static void on_arrival(void *subject)
{
    struct trial *trial = subject;
    if (timeline_now() >= trial->ends_at)
        return;
    if (trial->is_of_tokens)
        begin_call(trial, choose_host(trial), TOKENS_ESTIMATED,
                   luck_between(TOKENS_LEAST, TOKENS_MOST));
    else
        trial_call(trial, choose_host(trial), 1);
    timeline_after(luck_gap_ns(trial->per_second), on_arrival, trial);
}

void trial_start(struct trial *trial, struct cluster *cluster, struct machine *single,
                 uint64_t span_ns)
{
    trial->cluster = cluster;
    trial->single = single;
    trial->cap = trial->amount;
    trial->ends_at = timeline_now() + span_ns;
    trial->admissions = g_array_new(false, false, sizeof(struct admission));
    timeline_after(luck_gap_ns(trial->per_second), on_arrival, trial);
}

void trial_clear(struct trial *trial)
{
    g_array_unref(trial->admissions);
}
