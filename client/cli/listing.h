/* Answers that may list millions of rows. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "client/cli/command.h"
#include "client/cli/table.h"

struct listing {
    const char *list; /* the answer's first member */
    const struct column *columns;
    void (*add)(struct table *table, const json_t *row);
    const char *if_none;
    const ProtobufCMessageDescriptor *csv_row; /* where the command takes --csv */
};

/* Makes the command's call. If the answer has the list, it prints the answer, which it returns
 * with that list empty. After an error it prints nothing, and returns NULL. */
json_t *listing_fetch_and_print(const struct invocation *invocation);
