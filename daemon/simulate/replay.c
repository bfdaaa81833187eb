/* Plays the parts of the workers, the keeper and the ledger's writer, all on one thread. */
#include "daemon/simulate/replay.h"

#include "daemon/simulate/agenda.h"
#include "daemon/simulate/takings.h"

enum {
    SPARE_TTL_MS = 60000,
    BATCH_LEASES = 256, /* few enough to be still in the cache when they are booked */
    BATCHES_A_TEND = 512,
    /* What the keeper does unseen between two requests, a refusal as `full` makes it do here. */
    TENDS_WHEN_FULL = 4,
    ROOM_PAUSE_LEAST_MS = 20,
    ROOM_PAUSE_MOST_MS = 60000,
};

struct replay {
    const struct trace *trace;
    struct segment *segment;
    struct takings *takings;
    struct agenda ends; /* of struct open_call */
    uint64_t now_ns, made_room_ns, room_pause_ns;
    size_t unbooked, batch, batches;
};

struct open_call {
    slotgate_lease lease;
    const struct trace_row *row;
};

static bool open_segment(struct replay *replay, const struct config *config,
                         const struct policy *policy, GError **error)
{
    struct segment_needs needs = segment_needs_of(policy, config->capacity, config->lease_capacity);
    replay->segment = segment_open(&(struct segment_settings){.group = (gid_t)-1}, error);
    if (!replay->segment || !segment_publish(replay->segment, policy, &needs, error))
        return false;
    segment_set_time(replay->segment, replay->now_ns);
    return segment_start(replay->segment, error);
}

struct replay *replay_new(const struct config *config, const struct policy *policy,
                          const struct trace *trace, GError **error)
{
    struct replay *replay = g_new(struct replay, 1);
    *replay = (struct replay){.trace = trace,
                              .now_ns = g_array_index(trace->rows, struct trace_row, 0).unix_ns,
                              .batch = MIN(config->lease_capacity / 2, BATCH_LEASES)};
    if (!open_segment(replay, config, policy, error)) {
        replay_free(replay);
        return NULL;
    }
    replay->takings = takings_new(replay->segment);
    return replay;
}

void replay_free(struct replay *replay)
{
    for (struct appointment end; agenda_take(&replay->ends, UINT64_MAX, &end);)
        g_free(end.subject);
    agenda_clear(&replay->ends);
    g_clear_pointer(&replay->takings, takings_free);
    g_clear_pointer(&replay->segment, segment_close);
    g_free(replay);
}

static void move_clock(struct replay *replay, uint64_t unix_ns)
{
    replay->now_ns = unix_ns;
    segment_set_time(replay->segment, unix_ns);
}

static void book(struct replay *replay, bool tends)
{
    takings_take_leases(replay->takings);
    replay->unbooked = 0;
    if (tends) {
        takings_take_counts(replay->takings);
        segment_tend(replay->segment);
    }
}

static bool fail_at(const struct replay *replay, const struct trace_row *row, GError **error)
{
    g_set_error(error, SIMULATE_ERROR, 0, "%s:%u: %s", replay->trace->path, row->line,
                slotgate_last_error());
    return false;
}

static bool settle(struct replay *replay, struct open_call *call, GError **error)
{
    slotgate_usage usage = {.input_tokens = call->row->input_tokens,
                            .output_tokens = call->row->output_tokens};
    if (slotgate_settle(segment_gate(replay->segment), &call->lease, &usage, 0) != 0)
        return fail_at(replay, call->row, error);
    if (++replay->unbooked >= replay->batch)
        book(replay, ++replay->batches % BATCHES_A_TEND == 0);
    return true;
}

static bool settle_until(struct replay *replay, uint64_t unix_ns, GError **error)
{
    for (struct appointment end; agenda_take(&replay->ends, unix_ns, &end);) {
        g_autofree struct open_call *call = end.subject;
        move_clock(replay, end.at_ns);
        if (!settle(replay, call, error))
            return false;
    }
    return true;
}

static int acquire(struct replay *replay, struct open_call *call, slotgate_decision *decision)
{
    const struct trace_row *row = call->row;
    slotgate_request request = {
        .ip = trace_text(replay->trace, row, COLUMN_IP),
        .token = trace_text(replay->trace, row, COLUMN_TOKEN),
        .user = trace_text(replay->trace, row, COLUMN_USER),
        .channel = trace_text(replay->trace, row, COLUMN_CHANNEL),
        .model = trace_text(replay->trace, row, COLUMN_MODEL),
        .requests = row->requests,
        .input_tokens = row->input_tokens,
        .output_tokens = row->output_tokens,
        .has_estimate = row->has_tokens,
        .ttl_ms = (uint32_t)(row->duration_ns / NS_PER_MS + SPARE_TTL_MS),
    };
    slotgate_extra extras[EXTRA_TIERS];
    request.extras = extras;
    for (enum column column = COLUMN_EXTRA; column < TEXT_COLUMNS; column++)
        if (row->texts[column])
            extras[request.extra_count++] = (slotgate_extra){
                slotgate_string(column_name(column)), trace_text(replay->trace, row, column)};
    return slotgate_acquire(segment_gate(replay->segment), &request, decision, &call->lease);
}

/* Each try that fails doubles the pause before the next, or a table that is truly full would be
 * swept for every row. */
static void retry_with_room(struct replay *replay, struct open_call *call,
                            slotgate_decision *decision, int *result)
{
    if (replay->now_ns < replay->made_room_ns + replay->room_pause_ns)
        return;
    for (int i = 0; i < TENDS_WHEN_FULL && *result == SLOTGATE_FULL; i++) {
        book(replay, true);
        *result = acquire(replay, call, decision);
    }
    replay->made_room_ns = replay->now_ns;
    replay->room_pause_ns = *result == SLOTGATE_FULL
                                ? CLAMP(2 * replay->room_pause_ns, ROOM_PAUSE_LEAST_MS * NS_PER_MS,
                                        ROOM_PAUSE_MOST_MS * NS_PER_MS)
                                : 0;
}

static void prefetch_texts(const struct trace *trace, const struct trace_row *row)
{
    const struct trace_row *near = trace_ahead(trace, row, 1), *far = trace_ahead(trace, row, 2);
    for (enum column column = 0; column < TEXT_COLUMNS; column++) {
        __builtin_prefetch(&g_array_index(trace->texts[column], slotgate_text, far->texts[column]));
        __builtin_prefetch(trace_text(trace, near, column).data);
    }
}

bool replay_row(struct replay *replay, const struct trace_row *row, slotgate_decision *decision,
                GError **error)
{
    if (!settle_until(replay, row->unix_ns, error))
        return false;
    move_clock(replay, row->unix_ns);
    prefetch_texts(replay->trace, row);
    struct open_call call = {.row = row};
    int result = acquire(replay, &call, decision);
    if (result == SLOTGATE_FULL)
        retry_with_room(replay, &call, decision, &result);
    if (result != SLOTGATE_OK)
        return result > 0 || fail_at(replay, row, error);
    if (!row->duration_ns)
        return settle(replay, &call, error);
    agenda_add(&replay->ends, (struct appointment){.at_ns = row->unix_ns + row->duration_ns,
                                                   .subject = g_memdup2(&call, sizeof call)});
    return true;
}

bool replay_finish(struct replay *replay, GArray *models, struct segment_statistics *statistics,
                   GError **error)
{
    if (!settle_until(replay, UINT64_MAX, error))
        return false;
    book(replay, true);
    inspect_statistics(replay->segment, statistics);
    takings_list(replay->takings, models);
    return true;
}
