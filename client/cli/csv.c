/* Prints rows as CSV, with a column for each field of their message in the protocol. */
#include "client/cli/csv.h"

#include <csv.h>
#include <string.h>
#include <time.h>

#include "client/cli/answer.h"

/* A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first. */
static void write_text(FILE *stream, const json_t *string)
{
    const char *text = json_string_value(string);
    size_t size = json_string_length(string);
    if (size == 0)
        return;
    if (!*text || !strchr("=+-@\t\r\n", *text)) {
        csv_fwrite(stream, text, size);
        return;
    }
    json_auto_t *guarded = json_pack("s+%", "'", text, size);
    csv_fwrite(stream, json_string_value(guarded), json_string_length(guarded));
}

/* The only real numbers in these rows are times. */
static void write_time(FILE *stream, const json_t *moment)
{
    char text[32];
    struct tm parts;
    time_t seconds = (time_t)json_number_value(moment);
    if (gmtime_r(&seconds, &parts) && strftime(text, sizeof text, "%FT%TZ", &parts))
        fputs(text, stream);
}

static void write_cell(FILE *stream, const ProtobufCFieldDescriptor *field, const json_t *value)
{
    if (json_is_null(value))
        return;
    if (field->type == PROTOBUF_C_TYPE_DOUBLE)
        write_time(stream, value);
    else if (json_is_integer(value))
        fprintf(stream, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_boolean(value))
        fputs(json_is_true(value) ? "true" : "false", stream);
    else if (!json_is_string(value))
        answer_write(stream, value, true);
    else if (field->descriptor == &slotgate__amount__descriptor)
        fputs(json_string_value(value), stream);
    else
        write_text(stream, value);
}

void csv_write_row(FILE *stream, const ProtobufCMessageDescriptor *row, const json_t *values,
                   const json_t *last_text)
{
    for (unsigned i = 0; i < row->n_fields; i++) {
        if (i)
            putc(',', stream);
        write_cell(stream, &row->fields[i], json_object_get(values, row->fields[i].name));
    }
    if (last_text) {
        putc(',', stream);
        write_text(stream, last_text);
    }
    putc('\n', stream);
}

void csv_print_header_with(const ProtobufCMessageDescriptor *row, const char *last_name)
{
    for (unsigned i = 0; i < row->n_fields; i++)
        printf("%s%s", i ? "," : "", row->fields[i].name);
    printf("%s%s\n", last_name ? "," : "", last_name ? last_name : "");
}

void csv_print_rows_with(const ProtobufCMessageDescriptor *row, const json_t *rows,
                         const json_t *last_text)
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        csv_write_row(stdout, row, json_array_get(rows, i), last_text);
}

void csv_print_header(const ProtobufCMessageDescriptor *row)
{
    csv_print_header_with(row, NULL);
}

void csv_print_rows(const ProtobufCMessageDescriptor *row, const json_t *rows)
{
    csv_print_rows_with(row, rows, NULL);
}
