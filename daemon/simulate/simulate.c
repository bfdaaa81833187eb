/* Reads a trace, replays it, and prints the decisions or their summary. */
#include "daemon/simulate/simulate.h"

#include <errno.h>
#include <stdio.h>

#include "daemon/policy/compile.h"
#include "daemon/simulate/decision.h"
#include "daemon/simulate/replay.h"
#include "daemon/simulate/summary.h"

enum { BATCH_ROWS = 1024, BATCHES = 4 };

struct batch {
    const struct trace_row *rows;
    size_t count;
    slotgate_decision decisions[BATCH_ROWS];
};

struct tally {
    struct demand *demand;
    struct summary *summary;
    GAsyncQueue *spare_batches;
};

static bool print_decisions(struct replay *replay, const struct trace *trace, GError **error)
{
    for (guint i = 0; i < trace->rows->len && !ferror(stdout); i++) {
        const struct trace_row *row = &g_array_index(trace->rows, struct trace_row, i);
        slotgate_decision decision;
        if (!replay_row(replay, row, &decision, error))
            return false;
        decision_print(row, &decision);
    }
    return true;
}

static void tally_batch(void *data, void *context)
{
    struct batch *batch = data;
    const struct tally *tally = context;
    struct summary *summary = tally->summary;
    for (size_t i = 0; i < batch->count; i++) {
        const slotgate_decision *decision = &batch->decisions[i];
        summary->admitted += decision->allowed;
        summary->downgraded += decision->allowed && decision->downgraded;
        if (!demand_note(tally->demand, batch->rows + i, decision) && !decision->allowed)
            summary->unexplained[MAX(decision->tier, 0)][decision->reason]++;
    }
    g_async_queue_push(tally->spare_batches, batch);
}

static bool decide_batch(struct replay *replay, const GArray *rows, size_t first,
                         struct batch *batch, GError **error)
{
    batch->rows = &g_array_index(rows, struct trace_row, first);
    for (batch->count = 0; batch->count < MIN(rows->len - first, BATCH_ROWS); batch->count++)
        if (!replay_row(replay, batch->rows + batch->count, &batch->decisions[batch->count], error))
            return false;
    return true;
}

/* Demand is measured on one other thread, in order, while the next rows are decided. */
static bool gather(struct replay *replay, struct demand *demand, struct summary *summary,
                   GError **error)
{
    g_autoptr(GAsyncQueue) spare_batches = g_async_queue_new_full(g_free);
    struct tally tally = {demand, summary, spare_batches};
    GThreadPool *thread = g_thread_pool_new(tally_batch, &tally, 1, true, error);
    if (!thread)
        return false;
    for (int i = 0; i < BATCHES; i++)
        g_async_queue_push(spare_batches, g_new(struct batch, 1));
    const GArray *rows = summary->trace->rows;
    bool decided = true;
    for (size_t first = 0; decided && first < rows->len; first += BATCH_ROWS) {
        struct batch *batch = g_async_queue_pop(spare_batches);
        decided = decide_batch(replay, rows, first, batch, error);
        g_thread_pool_push(thread, batch, NULL);
    }
    g_thread_pool_free(thread, false, true);
    return decided && replay_finish(replay, summary->models, &summary->statistics, error);
}

static bool print_summary(struct replay *replay, struct summary summary, GError **error)
{
    g_autoptr(GArray) models = g_array_new(false, false, sizeof(struct report_row));
    struct demand *demand = demand_new(summary.policy, summary.trace);
    summary.models = models;
    summary.limits = demand_limits(demand);
    bool gathered = gather(replay, demand, &summary, error);
    if (gathered)
        summary_print(&summary);
    demand_free(demand);
    return gathered;
}

static bool finish_output(GError **error)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return true;
    g_set_error(error, SIMULATE_ERROR, 0, "cannot write the result: %s", g_strerror(errno));
    return false;
}

/* A fixed secret puts keys in the same slots on every run, so even a full table repeats. */
static struct policy *compile(const struct config *config, GError **error)
{
    struct key_secret secret;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t i = 0; i < sizeof secret.bytes; i++)
        secret.bytes[i] = (uint8_t)g_rand_int(random);
    return policy_compile(config, NULL, &secret, error);
}

bool simulate_run(const struct config *given, const struct simulate_options *options,
                  GError **error)
{
    struct config one_host = *given, *config = &one_host;
    one_host.cluster.enabled = false;
    const struct zone *zone = config->zone->table;
    struct trace *trace = trace_read(options->trace_path, options->map, zone, error);
    struct policy *policy = trace ? compile(config, error) : NULL;
    struct replay *replay = policy ? replay_new(config, policy, trace, error) : NULL;
    struct summary summary = {.policy = policy, .trace = trace, .zone = zone};
    bool done = replay && (options->decisions ? print_decisions(replay, trace, error)
                                              : print_summary(replay, summary, error));
    g_clear_pointer(&replay, replay_free);
    free(policy);
    g_clear_pointer(&trace, trace_free);
    return done && finish_output(error);
}
