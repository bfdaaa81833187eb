/* Hands errands from one thread to another. */
#include "daemon/lane.h"

#include <glib.h>

struct errand {
    errand_run *run; /* NULL ends the thread */
    void *context;
};

struct lane {
    GAsyncQueue *errands;
    GThread *thread; /* or NULL, on the loop */
    struct ev_loop *loop;
    ev_async wake;
};

static void *run_thread(void *context)
{
    struct lane *lane = context;
    for (;;) {
        g_autofree struct errand *errand = g_async_queue_pop(lane->errands);
        if (!errand->run)
            return NULL;
        errand->run(errand->context);
    }
}

static void run_queued(struct lane *lane)
{
    for (struct errand *errand; (errand = g_async_queue_try_pop(lane->errands)); g_free(errand))
        errand->run(errand->context);
}

static void on_wake(struct ev_loop *loop G_GNUC_UNUSED, ev_async *wake, int events G_GNUC_UNUSED)
{
    run_queued(wake->data);
}

struct lane *lane_open_thread(const char *name)
{
    struct lane *lane = g_new0(struct lane, 1);
    lane->errands = g_async_queue_new();
    lane->thread = g_thread_new(name, run_thread, lane);
    return lane;
}

struct lane *lane_open_loop(struct ev_loop *loop)
{
    struct lane *lane = g_new0(struct lane, 1);
    lane->errands = g_async_queue_new();
    lane->loop = loop;
    ev_async_init(&lane->wake, on_wake);
    lane->wake.data = lane;
    ev_async_start(loop, &lane->wake);
    return lane;
}

void lane_post(struct lane *lane, errand_run *run, void *context)
{
    struct errand *errand = g_new(struct errand, 1);
    *errand = (struct errand){run, context};
    g_async_queue_push(lane->errands, errand);
    if (lane->loop)
        ev_async_send(lane->loop, &lane->wake);
}

size_t lane_length(struct lane *lane)
{
    int length = g_async_queue_length(lane->errands); /* below 0 while the thread waits */
    return length > 0 ? (size_t)length : 0;
}

void lane_close(struct lane *lane)
{
    if (lane->thread) {
        lane_post(lane, NULL, NULL);
        g_thread_join(lane->thread);
    } else {
        run_queued(lane);
        ev_async_stop(lane->loop, &lane->wake);
    }
    g_async_queue_unref(lane->errands);
    g_free(lane);
}
