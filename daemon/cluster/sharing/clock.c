/* Both differences stay as they are until they are plainly wrong, so that they do not jitter. */
#include "daemon/cluster/sharing/clock.h"

enum { TOLERANCE_MS = 20, TOLERANCE_US = TOLERANCE_MS * 1000 };

struct cluster_clock cluster_clock_start(int64_t offset_ms)
{
    return (struct cluster_clock){g_get_real_time() + offset_ms * 1000 - g_get_monotonic_time(),
                                  offset_ms};
}

void cluster_clock_hear(struct cluster_clock *clock, int64_t redis_us, int64_t sent_us,
                        int64_t answered_us)
{
    int64_t least_us = redis_us - answered_us, most_us = redis_us - sent_us;
    if (clock->base_us < least_us - TOLERANCE_US || clock->base_us > most_us + TOLERANCE_US)
        clock->base_us = least_us + (most_us - least_us) / 2;
}

struct lens cluster_clock_read(struct cluster_clock *clock)
{
    int64_t earliest_us = g_get_monotonic_time() + clock->base_us, wall_us = g_get_real_time();
    int64_t now_us = g_get_monotonic_time() + clock->base_us;
    if (clock->offset_ms < (earliest_us - wall_us) / 1000 - TOLERANCE_MS ||
        clock->offset_ms > (now_us - wall_us) / 1000 + TOLERANCE_MS)
        clock->offset_ms = (now_us - wall_us) / 1000;
    return (struct lens){.now_us = now_us, clock->offset_ms, clock->base_us};
}
