/* A ring of steps for each counter, and the step that is still filling. */
#include "metrics/timeline.h"

#include <glib.h>

struct timeline {
    size_t counters, steps;
    double step_seconds;
    size_t closed; /* steps, ever */
    double open_seconds;
    double *open; /* each counter's rise in those seconds */
    float *rates; /* a ring for each counter */
};

struct timeline *timeline_new(size_t counters, size_t steps, double step_seconds)
{
    struct timeline *timeline = g_new(struct timeline, 1);
    *timeline = (struct timeline){counters, steps, step_seconds, .open = g_new0(double, counters),
                                  .rates = g_new0(float, counters *steps)};
    return timeline;
}

void timeline_free(struct timeline *timeline)
{
    g_free(timeline->open);
    g_free(timeline->rates);
    g_free(timeline);
}

static void close_step(struct timeline *timeline)
{
    float *rates = &timeline->rates[timeline->closed++ % timeline->steps];
    for (size_t i = 0; i < timeline->counters; i++) {
        rates[i * timeline->steps] = (float)(timeline->open[i] / timeline->step_seconds);
        timeline->open[i] = 0;
    }
    timeline->open_seconds = 0;
}

void timeline_add(struct timeline *timeline, const double *rises, double seconds)
{
    double left = MIN(seconds, (double)(timeline->steps + 1) * timeline->step_seconds);
    while (left > 0) {
        double room = timeline->step_seconds - timeline->open_seconds, part = MIN(left, room);
        for (size_t i = 0; i < timeline->counters; i++)
            timeline->open[i] += rises[i] * part / seconds;
        timeline->open_seconds += part;
        if (left >= room)
            close_step(timeline);
        left -= part;
    }
}

size_t timeline_length(const struct timeline *timeline)
{
    return MIN(timeline->closed, timeline->steps);
}

double timeline_step_seconds(const struct timeline *timeline)
{
    return timeline->step_seconds;
}

double timeline_span_seconds(const struct timeline *timeline)
{
    return (double)timeline_length(timeline) * timeline->step_seconds + timeline->open_seconds;
}

double timeline_rate(const struct timeline *timeline, size_t counter, size_t step)
{
    size_t place = (timeline->closed - timeline_length(timeline) + step) % timeline->steps;
    return timeline->rates[counter * timeline->steps + place];
}
