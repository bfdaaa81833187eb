/* Asks the daemon, and holds and prints its answer as JSON. */
#pragma once

#include "client/admin/json.h"
#include "client/cli/command.h"

/* Returns what slotgate_admin_call does. `timeout_ms` 0 is the library's default. */
int answer_fetch(const char *socket_path, uint32_t timeout_ms, const char *call,
                 const slotgate_argument *arguments, size_t count, json_t **answer);

/* Is given each object in one list of an answer, which then keeps none of them. */
struct row_taker {
    const char *list;
    void (*take)(void *context, const json_t *row);
    void *context;
};
int answer_fetch_rows(const char *socket_path, uint32_t timeout_ms, const char *call,
                      const slotgate_argument *arguments, size_t count,
                      const struct row_taker *taker, json_t **answer);

/* With no line's end. The caller frees what answer_format returns. */
char *answer_format(const json_t *answer, bool on_one_line);
void answer_write(FILE *stream, const json_t *answer, bool on_one_line);
void answer_print(const json_t *answer, bool on_one_line);
