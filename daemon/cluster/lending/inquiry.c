/* Asks Redis about other hosts' usage, and drops hosts. */
#include "daemon/cluster/lending/inquiry.h"

#include "proto/tally.h"

bool lending_drop_host(struct lending *lending, const char *id, GError **error)
{
    g_autofree struct batch *batch = g_new0(struct batch, 1);
    g_autofree struct receipt *receipt = g_new(struct receipt, 1);
    batch->greeting.command = COMMAND_DROP;
    if (!lending_inquire(lending, id, batch, receipt, error))
        return false;
    if (receipt->is_refused)
        g_set_error(
            error, LENDING_ERROR, 0,
            "the host is live, or no longer on the roster; only a silent host can be dropped");
    return !receipt->is_refused;
}

struct question {
    struct counter_name name;
    struct ask ask;
    struct key_state *state;
    struct purse_state *purse; /* NULL for the key's first use */
    struct answer answer;
};

static void add_question(GArray *questions, const struct key *key, uint32_t shape, uint32_t ends_at,
                         struct question question)
{
    question.name = wire_name(key, shape, ends_at);
    question.ask.kind = shape ? shape_kind(shape) : (double)KIND_FIRST_USE;
    g_array_append_val(questions, question);
}

static bool ask_all(struct lending *lending, GArray *questions, GError **error)
{
    g_autofree struct batch *batch = g_new0(struct batch, 1);
    g_autofree struct receipt *receipt = g_new(struct receipt, 1);
    batch->greeting.command = COMMAND_PEEK;
    for (size_t done = 0; done < questions->len; done += batch->count) {
        struct question *first = &g_array_index(questions, struct question, done);
        batch->count = MIN(questions->len - done, ASKS_MAX);
        for (size_t i = 0; i < batch->count; i++) {
            batch->names[i] = first[i].name;
            batch->asks[i] = first[i].ask;
        }
        if (!lending_inquire(lending, NULL, batch, receipt, error))
            return false;
        if (receipt->is_refused || receipt->status.is_rebuilding) {
            g_set_error(error, LENDING_ERROR, 0, "Redis is waiting for the hosts' reports");
            return false;
        }
        for (size_t i = 0; i < batch->count; i++)
            first[i].answer = receipt->answers[i];
    }
    return true;
}

static bool awaits_first_use(const struct key_state *state, const struct limit_state *limit)
{
    return limit->limit->flags & LIMIT_SHARED && limit->limit->flags & LIMIT_FROM_FIRST_USE &&
           limit->period.ends_at != FOREVER && !state->first_use_at &&
           !(state->entry && state->entry->anchor);
}

static void set_first_use(struct key_state *state, uint32_t time)
{
    uint32_t now = (uint32_t)(g_get_real_time() / G_USEC_PER_SEC);
    for (struct limit_state *limit = state->limits; limit < state->limits + state->limit_count;
         limit++) {
        if (!awaits_first_use(state, limit))
            continue;
        limit->period = calendar_span(policy_at(state->policy, limit->limit->zone),
                                      shape_period(limit->limit->shape), time, MAX(now, time));
        limit->resets_at = limit->period.ends_at;
    }
    state->first_use_at = time;
}

static bool learn_first_uses(struct lending *lending, const struct key *keys,
                             struct key_state *states, size_t count, GError **error)
{
    g_autoptr(GArray) questions = g_array_new(false, false, sizeof(struct question));
    for (size_t i = 0; i < count; i++) {
        bool awaits = false;
        for (size_t at = 0; at < states[i].limit_count; at++)
            awaits |= awaits_first_use(&states[i], &states[i].limits[at]);
        if (awaits)
            add_question(questions, &keys[i], 0, 0, (struct question){.state = &states[i]});
    }
    if (!ask_all(lending, questions, error))
        return false;
    for (guint i = 0; i < questions->len; i++) {
        const struct question *question = &g_array_index(questions, struct question, i);
        if (question->answer.grant > 0)
            set_first_use(question->state, (uint32_t)wire_amount(question->answer.grant));
    }
    return true;
}

static void add_limit(GArray *questions, const struct key *key, struct limit_state *state)
{
    const struct policy_limit *limit = state->limit;
    if (!(limit->flags & LIMIT_SHARED) || (limit->flags & LIMIT_EACH_MODEL && !key->per_model))
        return;
    uint32_t ends_at =
        limit->kind == KIND_QUOTA && state->resets_at > 0 ? (uint32_t)state->resets_at : FOREVER;
    struct ask bucket = {.capacity = (double)limit->capacity,
                         .drain = (double)limit->quantum_ticks / NS_PER_MS};
    add_question(questions, key, limit->shape, ends_at,
                 (struct question){.ask = bucket, .purse = &state->own});
    if (limit->spill == SPILL_OVERAGE)
        add_question(questions, key, shape_of_spill(limit->shape, SPILL_OVERAGE), ends_at,
                     (struct question){.purse = &state->spill});
}

/* All of a key's models draw on its one credit. */
static void add_key(GArray *questions, const struct key *key, struct key_state *state)
{
    struct key whole = *key;
    whole.per_model = false;
    for (size_t at = 0; at < state->limit_count; at++) {
        const struct policy_limit *limit = state->limits[at].limit;
        add_limit(questions, key, &state->limits[at]);
        if (limit->flags & LIMIT_SHARED && limit->spill == SPILL_CREDIT)
            add_question(questions, &whole, shape_of_spill(limit->shape, SPILL_CREDIT), FOREVER,
                         (struct question){.purse = &state->limits[at].spill});
    }
    for (enum unit unit = 0; unit < UNIT_COUNT; unit++) {
        uint32_t quota = shape_make(KIND_QUOTA, unit, PERIOD_LIFETIME, SPILL_REJECT, 0);
        if (state->credit[unit].limit)
            add_question(questions, &whole, shape_of_spill(quota, SPILL_CREDIT), FOREVER,
                         (struct question){.purse = &state->credit[unit]});
    }
}

bool lending_complete(struct lending *lending, const struct key *keys, struct key_state *states,
                      size_t count, GError **error)
{
    g_autoptr(GArray) questions = g_array_new(false, false, sizeof(struct question));
    if (!learn_first_uses(lending, keys, states, count, error))
        return false;
    for (size_t i = 0; i < count; i++)
        add_key(questions, &keys[i], &states[i]);
    if (!ask_all(lending, questions, error))
        return false;
    for (guint i = 0; i < questions->len; i++) {
        const struct question *question = &g_array_index(questions, struct question, i);
        struct purse_state *purse = question->purse;
        purse->used =
            amount_left(purse->own_used + wire_amount(question->answer.used), purse->forgiven);
        purse->held = purse->own_held + wire_amount(question->answer.held);
        purse->remaining = amount_left(purse->limit, purse->used + purse->held);
    }
    return true;
}
