/* Seeded faults: the caps hold throughout, and in the end all is given back. */
#include <stdio.h>

#include "proto/loan.h"
#include "tests/cluster/runs.h"
#include "tests/cluster/store.h"
#include "tests/cluster/timeline.h"
#include "tests/cluster/trial.h"

#define FAULTS_NS (16 * NS_PER_SECOND)
#define TRAFFIC_NS (24 * NS_PER_SECOND)
#define OUTAGE_MOST_NS (8 * NS_PER_SECOND)
#define SKEW_NS (5 * NS_PER_SECOND)
#define IDLE_MOST_NS (150 * NS_PER_SECOND)
/* A lowered limit is judged once the cluster has been whole for this long, and its length. */
#define LOWERING_NS (3 * NS_PER_SECOND)
#define SETTINGS                                                                                   \
    CLUSTER_SETTINGS                                                                               \
    "capacity = { ip = 9; token = 9; user = 16; pool = 9; channel = 9; leases = 9000; };"

enum { TRIALS = 4, HOSTS_LEAST = 2, HOSTS_MOST = 5 };

struct ordeal {
    struct cluster cluster;
    struct trial trials[TRIALS];
    uint32_t seed;
    uint64_t faults_until, lowered_at;
    unsigned allowed;         /* a bit for each fault that this seed has */
    unsigned reboots, losses; /* of Redis's data */
    double faults_per_second;
    bool tells_all, is_well;
};

static double seconds_now(void)
{
    return (double)timeline_now() / NS_PER_SECOND;
}

G_GNUC_PRINTF(3, 4)
static void fail(struct ordeal *ordeal, const struct trial *trial, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    g_autofree char *text = g_strdup_vprintf(format, values);
    va_end(values);
    printf("seed %u: %s: %s\n", ordeal->seed, trial ? trial->key : "the cluster", text);
    ordeal->is_well = false;
}

static uint64_t any_outage_ns(void)
{
    return luck_between(0, luck_strikes(0.5) ? OUTAGE_MOST_NS : OUTAGE_MOST_NS / 16);
}

static void cut_off(struct ordeal *ordeal G_GNUC_UNUSED, struct host *host)
{
    host_cut_off(host, any_outage_ns());
}

static void stop_daemon(struct ordeal *ordeal G_GNUC_UNUSED, struct host *host)
{
    host_stop_daemon(host, any_outage_ns(), luck_strikes(0.5));
}

/* A reboot forgets what a host has taken of rates and windows. Redis covers for all of that but the
 * reserve, unless it loses its data too. Nor does a rebuild hear of a period from a host for which
 * it is over. */
static void allow_for_losses(struct ordeal *ordeal)
{
    uint32_t reserve = ordeal->cluster.config->cluster.reserve_per_million;
    for (struct trial *trial = ordeal->trials; trial < ordeal->trials + TRIALS; trial++) {
        uint64_t each = ordeal->losses ? trial->cap : loan_reserve_of(trial->cap, reserve);
        if (trial->kind <= KIND_WINDOW)
            trial->slack = MAX(trial->slack, ordeal->reboots * each);
        trial->unjudged_ns = ordeal->losses ? SKEW_NS : 0;
    }
}

static void reboot(struct ordeal *ordeal, struct host *host)
{
    ordeal->reboots++;
    host_reboot(host, any_outage_ns());
}

static void flush(struct ordeal *ordeal, struct host *host G_GNUC_UNUSED)
{
    ordeal->losses++;
    store_flush();
}

static void take_snapshot(struct ordeal *ordeal G_GNUC_UNUSED, struct host *host G_GNUC_UNUSED)
{
    store_take_snapshot();
}

static void roll_back(struct ordeal *ordeal, struct host *host G_GNUC_UNUSED)
{
    ordeal->losses++;
    store_restore_snapshot();
}

static void fail_over(struct ordeal *ordeal, struct host *host G_GNUC_UNUSED)
{
    ordeal->losses++;
    store_restore_snapshot();
    cluster_change_history(&ordeal->cluster);
}

static void restart_redis(struct ordeal *ordeal, struct host *host G_GNUC_UNUSED)
{
    uint64_t outage_ns = any_outage_ns();
    for (unsigned i = 0; i < ordeal->cluster.host_count; i++)
        host_cut_off(&ordeal->cluster.hosts[i], outage_ns);
    ordeal->losses++;
    store_flush();
    cluster_change_history(&ordeal->cluster);
}

static double any_chance(double most)
{
    return luck_strikes(0.5) ? most * g_random_double() : 0;
}

static void spoil_network(struct ordeal *ordeal, struct host *host G_GNUC_UNUSED)
{
    ordeal->cluster.hazards =
        (struct hazards){any_chance(0.05), any_chance(0.05), any_chance(0.05), any_chance(1),
                         (uint64_t)any_chance(100 * NS_PER_MS)};
}

static void change_limit(struct ordeal *ordeal, struct host *host G_GNUC_UNUSED)
{
    struct trial *trial = &ordeal->trials[luck_between(0, TRIALS - 1)];
    trial->amount = luck_between(trial->amount / 2 + 1, MIN(trial->amount * 2, trial->cap * 3 / 2));
    trial->cap = MAX(trial->cap, trial->amount);
    /* Hosts that differ on a burst differ on who is to repay what is owed. */
    if (trial->kind == KIND_RATE)
        trial->slack = MAX(trial->slack, trial->cap - trial->amount);
    ordeal->lowered_at = timeline_now();
    struct config *config = trials_config(ordeal->trials, TRIALS, SETTINGS);
    cluster_reload(&ordeal->cluster, config);
    config_unref(config);
    if (ordeal->tells_all)
        printf("        %s is %" G_GUINT64_FORMAT "\n", trial->key, trial->amount);
}

static const struct {
    const char *name;
    void (*strike)(struct ordeal *, struct host *);
} faults[] = {
    {"cut off", cut_off},
    {"daemon stopped", stop_daemon},
    {"rebooted", reboot},
    {"flushed", flush},
    {"snapshot", take_snapshot},
    {"rolled back", roll_back},
    {"failed over", fail_over},
    {"network", spoil_network},
    {"limit changed", change_limit},
    {"Redis restarted", restart_redis},
};

/* Only a host that has not rebooted can tell that Redis has gone back under the same history. */
static unsigned choose_faults(void)
{
    unsigned chosen = g_random_int(), clashing = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(faults); i++)
        if (faults[i].strike == reboot || faults[i].strike == roll_back)
            clashing |= 1U << i;
    unsigned first = clashing & -clashing;
    if ((chosen & clashing) == clashing)
        chosen &= ~(chosen >> 31 ? first : clashing - first);
    return chosen;
}

static void on_fault(void *subject)
{
    struct ordeal *ordeal = subject;
    if (timeline_now() >= ordeal->faults_until)
        return;
    uint64_t fault = luck_between(0, G_N_ELEMENTS(faults) - 1);
    uint64_t host = luck_between(0, ordeal->cluster.host_count - 1);
    if (ordeal->allowed >> fault & 1) {
        if (ordeal->tells_all)
            printf("%7.3f %s (host %d)\n", seconds_now(), faults[fault].name, (int)host);
        faults[fault].strike(ordeal, &ordeal->cluster.hosts[host]);
        allow_for_losses(ordeal);
    }
    timeline_after(luck_gap_ns(ordeal->faults_per_second), on_fault, ordeal);
}

static void run_watching_caps(struct ordeal *ordeal, uint64_t span_ns)
{
    for (uint64_t end = timeline_now() + span_ns; timeline_now() < end;) {
        timeline_run_for(NS_PER_SECOND / 10);
        if (!cluster_is_healthy(&ordeal->cluster))
            ordeal->cluster.troubled_at = timeline_now();
        uint64_t calm_ns = timeline_now() - MAX(ordeal->lowered_at, ordeal->cluster.troubled_at);
        for (struct trial *trial = ordeal->trials; trial < ordeal->trials + TRIALS; trial++)
            if (calm_ns > LOWERING_NS + trial->length_ns)
                trial->cap = trial->amount;
    }
}

static void choose_trial(struct trial *trial, enum kind kind)
{
    static const char *const names[] = {"", "rate", "window", "seats", "quota"};
    static const uint64_t sizes[] = {1, 3, 20, 150};
    uint64_t size = sizes[luck_between(0, G_N_ELEMENTS(sizes) - 1)];
    bool is_of_tokens = kind != KIND_CONCURRENT && luck_strikes(0.5);
    *trial = (struct trial){
        .kind = kind,
        .is_of_tokens = is_of_tokens,
        .amount = size * (is_of_tokens ? TOKENS_ESTIMATED : 1) * (kind == KIND_QUOTA ? 5 : 1),
        .length_ns = kind <= KIND_WINDOW ? NS_PER_SECOND << luck_between(0, 4) : 0,
        .pattern = (enum pattern)luck_between(0, PATTERN_COUNT - 1),
        .pausing = any_chance(1)};
    g_strlcpy(trial->key, names[kind], sizeof trial->key);
    trial->per_second = trial_full_pace(trial, FAULTS_NS) * (0.5 + 2.5 * g_random_double());
    if (trial->length_ns > 4 * NS_PER_SECOND)
        trial->per_second *= 4;
}

static uint64_t count_stakes(const struct cluster *cluster)
{
    uint64_t count = 0;
    for (unsigned i = 0; i < cluster->host_count; i++)
        count += borrower_standing(cluster->hosts[i].borrower).stakes.watched;
    return count;
}

static void await_rest(struct ordeal *ordeal)
{
    uint64_t end = timeline_now() + IDLE_MOST_NS;
    do
        run_watching_caps(ordeal, 2 * OUTAGE_MOST_NS);
    while (count_stakes(&ordeal->cluster) && timeline_now() < end);
    if (count_stakes(&ordeal->cluster))
        fail(ordeal, NULL, "%d stakes are left", (int)count_stakes(&ordeal->cluster));
    /* A lowered rate may owe more than its burst, and refill for longer than hosts watch it. */
    run_watching_caps(ordeal, 2 * OUTAGE_MOST_NS);
    if (!cluster_is_healthy(&ordeal->cluster))
        fail(ordeal, NULL, "it has not recovered");
    if (store_keys_without_ttl())
        fail(ordeal, NULL, "a key never expires");
}

static uint64_t refusals_of(struct trial *trial, uint64_t calls, uint64_t amount)
{
    uint64_t before = trial->refusals;
    while (calls--)
        trial_call(trial, trial->cluster->hosts, amount);
    timeline_run_for(2 * CALL_MOST_NS);
    return trial->refusals - before;
}

/* Hosts with no stake answer no recall, so one host gets it all only if nothing is stranded. */
static void claim_all(struct ordeal *ordeal, struct trial *trial)
{
    const struct host *host = ordeal->cluster.hosts;
    uint64_t period = (host->machine.unix_ns + timeline_now()) / QUOTA_PERIOD_NS;
    uint64_t kept =
        trial->kind != KIND_QUOTA
            ? loan_reserve_of(trial->amount, host->machine.config->cluster.reserve_per_million)
        : period == trial->period ? trial->used_in_period
                                  : 0;
    uint64_t left = amount_left(trial->amount, kept);
    bool is_of_seats = trial->kind == KIND_CONCURRENT;
    if (left && refusals_of(trial, is_of_seats ? left : 1, is_of_seats ? 1 : left))
        fail(ordeal, trial, "one host cannot have the %" G_GUINT64_FORMAT " that are free", left);
    if (trial->kind == KIND_QUOTA && !refusals_of(trial, 1, 1))
        fail(ordeal, trial, "usage has been lost");
}

static void judge_trial(struct ordeal *ordeal, const struct trial *trial)
{
    struct ruling ruling = judge(trial->kind, trial->length_ns, trial->admissions);
    if (judge_finds_breach(ruling))
        fail(ordeal, trial, "%.2f%% of the limit at %.3f s", 100 * ruling.fullest,
             (double)ruling.at / NS_PER_SECOND);
    if (ordeal->tells_all)
        printf("%s of %" G_GUINT64_FORMAT " in %d s, pattern %d, %.1f calls/s: %u admitted, "
               "longest wait %.0f ms\n",
               trial->key, trial->amount, (int)(trial->length_ns / NS_PER_SECOND), trial->pattern,
               trial->per_second, trial->admissions->len,
               (double)trial->longest_trip_ns / NS_PER_MS);
}

/* A quota's period ends during the faults, or never. */
static void begin(struct ordeal *ordeal)
{
    for (size_t i = 0; i < TRIALS; i++)
        choose_trial(&ordeal->trials[i], KIND_RATE + i);
    struct config *config = trials_config(ordeal->trials, TRIALS, SETTINGS);
    uint64_t unix_ns = NOON_UNIX_NS - (luck_strikes(0.5) ? luck_between(SKEW_NS, FAULTS_NS) : 0);
    cluster_open(&ordeal->cluster, luck_between(HOSTS_LEAST, HOSTS_MOST), config, unix_ns, SKEW_NS);
    config_unref(config);
    while (!cluster_is_healthy(&ordeal->cluster))
        timeline_run_for(NS_PER_SECOND);
    store_take_snapshot();
    for (size_t i = 0; i < TRIALS; i++)
        trial_start(&ordeal->trials[i], &ordeal->cluster, NULL, TRAFFIC_NS);
    ordeal->faults_until = timeline_now() + FAULTS_NS;
    ordeal->allowed = choose_faults();
    ordeal->faults_per_second = 0.5 + 2 * g_random_double();
    timeline_after(luck_gap_ns(ordeal->faults_per_second), on_fault, ordeal);
}

bool run_ordeal(uint32_t seed, bool tells_all)
{
    struct ordeal ordeal = {.seed = seed, .tells_all = tells_all, .is_well = true};
    uint64_t commands = store_load().commands, admitted = 0;
    timeline_start(seed);
    begin(&ordeal);
    run_watching_caps(&ordeal, FAULTS_NS);
    ordeal.cluster.hazards = (struct hazards){0};
    run_watching_caps(&ordeal, TRAFFIC_NS - FAULTS_NS);
    await_rest(&ordeal);
    for (size_t i = 0; i < TRIALS; i++)
        claim_all(&ordeal, &ordeal.trials[i]);
    cluster_close(&ordeal.cluster);
    for (size_t i = 0; i < TRIALS; i++) {
        judge_trial(&ordeal, &ordeal.trials[i]);
        admitted += ordeal.trials[i].admissions->len;
        trial_clear(&ordeal.trials[i]);
    }
    printf("seed %u: %s: %u hosts, %" G_GUINT64_FORMAT " admitted, %" G_GUINT64_FORMAT
           " commands\n",
           seed, ordeal.is_well ? "ok" : "FAILED", ordeal.cluster.host_count, admitted,
           store_load().commands - commands);
    return ordeal.is_well;
}
