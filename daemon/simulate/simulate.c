/* Reads a trace, replays it, and prints the decisions or their summary. */
#include "daemon/simulate/simulate.h"

#include <errno.h>
#include <stdio.h>

#include "daemon/policy/compile.h"
#include "daemon/simulate/decision.h"
#include "daemon/simulate/replay.h"
#include "daemon/simulate/summary.h"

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

static bool gather(struct replay *replay, struct demand *demand, struct summary *summary,
                   GError **error)
{
    for (guint i = 0; i < summary->trace->rows->len; i++) {
        const struct trace_row *row = &g_array_index(summary->trace->rows, struct trace_row, i);
        slotgate_decision decision;
        if (!replay_row(replay, row, &decision, error))
            return false;
        summary->admitted += decision.allowed;
        summary->downgraded += decision.allowed && decision.downgraded;
        if (!demand_note(demand, row, &decision) && !decision.allowed)
            summary->unexplained[MAX(decision.tier, 0)][decision.reason]++;
    }
    return replay_finish(replay, summary->models, &summary->statistics, error);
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

bool simulate_run(const struct config *config, const struct simulate_options *options,
                  GError **error)
{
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
