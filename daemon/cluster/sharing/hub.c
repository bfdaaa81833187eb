/* Hands one connection's events to several listeners. */
#include "daemon/cluster/sharing/hub.h"

struct audience {
    const char *word;
    struct redis_listener listener;
};

struct hub {
    struct redis *redis;
    char *channel;
    GArray *audiences;
};

static const struct audience *audience_at(const struct hub *hub, guint at)
{
    return at < hub->audiences->len ? &g_array_index(hub->audiences, struct audience, at) : NULL;
}

static void on_up(void *hub)
{
    const struct audience *each;
    for (guint at = 0; (each = audience_at(hub, at)); at++)
        if (each->listener.up)
            each->listener.up(each->listener.context);
}

static void on_down(const char *why, void *hub)
{
    const struct audience *each;
    for (guint at = 0; (each = audience_at(hub, at)); at++)
        if (each->listener.down)
            each->listener.down(why, each->listener.context);
}

static void on_message(const char *bytes, size_t size, void *hub)
{
    const struct audience *each;
    for (guint at = 0; (each = audience_at(hub, at)); at++) {
        size_t skipped = strlen(each->word);
        if (each->listener.message && size >= skipped && memcmp(bytes, each->word, skipped) == 0)
            each->listener.message(bytes + skipped, size - skipped, each->listener.context);
    }
}

struct hub *hub_open(struct ev_loop *loop, const struct config_cluster *settings)
{
    struct hub *hub = g_new0(struct hub, 1);
    hub->audiences = g_array_new(false, false, sizeof(struct audience));
    hub->channel = redis_channel(settings, "news");
    hub->redis = redis_open(loop, settings, hub->channel,
                            (struct redis_listener){on_up, on_down, on_message, hub});
    return hub;
}

void hub_close(struct hub *hub)
{
    if (!hub)
        return;
    redis_close(hub->redis);
    g_array_unref(hub->audiences);
    g_free(hub->channel);
    g_free(hub);
}

struct redis *hub_redis(const struct hub *hub)
{
    return hub->redis;
}

const char *hub_channel(const struct hub *hub)
{
    return hub->channel;
}

void hub_listen(struct hub *hub, const char *word, struct redis_listener listener)
{
    g_array_append_vals(hub->audiences, &(struct audience){word, listener}, 1);
}

GPtrArray *words_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
}

void words_add_bytes(GPtrArray *words, const void *bytes, size_t size)
{
    g_ptr_array_add(words, g_bytes_new(bytes, size));
}

void words_add(GPtrArray *words, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_ptr_array_add(words, g_bytes_new_take(text, strlen(text)));
}

void hub_script(struct hub *hub, const char *source, size_t key_count, const GPtrArray *words,
                redis_replied *replied, void *context)
{
    g_autofree struct redis_word *list = g_new(struct redis_word, words->len);
    for (guint i = 0; i < words->len; i++)
        list[i].bytes = g_bytes_get_data(words->pdata[i], &list[i].size) ?: "";
    redis_script(hub->redis, source, key_count, list, words->len, replied, context);
}
