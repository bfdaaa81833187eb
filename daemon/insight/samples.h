/* Drains the workers' decision samples on the loop, and hands each to every subscriber. */
#pragma once

#include <ev.h>

#include "daemon/segment/inspect.h"

struct samples;

/* Runs on the loop up to 40,000 times a second, so it must be quick. */
typedef void sample_visitor(const struct decision_sample *sample, void *context);

struct samples *samples_open(struct ev_loop *loop, struct segment *segment);
/* `context` must last for as long as the loop runs. */
void samples_subscribe(struct samples *samples, sample_visitor *visit, void *context);
/* Hands out what is waiting now, for an answer that should include it. Otherwise samples arrive
 * within 50 ms. */
void samples_drain(struct samples *samples);
/* NULL is passed over. */
void samples_close(struct samples *samples);
