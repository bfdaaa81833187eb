/* Asks the daemon, and holds and prints its answer as JSON. */
#pragma once

#include "client/admin/json.h"
#include "client/cli/command.h"

/* Returns what slotgate_admin_call does. `timeout_ms` 0 is the library's default. */
int answer_fetch(const char *socket_path, uint32_t timeout_ms, const char *call,
                 const slotgate_argument *arguments, size_t count, json_t **answer);
/* With no line's end. */
void answer_print(const json_t *answer, bool on_one_line);
