/* Takes alerts in, passing over repeats and holding back floods. */
#include "daemon/alerts/alerts.h"

#include "daemon/alerts/dispatch.h"
#include "daemon/alerts/marks.h"
#include "daemon/cluster/sharing/bulletin.h"
#include "daemon/rules/rules.h"
#include "metrics/exposition.h"

/* For each kind and tier, so that a flood of one hides no other. */
enum { BURST = 500, PER_SECOND = 100 };
#define TICK_SECONDS 0.25

struct alerts {
    struct dispatch_parts parts;
    struct dispatch *dispatch;
    struct marks *marks;
    ev_timer tick;
    int64_t whole_again_at_us[ALERT_KIND_COUNT][TABLE_COUNT + 1];
    uint64_t raised[ALERT_KIND_COUNT], held_back[ALERT_KIND_COUNT];
};

static void on_tick(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct alerts *alerts = timer->data;
    struct config *config = rules_hold_config(alerts->parts.rules);
    outbox_configure(alerts->parts.outbox, config);
    config_unref(config);
    outbox_expire(alerts->parts.outbox);
    marks_sweep(alerts->marks);
}

static void on_heard(const struct key *key, const uint8_t *message, size_t size, void *alerts)
{
    dispatch_add_foreign(((struct alerts *)alerts)->dispatch, key, message, size);
}

struct alerts *alerts_open(struct ev_loop *loop, struct rules *rules, struct ledger *ledger,
                           struct hub *hub, GError **error)
{
    struct database *stored = database_open(ledger_path(ledger), SQLITE_OPEN_READONLY, error);
    if (!stored)
        return NULL;
    struct alerts *alerts = g_new0(struct alerts, 1);
    struct store *store = store_open(ledger);
    struct config *config = rules_hold_config(rules);
    ev_now_update(loop);
    database_begin_reading(stored);
    alerts->marks = marks_open(store, stored, rules_secret(rules));
    alerts->parts = (struct dispatch_parts){
        loop,
        rules,
        store,
        history_open(loop, store, stored),
        outbox_open(loop, store, stored, config),
        hub ? bulletin_open(loop, hub, rules, store, stored, on_heard, alerts) : NULL};
    alerts->dispatch = dispatch_open(&alerts->parts);
    ev_timer_init(&alerts->tick, on_tick, TICK_SECONDS, TICK_SECONDS);
    alerts->tick.data = alerts;
    ev_timer_start(loop, &alerts->tick);
    if (!database_end(stored, error))
        g_clear_pointer(&alerts, alerts_close);
    database_close(stored);
    config_unref(config);
    return alerts;
}

void alerts_close(struct alerts *alerts)
{
    if (!alerts)
        return;
    ev_timer_stop(alerts->parts.loop, &alerts->tick);
    dispatch_close(alerts->dispatch);
    bulletin_close(alerts->parts.bulletin);
    outbox_close(alerts->parts.outbox);
    history_close(alerts->parts.history);
    marks_close(alerts->marks);
    store_close(alerts->parts.store);
    g_free(alerts);
}

static bool take_turn(struct alerts *alerts, const struct alert *alert)
{
    enum { INTERVAL_US = G_USEC_PER_SEC / PER_SECOND };
    int64_t *whole_again_at_us =
        &alerts->whole_again_at_us[alert->kind][alert->key ? alert->key->tier : TABLE_COUNT];
    int64_t now_us = g_get_monotonic_time(), owed_us = MAX(*whole_again_at_us - now_us, 0);
    if (owed_us > (int64_t)(BURST - 1) * INTERVAL_US)
        return false;
    *whole_again_at_us = now_us + owed_us + INTERVAL_US;
    return true;
}

/* Only the kinds that are raised again can wait for a slow receiver. */
static bool must_wait(const struct alerts *alerts, const struct alert *alert)
{
    bool comes_again = alert->kind == ALERT_THRESHOLD || alert->kind == ALERT_FORECAST ||
                       alert->kind == ALERT_PERIOD_REPORT;
    return comes_again && alert->key && !alert_is_urgent(alert->key->tier) &&
           dispatch_is_crowded(alerts->dispatch, alert);
}

uint64_t alerts_raise_numbered(struct alerts *alerts, const struct alert *alert)
{
    if (must_wait(alerts, alert) || !take_turn(alerts, alert)) {
        alerts->held_back[alert->kind]++;
        return 0;
    }
    alerts->raised[alert->kind]++;
    return dispatch_add(alerts->dispatch, alert);
}

bool alerts_raise(struct alerts *alerts, const struct alert *alert)
{
    if (!alert->once)
        return alerts_raise_numbered(alerts, alert) != 0;
    struct mark mark = marks_make(alerts->marks, alert);
    if (marks_find(alerts->marks, mark.identity))
        return true;
    if (!marks_ask_room(alerts->marks, alert->key) || !alerts_raise_numbered(alerts, alert))
        return false;
    marks_put(alerts->marks, &mark);
    return true;
}

void alerts_forget(struct alerts *alerts, const struct key *key)
{
    dispatch_forget(alerts->dispatch, key);
    history_forget(alerts->parts.history, key);
    marks_forget(alerts->marks, key);
    if (alerts->parts.bulletin)
        marks_note_forgotten(alerts->marks, key);
    outbox_forget(alerts->parts.outbox, key);
}

struct marks *alerts_marks(struct alerts *alerts)
{
    return alerts->marks;
}

struct bulletin *alerts_bulletin(struct alerts *alerts)
{
    return alerts->parts.bulletin;
}

struct history *alerts_history(struct alerts *alerts)
{
    return alerts->parts.history;
}

void alerts_expose(const struct alerts *alerts, struct exposition *page)
{
    static const char *const way_names[WAY_COUNT] = {"webhook", "email", "contact"};
    for (int kind = 0; kind < ALERT_KIND_COUNT; kind++) {
        struct label name = label_of(alert_kinds[kind].name);
        exposition_add(page, METRIC_ALERTS, &name, (double)alerts->raised[kind]);
        exposition_add(page, METRIC_ALERTS_HELD_BACK, &name, (double)alerts->held_back[kind]);
    }
    exposition_add(page, METRIC_ALERT_MARKS_FULL, NULL, (double)marks_times_full(alerts->marks));
    for (int way = 0; way < WAY_COUNT; way++) {
        const struct outbox_counts *counts = &outbox_counts(alerts->parts.outbox)[way];
        struct label name = label_of(way_names[way]);
        exposition_add(page, METRIC_ALERT_DELIVERIES, &name, (double)counts->delivered);
        exposition_add(page, METRIC_ALERT_FAILURES, &name, (double)counts->failed);
        exposition_add(page, METRIC_ALERTS_DROPPED, &name, (double)counts->dropped);
        exposition_add(page, METRIC_ALERTS_WAITING, &name, (double)counts->waiting);
    }
}
