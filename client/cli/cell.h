/* How figures, times and keys read in a table. Each is a cell_format. */
#pragma once

#include "client/cli/table.h"

cell_format cell_text;
cell_format cell_amount;  /* "1,500" or "$5.50" */
cell_format cell_time;    /* in the local zone, which it names */
cell_format cell_moment;  /* the same, and how far off it is */
cell_format cell_seconds; /* "250ms" or "3h 20min" */
cell_format cell_key;     /* with the row's `name`, for a token that has one */

/* "" where the row has no such text. */
const char *cell_string(const json_t *row, const char *field);
/* Appends `part` (which it takes, and skips if blank) to `list` (which it takes; NULL is empty). */
json_t *cell_join(json_t *list, const char *separator, json_t *part);
/* The cell between two words, or NULL if it is blank. It takes the cell. */
json_t *cell_wrap(const char *before, json_t *cell, const char *after);
