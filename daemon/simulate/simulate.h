/* Replays a trace against a config in virtual time, touching nothing of a running daemon. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct config;

struct simulate_options {
    const char *trace_path;
    const char *map; /* "time=TIMESTAMP,input_tokens=ContextTokens", or NULL */
    bool decisions;  /* one JSON decision a row, in place of the summary */
};

/* Prints to stdout. The whole trace is read, and its faults found, before any of it is replayed. */
bool simulate_run(const struct config *config, const struct simulate_options *options,
                  GError **error);
