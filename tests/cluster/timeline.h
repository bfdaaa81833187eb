/* The simulation's time, and its luck. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/vocabulary.h"

typedef void timeline_action(void *subject);

/* Goes back to time 0. Nothing may be pending. */
void timeline_start(uint32_t seed);
uint64_t timeline_now(void);
void timeline_after(uint64_t delay_ns, timeline_action *action, void *subject);
void timeline_run_for(uint64_t span_ns);
/* Until nothing is pending. */
void timeline_run_out(void);

/* From `least` to `most`, both included. */
uint64_t luck_between(uint64_t least, uint64_t most);
bool luck_strikes(double chance);
/* The time to the next of random arrivals. */
uint64_t luck_gap_ns(double per_second);
