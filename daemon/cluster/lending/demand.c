/* A sample lasts until it holds several calls, or should have. */
#include "daemon/cluster/lending/demand.h"

#include <math.h>
#include <stdbool.h>

enum { CALLS_A_SAMPLE = 8, JUMP = 3 };
#define SAMPLE_LEAST_SECONDS 0.15
#define SAMPLE_MOST_SECONDS 30.0
#define BURST_LEAST_SECONDS 0.002
#define SMOOTHING_SECONDS 1.0

static double seconds_since(uint64_t time, uint64_t now)
{
    return now > time ? (double)(now - time) * 1e-9 : 0;
}

void demand_start(struct demand *demand, uint64_t now)
{
    *demand = (struct demand){.size = 1, .since = now};
}

void demand_add(struct demand *demand, double units, uint64_t now)
{
    /* After a lull, a sample begins with its first call. */
    if (demand->recent == 0 && demand->per_second == 0 &&
        seconds_since(demand->since, now) > SAMPLE_LEAST_SECONDS)
        demand->since = now - (uint64_t)(SAMPLE_LEAST_SECONDS * 1e9);
    demand->recent += units;
    demand->last_at = units > 0 ? now : demand->last_at;
    double seconds = fmax(seconds_since(demand->since, now), BURST_LEAST_SECONDS);
    double expected = demand->per_second * seconds, enough = CALLS_A_SAMPLE * demand->size;
    bool has_risen = demand->recent >= enough && demand->recent > JUMP * expected;
    bool is_whole = seconds >= SAMPLE_LEAST_SECONDS && fmax(demand->recent, expected) >= enough;
    if (!has_risen && !is_whole && seconds < SAMPLE_MOST_SECONDS)
        return;
    double part =
        has_risen || demand->recent * JUMP < expected ? 1 : fmin(seconds / SMOOTHING_SECONDS, 0.5);
    demand->per_second += (demand->recent / seconds - demand->per_second) * part;
    demand->recent = 0;
    demand->since = now;
}

double demand_weight(const struct demand *demand, uint64_t now)
{
    return fmax(demand->per_second,
                demand->recent / fmax(seconds_since(demand->since, now), SMOOTHING_SECONDS));
}

void demand_end_if_quiet(struct demand *demand, uint64_t now)
{
    if (demand->per_second < demand->size || seconds_since(demand->last_at, now) > 1)
        demand_start(demand, now);
}
