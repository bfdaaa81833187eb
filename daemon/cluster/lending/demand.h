/* Estimates how fast a counter is being asked for. It follows a jump at once, and noise slowly. */
#pragma once

#include <stdint.h>

struct demand {
    double per_second;
    double size;   /* of a typical call */
    double recent; /* units since `since` */
    uint64_t since, last_at;
};

void demand_start(struct demand *demand, uint64_t now);
/* Adds what was asked for since the last time, which may be nothing. */
void demand_add(struct demand *demand, double units, uint64_t now);
/* For sharing between hosts. It is above zero from the first call on. */
double demand_weight(const struct demand *demand, uint64_t now);
/* Forgets all of it, unless calls are coming at least once a second. */
void demand_end_if_quiet(struct demand *demand, uint64_t now);
