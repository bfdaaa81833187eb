/* A queue of errands that run one at a time, in order: on a thread of its own, or on the loop. */
#pragma once

#include <ev.h>
#include <stddef.h>

struct lane;

typedef void errand_run(void *context);

struct lane *lane_open_thread(const char *name);
struct lane *lane_open_loop(struct ev_loop *loop);
/* Any thread may post. */
void lane_post(struct lane *lane, errand_run *run, void *context);
size_t lane_length(struct lane *lane);
/* Runs what is queued, and frees the lane. */
void lane_close(struct lane *lane);
