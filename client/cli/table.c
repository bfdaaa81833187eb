/* Prints JSON objects as aligned tables, for people. */
#include "client/cli/table.h"

#include <sys/param.h>

#include "client/cli/text.h"

enum { COLUMNS_MAX = 24, GAP = 2 };

static bool is_worth_showing(const struct column *column, const json_t *cell)
{
    if (json_string_length(cell) == 0)
        return false;
    return !(column->flags & COLUMN_OPTIONAL) ||
           strspn(json_string_value(cell), "$0.") < json_string_length(cell);
}

/* A column that is left out has no width. */
static size_t measure(const struct column *column, const json_t *rows)
{
    size_t width = strlen(column->heading);
    bool shown = false;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_auto_t *cell = column->format(json_array_get(rows, i), column->field);
        size_t cell_width = text_print(NULL, cell);
        width = MAX(width, cell_width);
        shown |= is_worth_showing(column, cell);
    }
    return shown ? width : 0;
}

/* With `row` NULL it prints the headings. Spaces wait for text, so that no line ends in them. */
static void print_line(const struct column *columns, const size_t *widths, const json_t *row,
                       size_t room)
{
    size_t spaces = 0;
    for (size_t i = 0; columns[i].heading; i++) {
        if (widths[i] == 0)
            continue;
        json_auto_t *cell =
            row ? columns[i].format(row, columns[i].field) : json_string(columns[i].heading);
        size_t slack = widths[i] - MIN(widths[i], text_print(NULL, cell));
        size_t before = columns[i].flags & COLUMN_RIGHT ? slack : 0;
        spaces += before;
        if (json_string_length(cell)) {
            printf("%*s", (int)spaces, "");
            text_print_cut(cell, room - MIN(room, before));
            spaces = 0;
        }
        spaces += slack - before + GAP;
        room -= MIN(room, widths[i] + GAP);
    }
    putchar('\n');
}

void table_print_within(const struct column *columns, const json_t *rows, size_t room)
{
    size_t widths[COLUMNS_MAX] = {0};
    for (size_t i = 0; columns[i].heading; i++)
        widths[i] = measure(&columns[i], rows);
    print_line(columns, widths, NULL, room);
    for (size_t i = 0; i < json_array_size(rows); i++)
        print_line(columns, widths, json_array_get(rows, i), room);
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
