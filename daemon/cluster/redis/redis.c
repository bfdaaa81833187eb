/* Keeps a pair of lines up to a master that is fit to lend, and sends commands over one of them. */
#include "daemon/cluster/redis/redis.h"

#include <string.h>

#include "daemon/cluster/redis/redis_info.h"
#include "daemon/cluster/redis/redis_line.h"
#include "daemon/cluster/redis/redis_sentinels.h"

#define BACKOFF_LEAST_SECONDS 0.02
#define BACKOFF_MOST_SECONDS 0.5
#define CHECK_SECONDS 1.0

enum { CHECKS_PER_FULL_INFO = 10, CHECKS_PER_SUBSCRIBE = 5, SCRIPT_HEAD_WORDS = 3 };

struct call {
    struct redis *redis;
    redis_replied *replied;
    void *context;
    /* A script keeps its words, in case Redis turns out to have forgotten it. */
    const char *source;
    size_t count;
    struct redis_word words[];
};

struct redis {
    struct ev_loop *loop;
    GStringChunk *texts;
    struct config_cluster settings;
    const char *channel;
    struct redis_listener listener;
    struct sentinels *sentinels;

    struct config_server server; /* owns its host */
    struct line *commands, *messages;
    char *history;
    bool is_up;
    unsigned checks;
    double backoff_seconds;
    ev_timer retry, check;

    GHashTable *digests; /* of the sources that were sent over this line */
    GQueue refused;      /* struct call, made while it was down */
    ev_timer refusal;
};

bool redis_is_up(const struct redis *redis)
{
    return redis->is_up && !line_is_broken(redis->commands);
}

const char *redis_history(const struct redis *redis)
{
    return redis->history;
}

char *redis_key(const struct config_cluster *settings, const char *part)
{
    return g_strdup_printf("slotgate:{%s}:%s", settings->name, part);
}

char *redis_channel(const struct config_cluster *settings, const char *part)
{
    return g_strdup_printf("slotgate:{%s}:%u:%s", settings->name, settings->database, part);
}

/* --- Going down --- */

static void finish(struct call *call, const redisReply *reply)
{
    if (call->replied)
        call->replied(reply, call->context);
    g_free(call);
}

/* Those that the callbacks add wait for the next turn of the loop. */
static void fail_refused(struct redis *redis)
{
    ev_timer_stop(redis->loop, &redis->refusal);
    for (unsigned left = redis->refused.length; left; left--)
        finish(g_queue_pop_head(&redis->refused), NULL);
}

static void on_refusal(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer,
                       int events G_GNUC_UNUSED)
{
    struct redis *redis = timer->data;
    if (!redis->is_up) /* otherwise the line has just broken, and its older calls fail first */
        fail_refused(redis);
}

static void hang_up(struct redis *redis)
{
    redis->is_up = false;
    ev_timer_stop(redis->loop, &redis->check);
    g_clear_pointer(&redis->messages, line_close);
    g_clear_pointer(&redis->commands, line_close);
    g_clear_pointer(&redis->history, g_free);
    g_hash_table_remove_all(redis->digests);
    fail_refused(redis);
}

static void go_down(const char *why, void *context)
{
    struct redis *redis = context;
    g_autofree char *kept = g_strdup(why);
    hang_up(redis);
    /* At random, so that a thousand hosts do not return at one instant. */
    ev_timer_set(&redis->retry, redis->backoff_seconds * g_random_double_range(0.5, 1), 0);
    ev_timer_start(redis->loop, &redis->retry);
    redis->backoff_seconds = MIN(2 * redis->backoff_seconds, BACKOFF_MOST_SECONDS);
    if (redis->listener.down)
        redis->listener.down(kept, redis->listener.context);
}

/* Breaks the line unless the Sentinels, if there are any, still name its server. */
static bool confirm_master(struct redis *redis)
{
    if (!redis->sentinels)
        return true;
    const struct config_server *master = sentinels_master(redis->sentinels);
    if (master && config_server_equal(master, &redis->server))
        return true;
    line_break(redis->commands, "most of the Sentinels no longer name it as the master");
    return false;
}

/* --- Coming up --- */

static void come_up(struct redis *redis)
{
    if (redis->is_up || line_is_broken(redis->commands) || !confirm_master(redis))
        return;
    fail_refused(redis);
    redis->is_up = true;
    redis->checks = 0;
    ev_timer_again(redis->loop, &redis->check);
    if (redis->listener.up)
        redis->listener.up(redis->listener.context);
}

static void on_heard(const redisReply *reply, void *context)
{
    struct redis *redis = context;
    if (reply->elements != 3 || reply->element[2]->type != REDIS_REPLY_STRING)
        come_up(redis);
    else if (redis_is_up(redis) && redis->listener.message)
        redis->listener.message(reply->element[2]->str, reply->element[2]->len,
                                redis->listener.context);
}

static void subscribe(void *context)
{
    struct redis *redis = context;
    line_subscribe(redis->messages, redis->channel, on_heard);
}

static void accept_server(struct redis *redis, const char *history)
{
    redis->history = g_strdup(history);
    if (redis->channel)
        redis->messages = line_open(redis->loop, line_peer(redis->commands), &redis->settings.login,
                                    (struct line_listener){subscribe, go_down, redis});
    else
        come_up(redis);
}

static void on_info(const redisReply *reply, void *context)
{
    struct redis *redis = context;
    const char *info = reply->type == REDIS_REPLY_STRING ? reply->str : "";
    const char *fault = redis_info_fault(info);
    g_autofree char *history = redis_info_field(info, "master_replid");
    if (fault || !history)
        line_break(redis->commands, "%s", fault ? fault : "its INFO has no master_replid");
    else if (!redis->history)
        accept_server(redis, history);
    else if (!g_str_equal(history, redis->history))
        line_break(redis->commands, "its replication id has changed");
}

/* Finds a dead line that nobody is using, and a server whose role or settings have changed. */
static void on_check(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct redis *redis = timer->data;
    const char *section = ++redis->checks % CHECKS_PER_FULL_INFO ? "replication" : NULL;
    redis->backoff_seconds = BACKOFF_LEAST_SECONDS;
    line_ask(redis->commands, (const char *[]){"INFO", section, NULL}, on_info, redis);
    if (redis->messages && redis->checks % CHECKS_PER_SUBSCRIBE == 0)
        subscribe(redis);
}

static void on_connected(void *context)
{
    struct redis *redis = context;
    g_autofree char *database = g_strdup_printf("%u", redis->settings.database);
    if (redis->settings.database)
        line_ask(redis->commands, (const char *[]){"SELECT", database, NULL}, NULL, NULL);
    line_ask(redis->commands, (const char *[]){"INFO", NULL}, on_info, redis);
}

static void dial(struct redis *redis, const struct config_server *server)
{
    g_free((char *)redis->server.host);
    redis->server = (struct config_server){g_strdup(server->host), server->port};
    redis->commands = line_open(redis->loop, *server, &redis->settings.login,
                                (struct line_listener){on_connected, go_down, redis});
}

static void on_sentinels(void *context)
{
    struct redis *redis = context;
    if (redis->commands) {
        confirm_master(redis);
    } else if (!ev_is_active(&redis->retry) && !ev_is_pending(&redis->retry)) {
        const struct config_server *master = sentinels_master(redis->sentinels);
        g_autofree char *fault = master ? NULL : sentinels_fault(redis->sentinels);
        if (master)
            dial(redis, master);
        else if (fault)
            go_down(fault, redis);
    }
}

static void on_retry(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct redis *redis = timer->data;
    if (redis->sentinels)
        on_sentinels(redis);
    else
        dial(redis, &redis->settings.redis);
}

struct redis *redis_open(struct ev_loop *loop, const struct config_cluster *settings,
                         const char *channel, struct redis_listener listener)
{
    struct redis *redis = g_new0(struct redis, 1);
    redis->loop = loop;
    redis->texts = g_string_chunk_new(256);
    redis->settings = config_cluster_copy(settings, redis->texts);
    redis->channel = channel ? g_string_chunk_insert(redis->texts, channel) : NULL;
    redis->listener = listener;
    redis->backoff_seconds = BACKOFF_LEAST_SECONDS;
    redis->digests = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    ev_timer_init(&redis->retry, on_retry, 0, 0);
    ev_timer_init(&redis->check, on_check, 0, CHECK_SECONDS);
    ev_timer_init(&redis->refusal, on_refusal, 0, 0);
    redis->retry.data = redis->check.data = redis->refusal.data = redis;
    if (settings->sentinel_count)
        redis->sentinels = sentinels_open(loop, &redis->settings, on_sentinels, redis);
    ev_timer_start(loop, &redis->retry);
    return redis;
}

void redis_close(struct redis *redis)
{
    if (!redis)
        return;
    hang_up(redis);
    while (redis->refused.length)
        fail_refused(redis);
    ev_timer_stop(redis->loop, &redis->retry);
    sentinels_close(redis->sentinels);
    g_hash_table_unref(redis->digests);
    g_string_chunk_free(redis->texts);
    g_free((char *)redis->server.host);
    g_free(redis);
}

/* --- Commands --- */

static struct redis_word word_of(const char *text)
{
    return (struct redis_word){text, strlen(text)};
}

static void on_reply(const redisReply *reply, void *context);

/* The source goes with a script's first run on each line, so that no run overtakes another. */
static void send_script(struct call *call)
{
    struct redis *redis = call->redis;
    const char *digest = g_hash_table_lookup(redis->digests, call->source);
    call->words[0] = word_of(digest ? "EVALSHA" : "EVAL");
    call->words[1] = word_of(digest ? digest : call->source);
    if (!digest)
        g_hash_table_insert(redis->digests, (char *)call->source,
                            g_compute_checksum_for_string(G_CHECKSUM_SHA1, call->source, -1));
    line_send(redis->commands, call->words, call->count, on_reply, call);
}

static void on_reply(const redisReply *reply, void *context)
{
    struct call *call = context;
    struct redis *redis = call->redis;
    const char *error = reply && reply->type == REDIS_REPLY_ERROR ? reply->str : "";
    bool is_forgotten = call->source && g_str_has_prefix(error, "NOSCRIPT");
    if (is_forgotten && line_is_idle(redis->commands)) {
        g_hash_table_remove_all(redis->digests);
        send_script(call);
    } else if (is_forgotten || redis_error_is_fatal(error)) {
        line_break(redis->commands, "%s", error);
        finish(call, NULL);
    } else {
        finish(call, reply && confirm_master(redis) ? reply : NULL);
    }
}

static struct call *new_call(struct redis *redis, size_t room, redis_replied *replied,
                             void *context)
{
    struct call *call = g_malloc(sizeof *call + room);
    *call = (struct call){.redis = redis, .replied = replied, .context = context};
    return call;
}

static void refuse(struct redis *redis, redis_replied *replied, void *context)
{
    g_queue_push_tail(&redis->refused, new_call(redis, 0, replied, context));
    ev_timer_start(redis->loop, &redis->refusal);
}

void redis_command(struct redis *redis, const struct redis_word *words, size_t count,
                   redis_replied *replied, void *context)
{
    if (redis_is_up(redis))
        line_send(redis->commands, words, count, on_reply, new_call(redis, 0, replied, context));
    else
        refuse(redis, replied, context);
}

static char *append_word(struct call *call, char *room, struct redis_word word)
{
    call->words[call->count++] = (struct redis_word){room, word.size};
    return word.size ? mempcpy(room, word.bytes, word.size) : room;
}

void redis_script(struct redis *redis, const char *source, size_t key_count,
                  const struct redis_word *words, size_t count, redis_replied *replied,
                  void *context)
{
    if (!redis_is_up(redis)) {
        refuse(redis, replied, context);
        return;
    }
    g_autofree char *keys = g_strdup_printf("%zu", key_count);
    size_t size = (SCRIPT_HEAD_WORDS + count) * sizeof *words + strlen(keys);
    for (size_t i = 0; i < count; i++)
        size += words[i].size;
    struct call *call = new_call(redis, size, replied, context);
    call->source = source;
    call->count = SCRIPT_HEAD_WORDS - 1; /* send_script fills in the verb and the script */
    char *room = append_word(call, (char *)&call->words[SCRIPT_HEAD_WORDS + count], word_of(keys));
    for (size_t i = 0; i < count; i++)
        room = append_word(call, room, words[i]);
    send_script(call);
}
