/* A closed period has left the segment, so its report is made from the ledger's totals. */
#include "daemon/lookout/statements.h"

#include <ev.h>
#include <stdatomic.h>

#include "daemon/alerts/audience.h"
#include "daemon/cluster/lending/lending.h"
#include "daemon/config/datetime.h"
#include "daemon/lane.h"
#include "daemon/ledger/jobs.h"
#include "daemon/ledger/names.h"
#include "daemon/ledger/totals.h"
#include "daemon/rules/rules.h"
#include "proto/amount.h"

/* Calls that were open at a period's end are booked in it, and most end within SETTLING_SECONDS. */
enum { PAGE_ROWS = 500, SETTLING_SECONDS = 60, LATEST_SECONDS = SECONDS_PER_DAY };

struct place {
    int64_t ends_at, key, shape;
};

struct closed_total {
    struct place place;
    struct key key;
    bool named;
    uint32_t starts_at;
    uint64_t amount;
};

/* A page that is being read holds a reference. */
struct statements {
    struct alerts *alerts; /* NULL once closed */
    struct rules *rules;
    struct segment *segment;
    struct ledger *ledger;
    struct place done;
    int64_t until;
    GArray *page; /* struct closed_total, while one is being read */

    /* In a cluster, a page goes by way of a thread, which asks Redis for the other hosts' usage. */
    struct lending *lending;
    struct lane *thread, *loop;
    atomic_bool is_closing;
};

struct statements *statements_open(struct ev_loop *loop, struct alerts *alerts,
                                   const struct lookout_sources *sources)
{
    struct statements *statements = g_rc_box_new(struct statements);
    *statements = (struct statements){alerts, sources->rules, sources->segment, sources->ledger,
                                      .lending = sources->lending};
    if (sources->lending) {
        statements->thread = lane_open_thread("statements");
        statements->loop = lane_open_loop(loop);
    }
    return statements;
}

void statements_close(struct statements *statements)
{
    statements->alerts = NULL;
    statements->is_closing = true;
    g_clear_pointer(&statements->thread, lane_close);
    g_clear_pointer(&statements->loop, lane_close);
    g_rc_box_release(statements);
}

static void read_page(struct database *database, void *context)
{
    struct statements *statements = context;
    const struct place *done = &statements->done;
    sqlite3_stmt *row = database_query(
        database,
        "SELECT " KEY_COLUMNS ", ends_at, key, shape, starts_at, amount FROM (SELECT * FROM periods"
        " WHERE (ends_at, key, shape) > (?, ?, ?) AND ends_at <= ? ORDER BY ends_at, key, shape"
        " LIMIT ?) JOIN keys ON keys.id = key ORDER BY ends_at, key, shape",
        WITH(INTEGER(done->ends_at), INTEGER(done->key), INTEGER(done->shape),
             INTEGER(statements->until), INTEGER(PAGE_ROWS)));
    while (database_next(database, row)) {
        struct closed_total total = {
            {sqlite3_column_int64(row, 5), sqlite3_column_int64(row, 6),
             sqlite3_column_int64(row, 7)},
            .starts_at = (uint32_t)sqlite3_column_int64(row, 8),
            .amount = (uint64_t)MAX(sqlite3_column_int64(row, 9), 0),
        };
        total.named = names_read(row, &total.key);
        g_array_append_val(statements->page, total);
    }
}

static bool is_reported(const struct closed_total *total)
{
    return total->named && total->amount &&
           shape_period((uint32_t)total->place.shape) > PERIOD_HOUR;
}

/* Returns false if it was held back. */
static bool report_total(struct statements *statements, const struct config *config,
                         const struct closed_total *total)
{
    uint32_t shape = (uint32_t)total->place.shape, ends_at = (uint32_t)total->place.ends_at;
    if (!is_reported(total))
        return true;
    struct key_state state;
    inspect_key(statements->segment, &total->key, &state);
    const struct limit_state *quota = totals_limit_of(&state, shape);
    struct alert alert = {ALERT_PERIOD_REPORT, SEVERITY_INFO, .key = &total->key};
    if (!quota || quota->limit->flags & LIMIT_SHADOW ||
        !audience_wants_of(&config->notify, &alert, state.entry))
        return true;

    const struct policy_limit *limit = quota->limit;
    char used[AMOUNT_TEXT_MAX], whole[AMOUNT_TEXT_MAX], from[DATETIME_TEXT_MAX],
        to[DATETIME_TEXT_MAX];
    g_autofree char *once = g_strdup_printf("%u %u", shape, ends_at);
    g_autofree char *summary =
        g_strdup_printf("used %s%s %s its quota of %s, from %s to %s",
                        amount_format(total->amount, limit->unit, used),
                        limit->unit == UNIT_REQUESTS ? " requests" : "",
                        shape_purse(shape) == SPILL_OVERAGE ? "beyond" : "of",
                        amount_format_quota(limit->amount, limit->unit, shape_period(shape), whole),
                        datetime_format(total->starts_at, config->zone->table, from),
                        datetime_format(ends_at, config->zone->table, to));
    static const char *const figure_names[UNIT_COUNT] = {"used_requests", "used_tokens",
                                                         "used_dollars"};
    double scale = limit->unit == UNIT_MONEY ? NANODOLLARS_PER_DOLLAR : 1;
    alert.summary = summary;
    alert.figures[0] =
        (struct alert_figure){figure_names[limit->unit], (double)total->amount / scale};
    alert.is_hosts_own = limit->flags & LIMIT_HOST_SCOPE;
    alert.once = once;
    alert.once_until = ends_at + 2 * LATEST_SECONDS;
    return alerts_raise(statements->alerts, &alert);
}

static void report_page(struct statements *statements)
{
    struct config *config = rules_hold_config(statements->rules);
    for (guint i = 0; i < statements->page->len; i++) {
        const struct closed_total *total = &g_array_index(statements->page, struct closed_total, i);
        if (!report_total(statements, config, total))
            break;
        statements->done = total->place;
    }
    config_unref(config);
}

static void end_page(void *context)
{
    struct statements *statements = context;
    if (statements->alerts)
        report_page(statements);
    g_clear_pointer(&statements->page, g_array_unref);
    g_rc_box_release(statements);
}

/* Redis keeps a period's counter for longer than it may take to be reported. */
static bool add_other_hosts(struct statements *statements, struct closed_total *total)
{
    uint32_t shape = (uint32_t)total->place.shape;
    if (!is_reported(total))
        return true;
    struct key_state state;
    inspect_key(statements->segment, &total->key, &state);
    const struct limit_state *quota = totals_limit_of(&state, shape);
    if (!quota)
        return true;
    struct purse_state here = {.used = total->amount, .own_used = total->amount};
    struct key_state closed = {
        .policy = state.policy, .first_use_at = total->starts_at, .limit_count = 1};
    closed.limits[0] =
        (struct limit_state){quota->limit, here, here, .resets_at = (double)total->place.ends_at};
    if (!lending_complete(statements->lending, &total->key, &closed, 1, NULL))
        return false;
    total->amount = shape_purse(shape) == SPILL_REJECT ? closed.limits[0].own.used
                                                       : closed.limits[0].spill.used;
    return true;
}

/* What is cut off the page is read again in a second. */
static void complete_page(void *context)
{
    struct statements *statements = context;
    guint count = 0;
    while (
        count < statements->page->len && !statements->is_closing &&
        add_other_hosts(statements, &g_array_index(statements->page, struct closed_total, count)))
        count++;
    g_array_set_size(statements->page, count);
    lane_post(statements->loop, end_page, statements);
}

static void on_page_read(const struct ledger_answer *answer, void *context)
{
    struct statements *statements = context;
    if (answer->result)
        g_array_set_size(statements->page, 0);
    if (statements->thread && statements->page->len)
        lane_post(statements->thread, complete_page, statements);
    else
        end_page(statements);
}

/* A new daemon goes over the last day again, and the marks keep it from reporting twice. */
void statements_report_periods(struct statements *statements)
{
    int64_t now = (int64_t)ev_time();
    if (statements->page)
        return;
    if (statements->done.ends_at < now - LATEST_SECONDS)
        statements->done = (struct place){.ends_at = now - LATEST_SECONDS};
    statements->until = now - SETTLING_SECONDS;
    statements->page = g_array_new(false, false, sizeof(struct closed_total));
    ledger_run(statements->ledger, read_page, on_page_read, g_rc_box_acquire(statements));
}

static void describe_limit(GString *text, const struct policy *policy,
                           const struct limit_state *state)
{
    const struct policy_limit *limit = state->limit;
    char amount[AMOUNT_TEXT_MAX];
    g_string_append(text, text->len ? ", " : "has new limits: ");
    g_string_append(text,
                    limit->length_ns
                        ? amount_format_rate(limit->amount, limit->unit, limit->length_ns, amount)
                        : amount_format_quota(state->own.limit, limit->unit,
                                              shape_period(limit->shape), amount));
    if (limit->kind == KIND_CONCURRENT)
        g_string_append(text, " at once");
    if (limit->model.size)
        g_string_append_printf(text, " for %.*s", (int)limit->model.size,
                               (const char *)policy_at(policy, limit->model.bytes));
    if (limit->flags & LIMIT_EACH_MODEL)
        g_string_append(text, " (each model)");
}

void statements_report_limits(struct statements *statements, const struct key *key)
{
    struct config *config = rules_hold_config(statements->rules);
    g_autoptr(GString) summary = g_string_new("");
    struct key_state state;
    inspect_key(statements->segment, key, &state);
    for (size_t i = 0; i < state.limit_count; i++) {
        if (!(state.limits[i].limit->flags & LIMIT_SHADOW))
            describe_limit(summary, state.policy, &state.limits[i]);
    }
    struct alert alert = {ALERT_LIMITS_CHANGED, SEVERITY_INFO, key,
                          .summary =
                              summary->len ? summary->str : "no longer has limits of its own"};
    if (audience_wants_of(&config->notify, &alert, state.entry))
        alerts_raise(statements->alerts, &alert);
    config_unref(config);
}
