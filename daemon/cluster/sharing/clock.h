/* The cluster's clock is Redis's. A host follows it on its own monotonic clock, so that blocks and
 * cooldowns end together on hosts whose wall clocks differ. */
#pragma once

#include "daemon/cluster/sharing/translate.h"

struct cluster_clock {
    int64_t base_us;   /* how far it is ahead of the monotonic clock */
    int64_t offset_ms; /* and of the wall clock, as last worked out */
};

/* Until Redis has been heard, it goes by the offset that the last daemon had. */
struct cluster_clock cluster_clock_start(int64_t offset_ms);
/* Redis read `redis_us` at some time between two readings of the monotonic clock. */
void cluster_clock_hear(struct cluster_clock *clock, int64_t redis_us, int64_t sent_us,
                        int64_t answered_us);
/* Fills in only the times. */
struct lens cluster_clock_read(struct cluster_clock *clock);
