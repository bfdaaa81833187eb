/* Measures a healthy cluster beside a single host. */
#include <stdio.h>

#include "tests/cluster/runs.h"
#include "tests/cluster/store.h"
#include "tests/cluster/timeline.h"
#include "tests/cluster/trial.h"

#define SPAN_NS (15 * NS_PER_SECOND)
#define FOUNDING_MOST_NS (30 * NS_PER_SECOND)
#define CAPACITY(leases)                                                                           \
    "capacity = { ip = 9; token = 9; user = 64; pool = 9; channel = 9; leases = " #leases "; };"

/* Sizes are in calls a second, as a part of the cluster's pace; a small one is 10 at any size. */
static const struct shape {
    const char *name;
    enum kind kind;
    bool is_of_tokens;
    unsigned seconds;
    double part;
} shapes[] = {
    {"rate", KIND_RATE, false, 1, 1},          {"token rate", KIND_RATE, true, 5, 0.5},
    {"window", KIND_WINDOW, false, 2, 1},      {"seats", KIND_CONCURRENT, false, 0, 0.5},
    {"token quota", KIND_QUOTA, true, 0, 0.5}, {"small rate", KIND_RATE, false, 1, 0},
};
static const char *const pattern_names[] = {"even", "skewed", "moving"};
static const double loads[] = {0.7, 2};

enum { ROWS_MAX = G_N_ELEMENTS(shapes) * PATTERN_COUNT, SMALL_PACE = 10 };

struct sheet {
    size_t count;
    struct trial trials[ROWS_MAX];
    struct row {
        char name[48];
        struct counter_name counter;
        uint64_t asks, notices;
    } rows[ROWS_MAX];
};

static void add_row(struct sheet *sheet, const struct shape *shape, enum pattern pattern,
                    unsigned host_count, double load)
{
    struct trial *trial = &sheet->trials[sheet->count];
    *trial = (struct trial){.kind = shape->kind,
                            .is_of_tokens = shape->is_of_tokens,
                            .amount = 1,
                            .length_ns = shape->seconds * NS_PER_SECOND,
                            .pattern = pattern};
    double pace = shape->part > 0 ? shape->part * (1000 + 20.0 * host_count) : SMALL_PACE;
    g_snprintf(trial->key, sizeof trial->key, "%zu", sheet->count++);
    trial->amount = (uint64_t)(pace / trial_full_pace(trial, SPAN_NS) + 0.5);
    trial->per_second = pace * load;
}

static void fill_sheet(struct sheet *sheet, unsigned host_count, double load, const char *only)
{
    for (size_t i = 0; i < ROWS_MAX; i++) {
        const struct shape *shape = &shapes[i / PATTERN_COUNT];
        char *name = sheet->rows[sheet->count].name;
        g_snprintf(name, sizeof sheet->rows->name, "%s, %s, %.0f%%", shape->name,
                   pattern_names[i % PATTERN_COUNT], 100 * load);
        if (!only || g_regex_match_simple(only, name, 0, 0))
            add_row(sheet, shape, i % PATTERN_COUNT, host_count, load);
    }
}

static void name_counters(struct sheet *sheet, struct machine *machine)
{
    for (size_t i = 0; i < sheet->count; i++) {
        const struct trial *trial = &sheet->trials[i];
        struct key key;
        struct subject subject;
        key_from_text(&key, &machine->secret, TIER_USER, trial->key, strlen(trial->key));
        machine_enter(machine);
        struct worker *worker = segment_worker(machine->segment);
        subject_open(worker, &key, false, &subject);
        uint32_t ends_at = (NOON_UNIX_NS + QUOTA_PERIOD_NS) / NS_PER_SECOND;
        sheet->rows[i].counter = wire_name(&key, subject.whole.profile->limits->shape,
                                           trial->kind == KIND_QUOTA ? ends_at : FOREVER);
        worker_leave(worker);
    }
}

static struct row *row_of(struct sheet *sheet, const struct counter_name *name)
{
    for (size_t i = 0; i < sheet->count; i++)
        if (memcmp(name, &sheet->rows[i].counter, sizeof *name) == 0)
            return &sheet->rows[i];
    g_error("a counter of no trial");
}

static void observe(const struct batch *batch, const redisReply *notices, void *sheet)
{
    struct notice notice;
    struct counter_name name;
    for (size_t i = 0; i < batch->count; i++)
        row_of(sheet, &batch->names[i])->asks++;
    for (size_t i = 0; i < notices->elements; i++)
        if (wire_read_notice(notices->element[i]->str, sizeof notice, &notice, &name))
            row_of(sheet, &name)->notices++;
}

static double percent(uint64_t part, uint64_t whole)
{
    return 100 * (double)part / (double)MAX(whole, 1);
}

static double per_second(double count)
{
    return count * NS_PER_SECOND / SPAN_NS;
}

static bool print_row(const struct row *row, const struct trial *trial)
{
    struct ruling ruling = judge(trial->kind, trial->length_ns, trial->admissions);
    uint64_t passed_alone = trial->calls - trial->refusals + trial->wrong_refusals;
    bool is_under = trial->per_second < trial_full_pace(trial, SPAN_NS);
    printf("%-26s %8.0f %7.1f%% %7.1f%% ", row->name, trial->per_second, 100 * ruling.fullest,
           percent(trial->used, trial->used_alone));
    printf(is_under ? "%7.2f%%" : "       -", percent(trial->wrong_refusals, passed_alone));
    printf(" %6.2f%% %7.1f %9.0f %8.2f %8.1f%s\n", percent(trial->trips, trial->calls),
           (double)trial->longest_trip_ns / NS_PER_MS, per_second((double)row->asks),
           percent(row->asks, trial->calls), per_second((double)row->notices),
           judge_finds_breach(ruling) ? "  BREACH" : "");
    return !judge_finds_breach(ruling);
}

static bool print_sheet(const struct sheet *sheet, struct store_load before)
{
    struct store_load after = store_load();
    uint64_t calls = 0, commands = after.commands - before.commands;
    bool is_well = true;
    printf("%-26s %8s %8s %8s %8s %7s %7s %9s %8s %8s\n", "limit, traffic, load", "calls/s",
           "fullest", "admitted", "wrongly", "trips", "most ms", "counters/s", "/100", "notices/s");
    for (size_t i = 0; i < sheet->count; i++) {
        is_well &= print_row(&sheet->rows[i], &sheet->trials[i]);
        calls += sheet->trials[i].calls;
    }
    printf("Redis: %.0f commands/s, %.2f for each 100 calls; %.0f counters/s; %.0f notices/s; "
           "%.1f%% of a core\n\n",
           per_second((double)commands), percent(commands, calls),
           per_second((double)(after.counters - before.counters)),
           per_second((double)(after.notices - before.notices)),
           100 * per_second(after.cpu_seconds - before.cpu_seconds));
    return is_well;
}

static void found(struct cluster *cluster)
{
    struct store_load before = store_load();
    while (!cluster_is_healthy(cluster) && timeline_now() < FOUNDING_MOST_NS)
        timeline_run_for(NS_PER_SECOND / 10);
    struct store_load after = store_load();
    printf("%u hosts, founded in %.1f s with %" G_GUINT64_FORMAT " commands and %.2f s of Redis\n",
           cluster->host_count, (double)timeline_now() / NS_PER_SECOND,
           after.commands - before.commands, after.cpu_seconds - before.cpu_seconds);
    timeline_run_for(2 * NS_PER_SECOND);
}

static void on_upkeep(void *subject)
{
    struct trial *first = subject;
    machine_keep_up(first->single);
    if (timeline_now() < first->ends_at)
        timeline_after(NS_PER_SECOND / 10, on_upkeep, first);
}

static bool measure(struct sheet *sheet, unsigned host_count)
{
    struct cluster cluster;
    struct machine single;
    struct config *alone = trials_config(sheet->trials, sheet->count, CAPACITY(400000));
    struct config *shared = trials_config(sheet->trials, sheet->count,
                                          host_count < 30 ? CLUSTER_SETTINGS CAPACITY(16000)
                                                          : CLUSTER_SETTINGS CAPACITY(4000));
    machine_open(&single, alone, NOON_UNIX_NS);
    cluster_open(&cluster, host_count, shared, NOON_UNIX_NS, 0);
    found(&cluster);
    name_counters(sheet, &cluster.hosts->machine);
    cluster.observer = observe;
    cluster.context = sheet;
    struct store_load before = store_load();
    for (size_t i = 0; i < sheet->count; i++)
        trial_start(&sheet->trials[i], &cluster, &single, SPAN_NS);
    on_upkeep(sheet->trials);
    timeline_run_for(SPAN_NS);
    cluster_close(&cluster);
    bool is_well = print_sheet(sheet, before);
    for (size_t i = 0; i < sheet->count; i++)
        trial_clear(&sheet->trials[i]);
    machine_close(&single);
    config_unref(alone);
    config_unref(shared);
    return is_well;
}

bool run_figures(unsigned host_count, uint32_t seed, const char *only)
{
    bool is_well = true;
    for (size_t i = 0; i < G_N_ELEMENTS(loads); i++) {
        struct sheet sheet = {0};
        fill_sheet(&sheet, host_count, loads[i], only);
        timeline_start(seed);
        is_well &= !sheet.count || measure(&sheet, host_count);
    }
    return is_well;
}
