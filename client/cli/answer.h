/* Asks the daemon, and holds and prints its answer as JSON. */
#pragma once

#include "client/cli/command.h"
#include "proto/slotgate.pb-c.h"

/* Returns what slotgate_admin_call does. `timeout_ms` 0 is the library's default. */
int answer_fetch(const char *socket_path, uint32_t timeout_ms, const char *call,
                 const slotgate_argument *arguments, size_t count, json_t **answer);
/* One page of an answer, without its cursor. The daemon's HTTP API gives the same JSON by this. */
json_t *answer_of_response(const Slotgate__Response *response);
/* A number with no fraction is an integer. */
json_t *answer_number(double number);
/* With no line's end. */
void answer_print(const json_t *answer, bool on_one_line);
