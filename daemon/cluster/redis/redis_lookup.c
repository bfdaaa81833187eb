/* Finds a host's addresses on a thread that shares the lookup with the loop. */
#include "daemon/cluster/redis/redis_lookup.h"

#include <glib.h>
#include <netdb.h>

struct lookup {
    char *host;
    lookup_done *done;
    void *context;
    ev_async finished;

    GMutex lock;
    struct ev_loop *loop; /* NULL once the loop's side has let go */
    char **addresses;
    const char *fault;
};

static void clear(void *box)
{
    struct lookup *lookup = box;
    g_free(lookup->host);
    g_strfreev(lookup->addresses);
    g_mutex_clear(&lookup->lock);
}

static void report(struct lookup *lookup, char **addresses, const char *fault)
{
    g_mutex_lock(&lookup->lock);
    lookup->addresses = addresses;
    lookup->fault = fault;
    if (lookup->loop)
        ev_async_send(lookup->loop, &lookup->finished);
    g_mutex_unlock(&lookup->lock);
    g_atomic_rc_box_release_full(lookup, clear);
}

static char **list_addresses(const struct addrinfo *found)
{
    g_autoptr(GStrvBuilder) list = g_strv_builder_new();
    char text[NI_MAXHOST];
    for (; found; found = found->ai_next)
        if (!getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0,
                         NI_NUMERICHOST))
            g_strv_builder_add(list, text);
    return g_strv_builder_end(list);
}

static void *find(void *data)
{
    struct lookup *lookup = data;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    int status = getaddrinfo(lookup->host, NULL, &hints, &found);
    if (status) {
        report(lookup, NULL, gai_strerror(status));
        return NULL;
    }
    report(lookup, list_addresses(found), NULL);
    freeaddrinfo(found);
    return NULL;
}

static void on_finished(struct ev_loop *loop G_GNUC_UNUSED, ev_async *watcher,
                        int events G_GNUC_UNUSED)
{
    struct lookup *lookup = watcher->data;
    lookup_done *done = lookup->done;
    void *context = lookup->context;
    g_mutex_lock(&lookup->lock);
    char **addresses = g_steal_pointer(&lookup->addresses);
    const char *fault = lookup->fault;
    g_mutex_unlock(&lookup->lock);
    lookup_cancel(lookup);
    done(addresses, fault, context);
}

struct lookup *lookup_start(struct ev_loop *loop, const char *host, lookup_done *done,
                            void *context)
{
    struct lookup *lookup = g_atomic_rc_box_new(struct lookup);
    *lookup =
        (struct lookup){.host = g_strdup(host), .done = done, .context = context, .loop = loop};
    g_mutex_init(&lookup->lock);
    ev_async_init(&lookup->finished, on_finished);
    lookup->finished.data = lookup;
    ev_async_start(loop, &lookup->finished);
    GThread *thread = g_thread_try_new("lookup", find, g_atomic_rc_box_acquire(lookup), NULL);
    if (thread)
        g_thread_unref(thread);
    else
        report(lookup, NULL, "no thread could be started to look the name up");
    return lookup;
}

void lookup_cancel(struct lookup *lookup)
{
    g_mutex_lock(&lookup->lock);
    ev_async_stop(lookup->loop, &lookup->finished);
    lookup->loop = NULL;
    g_mutex_unlock(&lookup->lock);
    g_atomic_rc_box_release_full(lookup, clear);
}
