/* Prints JSON objects as aligned tables, for people. */
#include "client/cli/table.h"

#include <sys/param.h>

#include "client/cli/text.h"

enum { GAP = 2 };

static bool is_worth_showing(const struct column *column, const json_t *cell)
{
    if (json_string_length(cell) == 0)
        return false;
    return !(column->flags & COLUMN_OPTIONAL) ||
           strspn(json_string_value(cell), "$0.") < json_string_length(cell);
}

void table_add(struct table *table, const json_t *row)
{
    table->cells = table->cells ? table->cells : json_array();
    for (size_t i = 0; table->columns[i].heading; i++) {
        const struct column *column = &table->columns[i];
        json_t *cell = column->format(row, column->field);
        size_t width = text_print(NULL, cell);
        table->widths[i] = MAX(table->widths[i], width);
        table->shown[i] = table->shown[i] || is_worth_showing(column, cell);
        json_array_append_new(table->cells, cell ? cell : json_null());
    }
}

void table_clear(struct table *table)
{
    json_decref(table->cells);
    *table = (struct table){.columns = table->columns};
}

/* Returns the index of the next line's first cell. Spaces wait for text, so that no line ends in
 * them. */
static size_t print_line(const struct table *table, const json_t *cells, size_t next, size_t room)
{
    size_t spaces = 0;
    for (size_t i = 0; table->columns[i].heading; i++) {
        const json_t *cell = json_array_get(cells, next++);
        if (!table->shown[i])
            continue;
        size_t width = MAX(table->widths[i], strlen(table->columns[i].heading));
        size_t slack = width - text_print(NULL, cell);
        size_t before = table->columns[i].flags & COLUMN_RIGHT ? slack : 0;
        spaces += before;
        if (json_string_length(cell)) {
            for (; spaces; spaces--)
                putchar_unlocked(' ');
            text_print_cut(cell, room - MIN(room, before));
        }
        spaces += slack - before + GAP;
        room -= MIN(room, width + GAP);
    }
    putchar('\n');
    return next;
}

void table_print_added(const struct table *table, size_t room)
{
    json_auto_t *headings = json_array();
    for (const struct column *column = table->columns; column->heading; column++)
        json_array_append_new(headings, json_string(column->heading));
    print_line(table, headings, 0, room);
    for (size_t next = 0; next < json_array_size(table->cells);)
        next = print_line(table, table->cells, next, room);
}

void table_print_within(const struct column *columns, const json_t *rows, size_t room)
{
    struct table table = {.columns = columns};
    for (size_t i = 0; i < json_array_size(rows); i++)
        table_add(&table, json_array_get(rows, i));
    table_print_added(&table, room);
    table_clear(&table);
}

void table_print(const struct column *columns, const json_t *rows)
{
    table_print_within(columns, rows, SIZE_MAX);
}

void table_print_record(const struct column *columns, const json_t *row)
{
    json_auto_t *shown = json_object();
    size_t width = 0;
    for (const struct column *column = columns; column->heading; column++) {
        json_auto_t *cell = column->format(row, column->field);
        if (is_worth_showing(column, cell)) {
            json_object_set(shown, column->heading, cell);
            width = MAX(width, strlen(column->heading));
        }
    }
    const char *heading;
    json_t *cell;
    json_object_foreach(shown, heading, cell)
    {
        printf("%-*s", (int)(width + GAP), heading);
        text_print(stdout, cell);
        putchar('\n');
    }
}
