/* A ring of alerts, and those who wait for the next. */
#include "daemon/alerts/history.h"

struct history {
    struct ev_loop *loop;
    struct store *store;
    uint64_t last;
    GQueue waiters;
    bool ending;
    struct notice *ring[HISTORY_KEPT];
};

struct waiter {
    GList place;
    struct history *history;
    uint64_t after;
    ev_timer patience;
    void (*wake)(void *);
    void *context;
};

static void put(struct history *history, uint64_t number, struct notice *notice)
{
    struct notice **place = &history->ring[number % HISTORY_KEPT];
    g_clear_pointer(place, notice_unref);
    *place = notice;
}

struct history *history_open(struct ev_loop *loop, struct store *store, struct database *stored)
{
    struct history *history = g_new0(struct history, 1);
    history->loop = loop;
    history->store = store;
    history->last =
        database_number(stored, "SELECT value FROM facts WHERE name = 'last_alert'", NULL);
    sqlite3_stmt *row =
        database_query(stored, "SELECT " NOTICE_COLUMNS ", number FROM alerts", NULL);
    while (database_next(stored, row))
        put(history, sqlite3_column_int64(row, 3), notice_read(row));
    return history;
}

void history_close(struct history *history)
{
    for (uint64_t number = 0; number < HISTORY_KEPT; number++)
        put(history, number, NULL);
    g_free(history);
}

uint64_t history_last(const struct history *history)
{
    return history->last;
}

void history_store(struct history *history, uint64_t number, const struct notice *notice)
{
    store_change(history->store, "REPLACE INTO alerts VALUES (?, ?, ?, ?)",
                 WITH(INTEGER(number), NOTICE_VALUES(notice)));
    store_change(history->store, "REPLACE INTO facts VALUES ('last_alert', ?)",
                 WITH(INTEGER(number)));
    if (number > HISTORY_KEPT)
        store_change(history->store, "DELETE FROM alerts WHERE number <= ?",
                     WITH(INTEGER(number - HISTORY_KEPT)));
}

/* Through its timer, so that one answer takes all the alerts of this turn of the loop. */
static void wake_those_behind(struct history *history, uint64_t number)
{
    for (GList *link = history->waiters.head; link; link = link->next) {
        struct waiter *waiter = link->data;
        if (waiter->after < number)
            ev_feed_event(history->loop, &waiter->patience, EV_TIMER);
    }
}

void history_publish(struct history *history, uint64_t number, struct notice *notice)
{
    put(history, number, notice_ref(notice));
    history->last = number;
    wake_those_behind(history, number);
}

void history_withdraw(struct history *history, uint64_t number)
{
    store_change(history->store, "DELETE FROM alerts WHERE number = ?", WITH(INTEGER(number)));
    put(history, number, NULL);
    history->last = number;
}

const struct notice *history_find(const struct history *history, uint64_t number)
{
    bool kept = number <= history->last && history->last - number < HISTORY_KEPT;
    return kept ? history->ring[number % HISTORY_KEPT] : NULL;
}

void history_forget(struct history *history, const struct key *key)
{
    for (uint64_t number = 0; number < HISTORY_KEPT; number++) {
        if (history->ring[number] && notice_names(history->ring[number], key))
            put(history, number, NULL);
    }
    store_change(history->store, "DELETE FROM alerts WHERE tier = ? AND name = ?",
                 WITH(INTEGER(key->tier), BLOB(key->name.bytes, key->name.size)));
}

static void on_wait_over(struct ev_loop *loop, ev_timer *timer, int events G_GNUC_UNUSED)
{
    g_autofree struct waiter *waiter = timer->data;
    ev_timer_stop(loop, timer);
    g_queue_unlink(&waiter->history->waiters, &waiter->place);
    waiter->wake(waiter->context);
}

bool history_wait(struct history *history, uint64_t after, double seconds, void (*wake)(void *),
                  void *context)
{
    if (history->last > after || seconds <= 0 || history->ending) {
        wake(context);
        return true;
    }
    if (history->waiters.length >= HISTORY_WAITERS_MAX)
        return false;
    struct waiter *waiter = g_new(struct waiter, 1);
    *waiter = (struct waiter){{.data = waiter}, history, after, .wake = wake, .context = context};
    ev_timer_init(&waiter->patience, on_wait_over, seconds, 0);
    waiter->patience.data = waiter;
    ev_timer_start(history->loop, &waiter->patience);
    g_queue_push_tail_link(&history->waiters, &waiter->place);
    return true;
}

void history_end_waits(struct history *history)
{
    history->ending = true;
    for (struct waiter *waiter; (waiter = g_queue_peek_head(&history->waiters));)
        on_wait_over(history->loop, &waiter->patience, EV_TIMER);
}
