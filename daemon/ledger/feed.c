/* Carries changed keys from the writer to the loop, each at most once at a time. */
#include "daemon/ledger/feed.h"

#include <ev.h>

/* A hash table resizes all at once, and one with a million tags would hold the loop up. */
enum { SLICE_US = 2000, TAG_SHARDS = 64 };

/* A struct key without the unused room of its names, since a whole table's keys may wait. */
struct changed_key {
    GList link;
    uint64_t tag;
    uint8_t tier;
    bool per_model;
    uint16_t name_size, model_size;
    char bytes[];
};

struct follower {
    feed_listener *listener;
    void *context;
};

struct feed {
    struct ev_loop *loop;
    struct segment *segment;
    ev_async ready;
    GArray *followers; /* struct follower */

    GMutex lock;
    GQueue waiting;                             /* struct changed_key */
    GHashTable *tags[TABLE_COUNT * TAG_SHARDS]; /* of those */
};

static GHashTable *tags_for(const struct feed *feed, unsigned tier, uint64_t tag)
{
    return feed->tags[tier * TAG_SHARDS + (tag >> 32) % TAG_SHARDS];
}

void feed_note(struct feed *feed, const struct key *key)
{
    g_mutex_lock(&feed->lock);
    if (g_hash_table_add(tags_for(feed, key->tier, key->tag), GSIZE_TO_POINTER(key->tag))) {
        uint16_t name_size = key->name.size, model_size = key->per_model ? key->model.size : 0;
        struct changed_key *changed = g_malloc(sizeof *changed + name_size + model_size);
        *changed = (struct changed_key){{.data = changed}, key->tag,  key->tier,
                                        key->per_model,    name_size, model_size};
        memcpy(changed->bytes, key->name.bytes, name_size);
        memcpy(changed->bytes + name_size, key->model.bytes, model_size);
        g_queue_push_tail_link(&feed->waiting, &changed->link);
    }
    g_mutex_unlock(&feed->lock);
}

void feed_flush(struct feed *feed)
{
    g_mutex_lock(&feed->lock);
    bool any = feed->waiting.head;
    g_mutex_unlock(&feed->lock);
    if (any)
        ev_async_send(feed->loop, &feed->ready);
}

static bool take_key(struct feed *feed, struct key *key)
{
    g_mutex_lock(&feed->lock);
    GList *link = g_queue_pop_head_link(&feed->waiting);
    g_autofree struct changed_key *changed = link ? link->data : NULL;
    if (changed)
        g_hash_table_remove(tags_for(feed, changed->tier, changed->tag),
                            GSIZE_TO_POINTER(changed->tag));
    g_mutex_unlock(&feed->lock);
    if (!changed)
        return false;
    *key = (struct key){changed->tag, changed->tier, changed->per_model,
                        .name.size = changed->name_size, .model.size = changed->model_size};
    memcpy(key->name.bytes, changed->bytes, changed->name_size);
    memcpy(key->model.bytes, changed->bytes + changed->name_size, changed->model_size);
    return true;
}

static void on_ready(struct ev_loop *loop G_GNUC_UNUSED, ev_async *watcher,
                     int events G_GNUC_UNUSED)
{
    struct feed *feed = watcher->data;
    int64_t until_us = g_get_monotonic_time() + SLICE_US;
    struct key key;
    struct key_state state;
    while (g_get_monotonic_time() < until_us && take_key(feed, &key)) {
        inspect_key(feed->segment, &key, &state);
        for (guint i = 0; i < feed->followers->len; i++) {
            const struct follower *each = &g_array_index(feed->followers, struct follower, i);
            each->listener(&key, &state, each->context);
        }
    }
    feed_flush(feed);
}

void feed_follow(struct feed *feed, feed_listener *listener, void *context)
{
    struct follower follower = {listener, context};
    g_array_append_val(feed->followers, follower);
}

void feed_unfollow(struct feed *feed, void *context)
{
    for (guint i = feed->followers->len; i-- > 0;) {
        if (g_array_index(feed->followers, struct follower, i).context == context)
            g_array_remove_index(feed->followers, i);
    }
}

struct feed *feed_new(struct ev_loop *loop, struct segment *segment)
{
    struct feed *feed = g_new0(struct feed, 1);
    feed->loop = loop;
    feed->segment = segment;
    feed->followers = g_array_new(false, false, sizeof(struct follower));
    g_mutex_init(&feed->lock);
    for (size_t i = 0; i < G_N_ELEMENTS(feed->tags); i++)
        feed->tags[i] = g_hash_table_new(NULL, NULL);
    ev_async_init(&feed->ready, on_ready);
    feed->ready.data = feed;
    ev_async_start(loop, &feed->ready);
    return feed;
}

void feed_free(struct feed *feed)
{
    if (!feed)
        return;
    ev_async_stop(feed->loop, &feed->ready);
    for (struct key key; take_key(feed, &key);)
        continue;
    for (size_t i = 0; i < G_N_ELEMENTS(feed->tags); i++)
        g_hash_table_unref(feed->tags[i]);
    g_mutex_clear(&feed->lock);
    g_array_unref(feed->followers);
    g_free(feed);
}
