/* Prints JSON objects as aligned tables, for people. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Returns a new string for the row's field, or NULL for a blank. */
typedef json_t *cell_format(const json_t *row, const char *field);

enum column_flag {
    COLUMN_RIGHT = 1,   /* aligned as a number */
    COLUMN_OPTIONAL = 2 /* left out, like a blank one, if it holds nothing but zeros */
};

/* A list of them ends with an empty one. */
struct column {
    const char *heading, *field;
    cell_format *format;
    unsigned flags;
};

enum { COLUMNS_MAX = 24 };

/* Rows that are added one by one, of which it keeps only the cells. Start with just `columns`. */
struct table {
    const struct column *columns;
    json_t *cells; /* row after row, with null for a blank */
    size_t widths[COLUMNS_MAX];
    bool shown[COLUMNS_MAX];
};

void table_add(struct table *table, const json_t *row);
/* Cuts its lines to `room` columns. */
void table_print_added(const struct table *table, size_t room);
void table_clear(struct table *table);

/* A line for each row, under the headings. */
void table_print(const struct column *columns, const json_t *rows);
/* The same, cut to lines of `room` columns. */
void table_print_within(const struct column *columns, const json_t *rows, size_t room);
/* A line for each column of one row, beside its heading. */
void table_print_record(const struct column *columns, const json_t *row);
