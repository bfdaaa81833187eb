/* Queues deliveries, sends each receiver one at a time, and backs off from failures: from the
 * receiver when it cannot be reached, and from the one alert when that is turned down. */
#include "daemon/alerts/outbox.h"

#include "daemon/log.h"

enum { QUEUE_MAX = 5000, QUEUE_CROWDED = 4000, EXPIRED_AT_ONCE = 500, LOG_INTERVAL_SECONDS = 60 };
/* Urgent alerts are sent first and dropped last. */
enum rank { RANK_URGENT, RANK_PLAIN, RANK_COUNT };

#define FIRST_PAUSE_SECONDS 0.5
#define LONGEST_PAUSE_SECONDS 300.0

struct outbox {
    struct ev_loop *loop;
    struct store *store;
    struct config *config;
    struct courier *courier; /* NULL once closing */
    GHashTable *receivers;   /* struct receiver, by address; "" for the contacts' */
    uint64_t last_number;
    struct outbox_counts counts[WAY_COUNT];
};

struct receiver {
    struct trip trip; /* first, so that one is the other */
    struct outbox *outbox;
    char *shown;
    GQueue all[RANK_COUNT];   /* oldest first */
    GQueue ready[RANK_COUNT]; /* those that are neither travelling nor pausing */
    struct delivery *travelling;
    ev_timer pause;
    unsigned failures;
    bool troubled;
    double delivered_at, failure_logged_at, drop_logged_at;
};

struct delivery {
    struct receiver *receiver;
    uint64_t number;
    int64_t raised_at;
    struct notice *notice;
    char *address;
    GList in_all, in_ready;
    ev_timer pause;
    unsigned failures;
    bool unwanted; /* it goes when its trip ends */
};

static void send_next(struct receiver *receiver);

static enum rank rank_of(const struct delivery *delivery)
{
    return alert_is_urgent(delivery->notice->tier) ? RANK_URGENT : RANK_PLAIN;
}

static size_t length_of(const struct receiver *receiver)
{
    return receiver->all[RANK_URGENT].length + receiver->all[RANK_PLAIN].length;
}

static void free_delivery(struct delivery *delivery)
{
    struct receiver *receiver = delivery->receiver;
    g_queue_unlink(&receiver->all[rank_of(delivery)], &delivery->in_all);
    if (delivery->in_ready.data)
        g_queue_unlink(&receiver->ready[rank_of(delivery)], &delivery->in_ready);
    ev_timer_stop(receiver->outbox->loop, &delivery->pause);
    receiver->outbox->counts[receiver->trip.way].waiting--;
    notice_unref(delivery->notice);
    g_free(delivery->address);
    g_free(delivery);
}

static void finish(struct delivery *delivery)
{
    store_change(delivery->receiver->outbox->store, "DELETE FROM alert_deliveries WHERE number = ?",
                 WITH(INTEGER(delivery->number)));
    free_delivery(delivery);
}

static bool may_log(const struct receiver *receiver, double *logged_at)
{
    double now = ev_now(receiver->outbox->loop);
    bool due = now - *logged_at >= LOG_INTERVAL_SECONDS;
    *logged_at = due ? now : *logged_at;
    return due;
}

static void drop(struct delivery *delivery, const char *why)
{
    struct receiver *receiver = delivery->receiver;
    if (may_log(receiver, &receiver->drop_logged_at))
        log_line("giving up on alerts for %s: %s", receiver->shown, why);
    receiver->outbox->counts[receiver->trip.way].dropped++;
    finish(delivery);
}

/* The oldest delivery that is not travelling, or NULL. */
static struct delivery *oldest_of(const struct receiver *receiver, enum rank rank)
{
    GList *link = receiver->all[rank].head;
    if (link && link->data == receiver->travelling)
        link = link->next;
    return link ? link->data : NULL;
}

static struct delivery *first_to_go(const struct receiver *receiver)
{
    return oldest_of(receiver, RANK_PLAIN) ?: oldest_of(receiver, RANK_URGENT);
}

static void make_ready(struct delivery *delivery, bool first)
{
    delivery->in_ready.data = delivery;
    (first ? g_queue_push_head_link : g_queue_push_tail_link)(
        &delivery->receiver->ready[rank_of(delivery)], &delivery->in_ready);
}

static void start_pause(struct ev_loop *loop, ev_timer *pause, unsigned *failures)
{
    double seconds = MIN(FIRST_PAUSE_SECONDS * (1U << MIN(*failures, 16)), LONGEST_PAUSE_SECONDS);
    ++*failures;
    ev_timer_set(pause, seconds * g_random_double_range(0.8, 1), 0);
    ev_timer_start(loop, pause);
}

static void on_delivery_due(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer,
                            int events G_GNUC_UNUSED)
{
    struct delivery *delivery = timer->data;
    make_ready(delivery, false);
    send_next(delivery->receiver);
}

static void on_receiver_due(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer,
                            int events G_GNUC_UNUSED)
{
    send_next(timer->data);
}

static void report_trip(struct receiver *receiver)
{
    const struct trip *trip = &receiver->trip;
    struct outbox_counts *counts = &receiver->outbox->counts[trip->way];
    if (trip->result == TRANSFER_DONE) {
        counts->delivered++;
        receiver->delivered_at = ev_now(receiver->outbox->loop);
        if (trip->was_test || receiver->troubled)
            log_line("%s has taken %s", receiver->shown,
                     trip->was_test ? "the test alert" : "an alert again");
        receiver->troubled = false;
        return;
    }
    counts->failed++;
    if (may_log(receiver, &receiver->failure_logged_at) || trip->was_test) {
        log_line("cannot send an alert to %s: %s", receiver->shown, trip->transfer.error);
        receiver->troubled = true;
    }
}

static void on_trip_done(void *trip)
{
    struct receiver *receiver = trip;
    struct delivery *delivery = g_steal_pointer(&receiver->travelling);
    struct ev_loop *loop = receiver->outbox->loop;
    enum transfer_result result = receiver->trip.result;
    config_unref((struct config *)receiver->trip.transfer.config);
    report_trip(receiver);
    if (result == TRANSFER_UNREACHABLE)
        start_pause(loop, &receiver->pause, &receiver->failures);
    else
        receiver->failures = 0;

    if (result == TRANSFER_DONE || delivery->unwanted)
        finish(delivery);
    else if (result == TRANSFER_REFUSED)
        drop(delivery, "they are refused for good");
    else if (result == TRANSFER_DEFERRED)
        start_pause(loop, &delivery->pause, &delivery->failures);
    else
        make_ready(delivery, true);
    send_next(receiver);
}

/* Whether the config still names the address; and a webhook's secret. */
static bool find_in_config(const struct config_notify *notify, const char *address,
                           const char **secret)
{
    bool found = false;
    *secret = notify->secret;
    for (size_t i = 0; i < notify->rule_count; i++) {
        const struct config_alert *rule = &notify->rules[i];
        if (g_strcmp0(rule->webhook, address) == 0) {
            found = true;
            *secret = rule->secret ? rule->secret : *secret;
        }
        for (size_t j = 0; j < rule->email_count; j++)
            found |= strcmp(rule->emails[j], address) == 0;
    }
    return found;
}

static void send_next(struct receiver *receiver)
{
    struct outbox *outbox = receiver->outbox;
    struct trip *trip = &receiver->trip;
    while (outbox->courier && !receiver->travelling && !ev_is_active(&receiver->pause)) {
        GList *link = g_queue_pop_head_link(&receiver->ready[RANK_URGENT])
                          ?: g_queue_pop_head_link(&receiver->ready[RANK_PLAIN]);
        if (!link)
            return;
        struct delivery *delivery = link->data;
        delivery->in_ready.data = NULL;
        if (trip->way != WAY_CONTACT &&
            !find_in_config(&outbox->config->notify, delivery->address, &trip->secret)) {
            drop(delivery, "it is no longer in the config");
            continue;
        }
        receiver->travelling = delivery;
        trip->notice = delivery->notice;
        trip->transfer.address = delivery->address;
        trip->transfer.config = config_ref(outbox->config);
        courier_send(outbox->courier, trip);
    }
}

static char *show_receiver(enum way way, const char *address)
{
    if (way != WAY_WEBHOOK)
        return g_strdup(way == WAY_EMAIL ? address : "a key's contact");
    g_autofree char *host = webhook_host(address);
    return g_strconcat("the webhook at ", host, NULL);
}

static struct receiver *receiver_for(struct outbox *outbox, enum way way, const char *address)
{
    const char *name = way == WAY_CONTACT ? "" : address;
    struct receiver *receiver = g_hash_table_lookup(outbox->receivers, name);
    if (receiver)
        return receiver;
    receiver = g_new(struct receiver, 1);
    *receiver = (struct receiver){
        {.way = way, .done = on_trip_done}, outbox, .shown = show_receiver(way, address)};
    ev_init(&receiver->pause, on_receiver_due);
    receiver->pause.data = receiver;
    g_hash_table_insert(outbox->receivers, g_strdup(name), receiver);
    return receiver;
}

static void free_receiver(void *pointer)
{
    struct receiver *receiver = pointer;
    for (struct delivery *delivery; (delivery = first_to_go(receiver));)
        free_delivery(delivery);
    ev_timer_stop(receiver->outbox->loop, &receiver->pause);
    curl_easy_cleanup(receiver->trip.transfer.curl);
    g_free(receiver->shown);
    g_free(receiver);
}

static struct delivery *delivery_new(struct receiver *receiver, const char *address,
                                     struct notice *notice, uint64_t number, int64_t raised_at)
{
    struct delivery *delivery = g_new(struct delivery, 1);
    *delivery = (struct delivery){
        receiver, number, raised_at, notice, g_strdup(address), .in_all.data = delivery};
    ev_init(&delivery->pause, on_delivery_due);
    delivery->pause.data = delivery;
    receiver->outbox->last_number = number;
    return delivery;
}

struct delivery *outbox_store(struct outbox *outbox, enum way way, const char *address,
                              struct notice *notice)
{
    struct delivery *delivery =
        delivery_new(receiver_for(outbox, way, address), address, notice_ref(notice),
                     outbox->last_number + 1, (int64_t)ev_now(outbox->loop));
    store_change(outbox->store, "REPLACE INTO alert_deliveries VALUES (?, ?, ?, ?, ?, ?, ?)",
                 WITH(INTEGER(delivery->number), NOTICE_VALUES(notice),
                      INTEGER(delivery->raised_at), INTEGER(way), TEXT(address)));
    return delivery;
}

static bool is_too_old(const struct delivery *delivery)
{
    const struct outbox *outbox = delivery->receiver->outbox;
    return ev_now(outbox->loop) - (double)delivery->raised_at >
           (double)outbox->config->notify.give_up_after_ns / NS_PER_SECOND + 1;
}

static void take_in(struct delivery *delivery)
{
    struct receiver *receiver = delivery->receiver;
    g_queue_push_tail_link(&receiver->all[rank_of(delivery)], &delivery->in_all);
    receiver->outbox->counts[receiver->trip.way].waiting++;
}

void outbox_discard(struct delivery *delivery)
{
    take_in(delivery);
    finish(delivery);
}

void outbox_release(struct delivery *delivery)
{
    struct receiver *receiver = delivery->receiver;
    take_in(delivery);
    make_ready(delivery, false);
    if (is_too_old(delivery))
        drop(delivery, "they are older than give_up_after");
    else if (length_of(receiver) > QUEUE_MAX)
        drop(first_to_go(receiver), "too many are waiting, so the oldest go");
    send_next(receiver);
}

bool outbox_is_crowded(const struct outbox *outbox, const char *address, size_t coming)
{
    const struct receiver *receiver = g_hash_table_lookup(outbox->receivers, address);
    return receiver && length_of(receiver) + coming >= QUEUE_CROWDED &&
           ev_now(outbox->loop) - receiver->delivered_at < LONGEST_PAUSE_SECONDS;
}

struct outbox *outbox_open(struct ev_loop *loop, struct store *store, struct database *stored,
                           struct config *config)
{
    struct outbox *outbox = g_new(struct outbox, 1);
    *outbox = (struct outbox){
        loop, store, config_ref(config), courier_open(loop),
        .receivers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_receiver)};
    sqlite3_stmt *row = database_query(stored,
                                       "SELECT " NOTICE_COLUMNS ", number, raised_at, way, address"
                                       " FROM alert_deliveries ORDER BY number",
                                       NULL);
    while (database_next(stored, row)) {
        const char *address = (const char *)sqlite3_column_text(row, 6);
        unsigned way = sqlite3_column_int(row, 5);
        if (address && way < WAY_COUNT)
            outbox_release(delivery_new(receiver_for(outbox, way, address), address,
                                        notice_read(row), sqlite3_column_int64(row, 3),
                                        sqlite3_column_int64(row, 4)));
    }
    return outbox;
}

/* Those that were turned down take their old places. */
static void end_pauses(struct receiver *receiver, enum rank rank)
{
    g_queue_init(&receiver->ready[rank]);
    for (GList *link = receiver->all[rank].head; link; link = link->next) {
        struct delivery *delivery = link->data;
        ev_timer_stop(receiver->outbox->loop, &delivery->pause);
        delivery->failures = 0;
        delivery->in_ready = (GList){0};
        if (delivery != receiver->travelling)
            make_ready(delivery, false);
    }
}

static void try_again(void *name G_GNUC_UNUSED, void *value, void *context G_GNUC_UNUSED)
{
    struct receiver *receiver = value;
    ev_timer_stop(receiver->outbox->loop, &receiver->pause);
    receiver->failures = 0;
    receiver->failure_logged_at = 0;
    for (enum rank rank = 0; rank < RANK_COUNT; rank++)
        end_pauses(receiver, rank);
    send_next(receiver);
}

void outbox_configure(struct outbox *outbox, struct config *config)
{
    if (config == outbox->config)
        return;
    config_unref(outbox->config);
    outbox->config = config_ref(config);
    g_hash_table_foreach(outbox->receivers, try_again, NULL);
}

void outbox_close(struct outbox *outbox)
{
    courier_close(g_steal_pointer(&outbox->courier));
    g_hash_table_unref(outbox->receivers);
    config_unref(outbox->config);
    g_free(outbox);
}

static void expire(void *name G_GNUC_UNUSED, void *receiver, void *left)
{
    for (enum rank rank = 0; rank < RANK_COUNT; rank++)
        for (struct delivery *oldest;
             *(int *)left > 0 && (oldest = oldest_of(receiver, rank)) && is_too_old(oldest);
             --*(int *)left)
            drop(oldest, "they are older than give_up_after");
}

void outbox_expire(struct outbox *outbox)
{
    g_hash_table_foreach(outbox->receivers, expire, &(int){EXPIRED_AT_ONCE});
}

static void forget(void *name G_GNUC_UNUSED, void *value, void *context)
{
    struct receiver *receiver = value;
    const struct key *key = context;
    enum rank rank = alert_is_urgent(key->tier) ? RANK_URGENT : RANK_PLAIN;
    for (GList *link = receiver->all[rank].head, *next; link; link = next) {
        struct delivery *delivery = link->data;
        next = link->next;
        delivery->unwanted |= notice_names(delivery->notice, key);
        if (delivery->unwanted && delivery != receiver->travelling)
            finish(delivery);
    }
}

void outbox_forget(struct outbox *outbox, const struct key *key)
{
    g_hash_table_foreach(outbox->receivers, forget, (void *)key);
}

const struct outbox_counts *outbox_counts(const struct outbox *outbox)
{
    return outbox->counts;
}
