/* Runs the borrower on a thread of its own, and carries its batches to Redis. */
#include "daemon/cluster/lending/lending.h"

#include "daemon/cluster/lending/borrower.h"
#include "daemon/cluster/lending/hosts.h"
#include "daemon/cluster/lending/inquiry.h"
#include "daemon/cluster/lending/members.h"
#include "daemon/lane.h"
#include "daemon/ledger/feed.h"
#include "daemon/ledger/ledger.h"
#include "daemon/log.h"
#include "daemon/segment/bell.h"

enum { START_WAIT_US = 3 * G_USEC_PER_SEC, STOP_WAIT_US = 2 * G_USEC_PER_SEC };

struct lending {
    struct ev_loop *loop;
    struct lane *lane;
    ev_async rung;
    ev_timer timer;
    GThread *thread;
    struct bell *bell;
    struct redis *redis;
    struct borrower *borrower;
    struct members *members;
    struct feed *feed;
    double term;
    bool lacks_roster;
    gint64 stop_by; /* or 0 */
    char id[HOST_ID_SIZE];
    char *name, *prefix, *channel;
    const struct batch *out;
    struct receipt receipt;
    _Atomic uint64_t config_digest;

    GMutex lock;
    GCond changed;
    struct lending_view view;
};

static const char *script(void)
{
    static char *source;
    if (g_once_init_enter(&source))
        g_once_init_leave(&source, wire_script(wire_redis_clock));
    return source;
}

static void send_batch(struct lending *lending, const char *id, const struct batch *batch,
                       redis_replied *replied, void *context)
{
    g_autofree char *label = members_label(lending->name, lending->config_digest);
    g_autoptr(GStringChunk) storage = g_string_chunk_new(4096);
    struct speaker speaker = {lending->prefix, lending->channel, id, label,
                              members_lines(lending->members)};
    struct redis_word words[ASKS_MAX + 8];
    size_t key_count, count = wire_write(batch, &speaker, storage, words, &key_count);
    redis_script(lending->redis, script(), key_count, words, count, replied, context);
}

/* `fault` NULL keeps the last one, if the host is still cut off. */
static void show(struct lending *lending, const char *fault)
{
    struct borrower_standing standing = borrower_standing(lending->borrower);
    struct lending_view *view = &lending->view;
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&lending->lock);
    if (fault || standing.state != LENDING_CUT_OFF)
        g_strlcpy(view->fault, fault ? fault : "", sizeof view->fault);
    GArray *hosts = g_array_ref(members_list(lending->members));
    g_clear_pointer(&view->hosts, g_array_unref);
    view->hosts = hosts;
    view->state = standing.state;
    view->loans = standing.stakes.watched;
    view->trips = standing.stakes.trips;
    view->recalls = standing.stakes.recalls;
    view->exchanges = standing.exchanges;
    view->rebuilds = standing.rebuilds;
    g_cond_broadcast(&lending->changed);
}

static void on_reply(const redisReply *reply, void *context);

static void work(struct lending *lending)
{
    uint64_t pause_ns = borrower_tend(lending->borrower);
    const struct batch *batch = borrower_ask(lending->borrower);
    if (batch)
        send_batch(lending, lending->id, lending->out = batch, on_reply, lending);
    if (lending->stop_by &&
        (!borrower_is_waiting(lending->borrower) || g_get_monotonic_time() > lending->stop_by))
        ev_break(lending->loop, EVBREAK_ALL);
    ev_timer_stop(lending->loop, &lending->timer);
    ev_now_update(lending->loop);
    ev_timer_set(&lending->timer, (double)pause_ns * 1e-9, 0);
    ev_timer_start(lending->loop, &lending->timer);
}

/* Until the roster is on disk, Redis sends it again with each reply. */
static void store_roster(struct lending *lending, struct receipt *receipt)
{
    g_autoptr(GError) error = NULL;
    if (members_update(lending->members, receipt->roster, receipt->roster_size, &error))
        borrower_note_roster(lending->borrower, receipt->status.version);
    else
        receipt->roster = NULL;
    if (error && !lending->lacks_roster)
        log_line("cannot store the cluster's hosts: %s", error->message);
    lending->lacks_roster = error;
}

static void on_reply(const redisReply *reply, void *context)
{
    struct lending *lending = context;
    struct receipt *receipt = &lending->receipt;
    g_autoptr(GError) error = NULL;
    bool is_read = wire_read(reply, lending->out->count, receipt, &error);
    if (is_read && !receipt->is_refused && receipt->roster)
        store_roster(lending, receipt);
    borrower_receive(lending->borrower, is_read ? receipt : NULL);
    feed_flush(lending->feed);
    show(lending, error ? error->message : NULL);
    if (reply)
        work(lending);
}

static void on_up(void *context)
{
    struct lending *lending = context;
    borrower_connect(lending->borrower, redis_history(lending->redis));
    work(lending);
}

static void on_down(const char *why, void *context)
{
    struct lending *lending = context;
    borrower_connect(lending->borrower, NULL);
    show(lending, why);
}

/* Notices that come together are acted on together. */
static void on_message(const char *bytes, size_t size, void *context)
{
    struct lending *lending = context;
    borrower_hear(lending->borrower, lending->id, bytes, size);
    ev_async_send(lending->loop, &lending->rung);
}

static void on_timer(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    work(timer->data);
}

static void on_rung(struct ev_loop *loop G_GNUC_UNUSED, ev_async *rung, int events G_GNUC_UNUSED)
{
    work(rung->data);
}

static void ring(void *context)
{
    struct lending *lending = context;
    ev_async_send(lending->loop, &lending->rung);
}

static void note_changed(const struct key *key, void *feed)
{
    feed_note(feed, key);
}

static void *run(void *context)
{
    struct lending *lending = context;
    ev_run(lending->loop, 0);
    return NULL;
}

static void start(struct lending *lending, const struct config_cluster *settings,
                  struct segment *segment)
{
    lending->loop = ev_loop_new(EVFLAG_AUTO);
    lending->lane = lane_open_loop(lending->loop);
    ev_async_init(&lending->rung, on_rung);
    ev_timer_init(&lending->timer, on_timer, 0, 0);
    lending->rung.data = lending->timer.data = lending;
    ev_async_start(lending->loop, &lending->rung);
    ev_timer_start(lending->loop, &lending->timer);
    lending->borrower = borrower_new(segment, settings, note_changed, lending->feed);
    if (strstr(members_lines(lending->members), lending->id))
        borrower_note_roster(lending->borrower, 0);
    show(lending, NULL);
    lending->redis = redis_open(lending->loop, settings, lending->channel,
                                (struct redis_listener){on_up, on_down, on_message, lending});
    lending->bell = bell_open(segment, ring, lending);
    lending->thread = g_thread_new("lending", run, lending);
}

struct lending *lending_open(const struct config *config, uint64_t config_digest,
                             struct segment *segment, struct ledger *ledger, GError **error)
{
    struct lending *lending = g_new0(struct lending, 1);
    g_strlcpy(lending->id, ledger_id(ledger), HOST_ID_DIGITS + 1);
    if (!(lending->members = members_open(config->state_dir, lending->id, error))) {
        g_free(lending);
        return NULL;
    }
    lending->name = g_strdup(config->cluster.host);
    lending->prefix = redis_key(&config->cluster, "");
    lending->channel = redis_channel(&config->cluster, "loans");
    lending->feed = ledger_feed(ledger);
    lending->config_digest = config_digest;
    lending->term = borrower_term(segment);
    g_mutex_init(&lending->lock);
    g_cond_init(&lending->changed);
    start(lending, &config->cluster, segment);

    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&lending->lock);
    for (gint64 deadline = g_get_monotonic_time() + START_WAIT_US;
         lending->view.state != LENDING_HEALTHY && !*lending->view.fault &&
         g_cond_wait_until(&lending->changed, &lending->lock, deadline);)
        continue;
    return lending;
}

static void stop(void *context)
{
    struct lending *lending = context;
    lending->stop_by = g_get_monotonic_time() + STOP_WAIT_US;
    borrower_wind_down(lending->borrower);
    work(lending);
}

void lending_close(struct lending *lending)
{
    if (!lending)
        return;
    bell_close(lending->bell);
    lane_post(lending->lane, stop, lending);
    g_thread_join(lending->thread);
    redis_close(lending->redis);
    borrower_free(lending->borrower);
    lane_close(lending->lane);
    ev_loop_destroy(lending->loop);
    members_close(lending->members);
    g_array_unref(lending->view.hosts);
    g_mutex_clear(&lending->lock);
    g_cond_clear(&lending->changed);
    g_free(lending->name);
    g_free(lending->prefix);
    g_free(lending->channel);
    g_free(lending);
}

void lending_set_digest(struct lending *lending, uint64_t config_digest)
{
    lending->config_digest = config_digest;
}

void lending_view(struct lending *lending, struct lending_view *view)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&lending->lock);
    *view = lending->view;
    view->hosts = g_array_copy(view->hosts);
    struct cluster_host self = {.config_digest = lending->config_digest, .is_self = true};
    g_strlcpy(self.id, lending->id, sizeof self.id);
    g_strlcpy(self.name, lending->name, sizeof self.name);
    hosts_arrange(view, &self);
}

struct inquiry {
    struct lending *lending;
    const char *id;
    struct batch batch;
    struct receipt *receipt;
    GError **error;
    bool is_done, is_answered;
};

static void on_inquiry_reply(const redisReply *reply, void *context)
{
    struct inquiry *inquiry = context;
    struct lending *lending = inquiry->lending;
    inquiry->is_answered = wire_read(reply, inquiry->batch.count, inquiry->receipt, inquiry->error);
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&lending->lock);
    inquiry->is_done = true;
    g_cond_broadcast(&lending->changed);
}

static void send_inquiry(void *context)
{
    struct inquiry *inquiry = context;
    send_batch(inquiry->lending, inquiry->id, &inquiry->batch, on_inquiry_reply, inquiry);
}

bool lending_inquire(struct lending *lending, const char *id, const struct batch *batch,
                     struct receipt *receipt, GError **error)
{
    struct inquiry inquiry = {lending, id ? id : lending->id, *batch, receipt, error, false, false};
    inquiry.batch.greeting.term = lending->term;
    lane_post(lending->lane, send_inquiry, &inquiry);
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&lending->lock);
    while (!inquiry.is_done)
        g_cond_wait(&lending->changed, &lending->lock);
    return inquiry.is_answered;
}
