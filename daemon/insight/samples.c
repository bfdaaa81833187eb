/* The one reader of the segment's ring of samples. */
#include "daemon/insight/samples.h"

#define DRAIN_INTERVAL_SECONDS 0.05

struct subscriber {
    sample_visitor *visit;
    void *context;
};

struct samples {
    struct ev_loop *loop;
    struct segment *segment;
    ev_timer timer;
    GArray *subscribers;
};

static void hand_out(const struct decision_sample *sample, void *context)
{
    const GArray *subscribers = context;
    for (guint i = 0; i < subscribers->len; i++) {
        const struct subscriber *subscriber = &g_array_index(subscribers, struct subscriber, i);
        subscriber->visit(sample, subscriber->context);
    }
}

void samples_drain(struct samples *samples)
{
    inspect_samples(samples->segment, hand_out, samples->subscribers);
}

static void on_timer(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    samples_drain(timer->data);
}

struct samples *samples_open(struct ev_loop *loop, struct segment *segment)
{
    struct samples *samples = g_new(struct samples, 1);
    *samples =
        (struct samples){.loop = loop,
                         .segment = segment,
                         .subscribers = g_array_new(false, false, sizeof(struct subscriber))};
    /* What an adopted segment holds is of unknown age, and the last daemon has seen most of it. */
    samples_drain(samples);
    ev_timer_init(&samples->timer, on_timer, 0, DRAIN_INTERVAL_SECONDS);
    samples->timer.data = samples;
    ev_timer_again(loop, &samples->timer);
    return samples;
}

void samples_subscribe(struct samples *samples, sample_visitor *visit, void *context)
{
    struct subscriber subscriber = {visit, context};
    g_array_append_val(samples->subscribers, subscriber);
}

void samples_close(struct samples *samples)
{
    if (!samples)
        return;
    ev_timer_stop(samples->loop, &samples->timer);
    g_array_unref(samples->subscribers);
    g_free(samples);
}
