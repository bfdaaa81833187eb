/* The script that keeps facts in Redis, and its two ends. */
#include "daemon/cluster/sharing/exchange.h"

#include "daemon/lane.h"

enum { OFFERED_AT_ONCE = 250, HEAD_ELEMENTS = 5 };
static const char *const key_parts[] = {"facts", "facts:order", "facts:ends", "facts:turn"};
enum { KEY_COUNT = G_N_ELEMENTS(key_parts) };

/* The era joins the server's history, which only the caller knows, to an epoch that is renewed when
 * the data is gone, partly evicted, or behind what the caller has read. */
static const char script[] =
    "local facts, order, ends, turn = unpack(KEYS)\n"
    "local era, cursor, wish, host, fresh = unpack(ARGV, 1, 5)\n"
    "local history, channel = ARGV[#ARGV - 1], ARGV[#ARGV]\n"
    "local page, idle_seconds, turn_ms = 500, 7 * 86400, 2000\n"
    "local time = redis.call('TIME')\n"
    "local epoch, last = unpack(redis.call('HMGET', facts, '#epoch', '#last'))\n"
    "cursor, last = tonumber(cursor), tonumber(last) or 0\n"
    "if not epoch or redis.call('HLEN', facts) ~= redis.call('ZCARD', order) + 2\n"
    "   or (era == history .. epoch and cursor > last) then\n"
    "  redis.call('UNLINK', facts, order, ends)\n"
    "  epoch, last = fresh, 0\n"
    "  redis.call('HSET', facts, '#epoch', epoch, '#last', 0)\n"
    "end\n"
    "if era ~= history .. epoch then cursor = 0 end\n"

    "local before = last\n"
    "for i = 6, #ARGV - 2, 3 do\n"
    "  local name, seconds = ARGV[i], tonumber(ARGV[i + 2])\n"
    "  if (tonumber(redis.call('ZSCORE', order, name)) or 0) <= cursor then\n"
    "    last = last + 1\n"
    "    redis.call('HSET', facts, name, ARGV[i + 1])\n"
    "    redis.call('ZADD', order, last, name)\n"
    "    if seconds > 0 then redis.call('ZADD', ends, time[1] + seconds, name)\n"
    "    else redis.call('ZREM', ends, name) end\n"
    "  end\n"
    "end\n"
    "if last > before then\n"
    "  redis.call('HSET', facts, '#last', last)\n"
    "  redis.call('PUBLISH', channel, '" EXCHANGE_NEWS "' .. host)\n"
    "end\n"
    "if last > before or redis.call('TTL', facts) < idle_seconds - 3600 then\n"
    "  for i = 1, 3 do redis.call('EXPIRE', KEYS[i], idle_seconds) end\n"
    "end\n"
    "local ended = redis.call('ZRANGEBYSCORE', ends, 0, time[1], 'LIMIT', 0, page)\n"
    "if #ended > 0 then\n"
    "  redis.call('HDEL', facts, unpack(ended))\n"
    "  redis.call('ZREM', order, unpack(ended))\n"
    "  redis.call('ZREM', ends, unpack(ended))\n"
    "end\n"

    "local is_ours = wish ~= 'leave' and (redis.call('GET', turn) or host) == host\n"
    "if is_ours and wish == 'take' then redis.call('SET', turn, host, 'PX', turn_ms)\n"
    "elseif is_ours then redis.call('DEL', turn) end\n"

    "local names = cursor < last and\n"
    "  redis.call('ZRANGEBYSCORE', order, cursor + 1, '+inf', 'LIMIT', 0, page) or {}\n"
    "local reached = #names == page and tonumber(redis.call('ZSCORE', order, names[page])) or "
    "last\n"
    "local answer = {history .. epoch, reached, reached < last and 1 or 0, is_ours and 1 or 0,\n"
    "                time[1] * 1000000 + time[2]}\n"
    "for i, text in ipairs(#names > 0 and redis.call('HMGET', facts, unpack(names)) or {}) do\n"
    "  answer[#answer + 1] = names[i]\n"
    "  answer[#answer + 1] = text or ''\n"
    "end\n"
    "return answer\n";

static void offer(const char *name, const char *text, uint32_t seconds, void *words)
{
    words_add_bytes(words, name, strlen(name));
    words_add_bytes(words, text, strlen(text));
    words_add(words, "%u", seconds);
}

struct exchange *exchange_new(const struct config_cluster *settings, const char *host_id,
                              const struct position *from, enum turn turn, struct replica *replica,
                              uint32_t now)
{
    static const char *const wishes[] = {"leave", "take", "give"};
    struct exchange *exchange = g_atomic_rc_box_new0(struct exchange);
    GPtrArray *words = exchange->words = words_new();
    exchange->from = *from;
    exchange->texts = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < KEY_COUNT; i++) {
        g_autofree char *key = redis_key(settings, key_parts[i]);
        words_add(words, "%s", key);
    }
    words_add(words, "%s", from->era);
    words_add(words, "%" G_GINT64_FORMAT, from->number);
    words_add(words, "%s", wishes[turn]);
    words_add(words, "%s", host_id);
    words_add(words, "%08x%08x", g_random_int(), g_random_int());
    replica_each_unsent(replica, OFFERED_AT_ONCE, now, offer, words);
    return exchange;
}

static void clear_exchange(void *pointer)
{
    struct exchange *exchange = pointer;
    g_ptr_array_unref(exchange->words);
    g_ptr_array_unref(exchange->texts);
    g_free(exchange->failure);
}

void exchange_unref(struct exchange *exchange)
{
    g_atomic_rc_box_release_full(exchange, clear_exchange);
}

static void read_answer(struct exchange *exchange, const redisReply *reply)
{
    if (!reply || reply->type != REDIS_REPLY_ARRAY || reply->elements < HEAD_ELEMENTS) {
        exchange->is_refused = reply && reply->type == REDIS_REPLY_ERROR;
        exchange->failure = exchange->is_refused
                                ? g_strdup_printf("Redis answers \"%s\"", reply->str)
                                : g_strdup("Redis cannot be reached");
        return;
    }
    redisReply **parts = reply->element;
    g_strlcpy(exchange->to.era, parts[0]->str ?: "", ERA_SIZE);
    exchange->to.number = parts[1]->integer;
    exchange->has_more = parts[2]->integer;
    exchange->has_turn = parts[3]->integer;
    exchange->redis_time_us = parts[4]->integer;
    for (size_t i = HEAD_ELEMENTS; i < reply->elements; i++)
        g_ptr_array_add(exchange->texts, g_strdup(parts[i]->str ?: ""));
}

struct sending {
    struct exchange *exchange;
    struct hub *hub;
    void (*answered)(void *);
    void *context;
};

static void on_replied(const redisReply *reply, void *context)
{
    g_autofree struct sending *sending = context;
    sending->exchange->answered_us = g_get_monotonic_time();
    read_answer(sending->exchange, reply);
    sending->answered(sending->context);
    exchange_unref(sending->exchange);
}

static void send_now(void *context)
{
    struct sending *sending = context;
    struct exchange *exchange = sending->exchange;
    struct redis *redis = hub_redis(sending->hub);
    words_add(exchange->words, "%s", redis_is_up(redis) ? redis_history(redis) : "");
    words_add(exchange->words, "%s", hub_channel(sending->hub));
    exchange->sent_us = g_get_monotonic_time();
    hub_script(sending->hub, script, KEY_COUNT, exchange->words, on_replied, sending);
}

static struct sending *sending_new(struct exchange *exchange, struct hub *hub,
                                   void (*answered)(void *), void *context)
{
    struct sending sending = {g_atomic_rc_box_acquire(exchange), hub, answered, context};
    return g_memdup2(&sending, sizeof sending);
}

void exchange_send(struct exchange *exchange, struct hub *hub, void (*answered)(void *),
                   void *context)
{
    send_now(sending_new(exchange, hub, answered, context));
}

static void wake(void *queue)
{
    g_async_queue_push(queue, queue);
    g_async_queue_unref(queue);
}

bool exchange_await(struct exchange *exchange, struct hub *hub, struct lane *loop, int64_t until_us)
{
    g_autoptr(GAsyncQueue) queue = g_async_queue_new();
    lane_post(loop, send_now, sending_new(exchange, hub, wake, g_async_queue_ref(queue)));
    int64_t left_us = until_us - g_get_monotonic_time();
    return g_async_queue_timeout_pop(queue, MAX(left_us, 0));
}

/* Two may be on their way at once, so an answer may be from before the position's era began. */
bool exchange_absorb(const struct exchange *exchange, struct position *position,
                     struct replica *replica, uint32_t now)
{
    if (strcmp(exchange->to.era, position->era) != 0) {
        if (strcmp(exchange->from.era, position->era) != 0)
            return false;
        replica_distrust(replica);
        *position = exchange->to;
    }
    position->number = MAX(position->number, exchange->to.number);
    for (guint i = 0; i + 1 < exchange->texts->len; i += 2) {
        const char *name = exchange->texts->pdata[i];
        struct fact *fact = fact_parse(name, exchange->texts->pdata[i + 1]);
        if (fact)
            replica_merge(replica, fact, ORIGIN_REDIS, now);
        else
            replica_note_blank(replica, name);
    }
    return !exchange->has_more;
}
