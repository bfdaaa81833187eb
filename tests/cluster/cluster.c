/* Drives each borrower as daemon/cluster/lending/lending.c does, with delays in place of sockets.
 */
#include "tests/cluster/cluster.h"

#include "tests/cluster/store.h"
#include "tests/cluster/timeline.h"

#define DELAY_LEAST_NS (NS_PER_MS / 10)
#define DELAY_MOST_NS (NS_PER_MS / 2)
#define WAKING_NS (NS_PER_MS / 20) /* of a thread */
#define UPKEEP_NS (250 * NS_PER_MS)
#define SILENCE_NS NS_PER_SECOND /* ends a connection */
#define BACKOFF_LEAST_NS (20 * NS_PER_MS)
#define BACKOFF_MOST_NS (500 * NS_PER_MS)
#define STALE_MOST_NS (6 * NS_PER_SECOND)

struct message {
    struct host *host;
    unsigned connection, history;
    struct batch *batch;
    char *roster;
    redisReply *reply;
    struct notice notice;
};

static uint64_t delay_ns(const struct cluster *cluster)
{
    return luck_between(DELAY_LEAST_NS, DELAY_MOST_NS + cluster->hazards.slow_ns);
}

static struct message *message_for(struct host *host)
{
    struct message *message = g_new0(struct message, 1);
    *message = (struct message){
        .host = host, .connection = host->connection, .history = host->cluster->history};
    return message;
}

static void message_free(struct message *message)
{
    freeReplyObject(message->reply);
    g_free(message->batch);
    g_free(message->roster);
    g_free(message);
}

typedef struct message Message;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Message, message_free)

static bool is_current(const struct message *message)
{
    return message->connection == message->host->connection;
}

static bool is_reachable(const struct host *host)
{
    return timeline_now() >= host->cut_until;
}

static void wake_sleepers(struct host *host, bool all)
{
    for (GList *link = host->sleepers.head, *next; link; link = next) {
        struct sleeper *sleeper = link->data;
        next = link->next;
        if (!all && timeline_now() < sleeper->until && sleeper->loan->answers == sleeper->answers)
            continue;
        timeline_after(WAKING_NS, sleeper->wake, sleeper->subject);
        g_queue_delete_link(&host->sleepers, link);
        g_free(sleeper);
    }
}

static void on_sleep_over(void *host)
{
    wake_sleepers(host, false);
}

void host_add_sleeper(struct host *host, struct sleeper sleeper)
{
    g_queue_push_tail(&host->sleepers, g_memdup2(&sleeper, sizeof sleeper));
    timeline_after(sleeper.until - timeline_now(), on_sleep_over, host);
}

static void work(struct host *host);

static void on_wake(void *subject)
{
    struct host *host = subject;
    if (host->borrower && host->wake_at == timeline_now())
        work(host);
}

static void wake_within(struct host *host, uint64_t span_ns)
{
    if (host->wake_at > timeline_now() && host->wake_at <= timeline_now() + span_ns)
        return;
    host->wake_at = timeline_now() + span_ns;
    timeline_after(span_ns, on_wake, host);
}

void host_ring(struct host *host)
{
    wake_within(host, WAKING_NS);
}

static void on_connect(void *subject);

static void connect_soon(struct host *host)
{
    host->cluster->troubled_at = timeline_now();
    timeline_after(luck_between(BACKOFF_LEAST_NS, BACKOFF_MOST_NS), on_connect, message_for(host));
}

static void on_connect(void *subject)
{
    g_autoptr(Message) attempt = subject;
    struct host *host = attempt->host;
    if (!is_current(attempt))
        return;
    if (!is_reachable(host)) {
        connect_soon(host);
        return;
    }
    g_autofree char *history = g_strdup_printf("%u", host->cluster->history);
    host->is_connected = true;
    machine_enter(&host->machine);
    borrower_connect(host->borrower, history);
    work(host);
}

static void forget_connection(struct host *host)
{
    host->connection++;
    host->is_connected = host->is_out = false;
}

static void disconnect(struct host *host)
{
    machine_enter(&host->machine);
    if (host->is_out)
        borrower_receive(host->borrower, NULL);
    borrower_connect(host->borrower, NULL);
    forget_connection(host);
    connect_soon(host);
    wake_sleepers(host, false);
}

static void on_silence(void *subject)
{
    g_autoptr(Message) lost = subject;
    if (is_current(lost))
        disconnect(lost->host);
}

static void fall_silent(const struct message *message)
{
    if (is_current(message))
        timeline_after(luck_between(0, SILENCE_NS), on_silence, message_for(message->host));
}

static void on_notice(void *subject)
{
    g_autoptr(Message) message = subject;
    struct host *host = message->host;
    if (!is_current(message))
        return;
    machine_enter(&host->machine);
    borrower_hear(host->borrower, host->id, (char *)&message->notice, sizeof message->notice);
    host_ring(host);
}

/* Each host gets its notices in order. */
static void publish(struct cluster *cluster, const redisReply *notice)
{
    g_assert(notice->len == sizeof(struct notice));
    for (struct host *host = cluster->hosts; host < cluster->hosts + cluster->host_count; host++) {
        if (!host->is_connected || !is_reachable(host) ||
            luck_strikes(cluster->hazards.lost_notice))
            continue;
        struct message *message = message_for(host);
        memcpy(&message->notice, notice->str, sizeof message->notice);
        host->heard_until = MAX(host->heard_until + 1, timeline_now() + delay_ns(cluster));
        timeline_after(host->heard_until - timeline_now(), on_notice, message);
    }
}

static void on_reply(void *subject)
{
    static struct receipt receipt;
    g_autoptr(Message) message = subject;
    g_autoptr(GError) error = NULL;
    struct host *host = message->host;
    if (!is_current(message))
        return;
    if (!wire_read(message->reply->element[0], message->batch->count, &receipt, &error))
        g_error("%s", error->message);
    machine_enter(&host->machine);
    if (!receipt.is_refused && receipt.roster) {
        g_free(host->roster);
        host->roster = g_strndup(receipt.roster, receipt.roster_size);
        borrower_note_roster(host->borrower, receipt.status.version);
    }
    host->is_out = false;
    borrower_receive(host->borrower, &receipt);
    work(host);
}

static void on_arrival(void *subject)
{
    g_autoptr(Message) message = subject;
    struct host *host = message->host;
    struct cluster *cluster = host->cluster;
    if (message->history != cluster->history || cluster->is_closing)
        return;
    message->reply = store_run(message->batch, host->id, message->roster ? message->roster : "");
    const redisReply *notices = message->reply->element[1];
    for (size_t i = 0; i < notices->elements; i++)
        publish(cluster, notices->element[i]);
    if (cluster->observer)
        cluster->observer(message->batch, notices, cluster->context);
    if (!is_reachable(host) || luck_strikes(cluster->hazards.lost_reply))
        fall_silent(message);
    else
        timeline_after(delay_ns(cluster), on_reply, g_steal_pointer(&message));
}

static void send_batch(struct host *host, const struct batch *batch)
{
    const struct hazards *hazards = &host->cluster->hazards;
    g_autoptr(Message) message = message_for(host);
    message->batch = g_memdup2(batch, sizeof *batch);
    message->roster = batch->greeting.command == COMMAND_JOIN ? g_strdup(host->roster) : NULL;
    host->is_out = true;
    if (!is_reachable(host) || luck_strikes(hazards->lost_batch)) {
        fall_silent(message);
    } else if (luck_strikes(hazards->stale_batch)) {
        fall_silent(message);
        timeline_after(luck_between(SILENCE_NS, STALE_MOST_NS), on_arrival,
                       g_steal_pointer(&message));
    } else {
        timeline_after(delay_ns(host->cluster), on_arrival, g_steal_pointer(&message));
    }
}

static void work(struct host *host)
{
    machine_enter(&host->machine);
    uint64_t pause_ns = borrower_tend(host->borrower);
    const struct batch *batch = borrower_ask(host->borrower);
    if (batch)
        send_batch(host, batch);
    wake_within(host, MAX(pause_ns, WAKING_NS));
    wake_sleepers(host, false);
}

static void ignore_change(const struct key *key G_GNUC_UNUSED, void *context G_GNUC_UNUSED)
{
}

static void on_reload(void *subject)
{
    struct host *host = subject;
    if (host->borrower && host->machine.config != host->cluster->config)
        machine_reload(&host->machine, host->cluster->config);
}

static void on_start(void *subject)
{
    struct host *host = subject;
    struct cluster *cluster = host->cluster;
    if (host->borrower || timeline_now() < host->stopped_until || cluster->is_closing)
        return;
    if (host->machine.config != cluster->config)
        machine_reload(&host->machine, cluster->config);
    machine_enter(&host->machine);
    host->borrower =
        borrower_new(host->machine.segment, &cluster->config->cluster, ignore_change, NULL);
    if (strstr(host->roster, host->id))
        borrower_note_roster(host->borrower, 0);
    connect_soon(host);
    work(host);
}

static void on_upkeep(void *subject)
{
    struct host *host = subject;
    if (host->cluster->is_closing)
        return;
    if (host->borrower)
        machine_keep_up(&host->machine);
    else
        host->cluster->troubled_at = timeline_now();
    timeline_after(UPKEEP_NS, on_upkeep, host);
}

void host_stop_daemon(struct host *host, uint64_t span_ns, bool is_killed)
{
    struct segment_header *header = host->machine.segment->header;
    uint64_t lending_until_ns = header->lending_until_ns;
    g_clear_pointer(&host->borrower, borrower_free);
    if (is_killed)
        header->lending_until_ns = lending_until_ns;
    forget_connection(host);
    host->stopped_until = timeline_now() + span_ns;
    timeline_after(span_ns, on_start, host);
}

void host_reboot(struct host *host, uint64_t span_ns)
{
    host_stop_daemon(host, span_ns, true);
    wake_sleepers(host, true);
    machine_reboot(&host->machine);
}

void host_cut_off(struct host *host, uint64_t span_ns)
{
    host->cut_until = timeline_now() + span_ns;
}

void cluster_open(struct cluster *cluster, unsigned host_count, struct config *config,
                  uint64_t unix_ns, uint64_t skew_ns)
{
    *cluster = (struct cluster){.hosts = g_new0(struct host, host_count),
                                .host_count = host_count,
                                .config = config_ref(config)};
    store_flush();
    for (unsigned i = 0; i < host_count; i++) {
        struct host *host = &cluster->hosts[i];
        host->cluster = cluster;
        host->roster = g_strdup("");
        g_snprintf(host->id, sizeof host->id, "%0*x", HOST_ID_DIGITS, i + 1);
        machine_open(&host->machine, config, unix_ns + luck_between(0, skew_ns));
        timeline_after(luck_between(0, NS_PER_SECOND), on_start, host);
        timeline_after(luck_between(0, UPKEEP_NS), on_upkeep, host);
    }
}

void cluster_close(struct cluster *cluster)
{
    cluster->is_closing = true;
    for (unsigned i = 0; i < cluster->host_count; i++)
        host_stop_daemon(&cluster->hosts[i], 0, false);
    timeline_run_out();
    for (unsigned i = 0; i < cluster->host_count; i++) {
        machine_close(&cluster->hosts[i].machine);
        g_free(cluster->hosts[i].roster);
    }
    g_free(cluster->hosts);
    config_unref(cluster->config);
}

bool cluster_is_healthy(const struct cluster *cluster)
{
    for (unsigned i = 0; i < cluster->host_count; i++) {
        const struct borrower *borrower = cluster->hosts[i].borrower;
        if (!borrower || borrower_standing(borrower).state != LENDING_HEALTHY)
            return false;
    }
    return true;
}

void cluster_reload(struct cluster *cluster, struct config *config)
{
    config_unref(cluster->config);
    cluster->config = config_ref(config);
    for (unsigned i = 0; i < cluster->host_count; i++)
        timeline_after(luck_between(0, NS_PER_SECOND), on_reload, &cluster->hosts[i]);
}

void cluster_change_history(struct cluster *cluster)
{
    cluster->history++;
    for (unsigned i = 0; i < cluster->host_count; i++)
        if (cluster->hosts[i].is_connected)
            disconnect(&cluster->hosts[i]);
}
