/* Reads a trace's rows with libcsv. */
#include "daemon/simulate/trace.h"

#include <csv.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "daemon/config/datetime.h"
#include "daemon/log.h"
#include "proto/address.h"
#include "proto/amount.h"

enum {
    CHUNK_BYTES = 1 << 18,
    CELL_BYTES_MAX = 1 << 20, /* in a column that is not used */
    ROWS_MAX = 50000000,
    FILE_GIB_MAX = 8,
    DURATION_DAYS_MAX = 7,
    SPREADSHEET_DAY_OF_2020 = 43831,
    SPREADSHEET_DAY_OF_2050 = 54789,
    COUNT_DIGITS_MAX = 14, /* two such counts are within CALL_AMOUNT_MAX */
};

enum { QUOTED_WORD_MAX = 11 };

struct reader {
    struct trace *trace;
    const struct zone *zone;
    struct header header;
    GHashTable *places[TEXT_COLUMNS];
    GError *error;

    struct trace_row row;
    unsigned line, cell;
    unsigned filled; /* cells that are not empty */
    bool has_time, after_return;
    unsigned first_unordered_line;
};

__attribute__((format(printf, 2, 3))) static void fail(struct reader *reader, const char *format,
                                                       ...)
{
    if (reader->error)
        return;
    va_list arguments;
    va_start(arguments, format);
    reader->error = g_error_new_valist(SIMULATE_ERROR, 0, format, arguments);
    va_end(arguments);
    g_prefix_error(&reader->error, "%s:%u: ", reader->trace->path, reader->row.line);
}

/* A cell in the wrong column may be a token, which an error must not quote. */
static bool may_be_token(const char *text)
{
    return g_str_has_prefix(text, "sk-") ||
           (strlen(text) > QUOTED_WORD_MAX && text[strspn(text, "0123456789 .,:/+-TZ")]);
}

static void fail_cell(struct reader *reader, enum column column, const char *text,
                      const char *problem)
{
    if (may_be_token(text))
        fail(reader, "%s: the cell %s", column_name(column), problem);
    else
        fail(reader, "%s: \"%.40s\" %s", column_name(column), text, problem);
}

static uint32_t place_of(struct reader *reader, enum column column, const char *text, size_t size)
{
    uint32_t place = GPOINTER_TO_UINT(g_hash_table_lookup(reader->places[column], text));
    struct address address;
    if (place)
        return place;
    if (size > SLOTGATE_TEXT_MAX)
        fail(reader, "the %s is over %d bytes", column_name(column), SLOTGATE_TEXT_MAX);
    else if (column == COLUMN_IP && !address_parse(text, size, &address))
        fail(reader, "the ip is not an address; write it as in 192.0.2.1 or 2001:db8::1");
    else if (column == COLUMN_MODEL && g_str_has_prefix(text, "sk-"))
        fail_cell(reader, column, text, "looks like a token; see that the columns are in order");
    slotgate_text kept = {g_string_chunk_insert_len(reader->trace->storage, text, size), size};
    place = reader->trace->texts[column]->len;
    g_array_append_val(reader->trace->texts[column], kept);
    g_hash_table_insert(reader->places[column], (void *)kept.data, GUINT_TO_POINTER(place));
    return place;
}

/* Whether the mark in "1.234" or "1,234" could be one between thousands. */
static bool may_group_thousands(const char *text, char mark)
{
    size_t whole = strspn(text, "0123456789");
    return whole >= 1 && whole <= 3 && *text != '0' && text[whole] == mark &&
           strspn(text + whole + 1, "0123456789") == 3;
}

static uint64_t count_of(struct reader *reader, enum column column, const char *text, size_t size)
{
    uint64_t count = 0;
    size_t digits = 0;
    for (; g_ascii_isdigit(text[digits]) && digits < COUNT_DIGITS_MAX; digits++)
        count = count * 10 + (uint64_t)(text[digits] - '0');
    if (digits == size)
        return count;

    const char *problem = NULL;
    if (may_group_thousands(text, '.'))
        problem = "is ambiguous: the point may mark thousands or decimals; write only digits";
    else if (may_group_thousands(text, ',') || text[digits] != ',' ||
             digits + 1 + strspn(text + digits + 1, "0") != size)
        problem = amount_parse_count(text, &count);
    if (!problem && count > CALL_AMOUNT_MAX / 2)
        problem = "is more than one call may count";
    if (problem)
        fail_cell(reader, column, text, problem);
    return count;
}

/* Spreadsheets that write decimal commas separate cells with semicolons. */
static uint64_t duration_of(struct reader *reader, char *text)
{
    if (reader->header.separator != ';' && may_group_thousands(text, ',')) {
        fail_cell(
            reader, COLUMN_DURATION, text,
            "is ambiguous: the comma may mark thousands or decimals; write seconds as in 1.5");
        return 0;
    }
    char *end, *comma = strchr(text, ',');
    if (comma)
        *comma = '.';
    double seconds = g_ascii_strtod(text, &end);
    if (comma)
        *comma = ',';
    if (!*end && seconds >= 0 && seconds <= DURATION_DAYS_MAX * 86400)
        return (uint64_t)llround(seconds * NS_PER_SECOND);
    g_autofree char *problem = g_strdup_printf(
        "is not from 0 to %d days' worth of seconds; write it as in 1.5", DURATION_DAYS_MAX);
    fail_cell(reader, COLUMN_DURATION, text, problem);
    return 0;
}

static void read_time(struct reader *reader, const char *text, size_t size)
{
    g_autoptr(GError) error = NULL;
    struct datetime time;
    reader->has_time = datetime_parse(text, size, reader->zone, &time, &error);
    if (reader->has_time)
        reader->row.unix_ns = time.unix_ns;
    else if (may_be_token(text))
        fail_cell(reader, COLUMN_TIME, text, "is not a time; write it as in 2027-01-31 08:00:00");
    else
        fail(reader, "time: %s", error->message);
}

static void read_cell(struct reader *reader, enum column column, char *text, size_t size)
{
    struct trace_row *row = &reader->row;
    if (column < TEXT_COLUMNS)
        row->texts[column] = place_of(reader, column, text, size);
    else if (column == COLUMN_TIME)
        read_time(reader, text, size);
    else if (column == COLUMN_DURATION)
        row->duration_ns = duration_of(reader, text);
    else if (column == COLUMN_REQUESTS)
        row->requests = count_of(reader, column, text, size);
    else if (column == COLUMN_INPUT_TOKENS)
        row->input_tokens = count_of(reader, column, text, size);
    else if (column == COLUMN_OUTPUT_TOKENS)
        row->output_tokens = count_of(reader, column, text, size);
    row->has_tokens |= column == COLUMN_INPUT_TOKENS || column == COLUMN_OUTPUT_TOKENS;
}

static void on_cell(void *text, size_t size, void *context)
{
    struct reader *reader = context;
    const struct header *header = &reader->header;
    unsigned cell = reader->cell++;
    if (!size)
        return;
    for (const char *next = text; (next = strchr(next, '\n')); next++)
        reader->line++;
    reader->filled++;
    if (cell >= header->titles->len)
        fail(reader, "the row has more cells than the header's %u; quote a cell that holds a '%c'",
             header->titles->len, header->separator);
    else if (!reader->error)
        read_cell(reader, header->columns[cell], text, size);
}

static void add_row(struct reader *reader)
{
    GArray *rows = reader->trace->rows;
    struct trace_row *row = &reader->row;
    if (reader->cell < reader->header.titles->len)
        fail(reader, "the row has %u of the header's %u cells; is it cut short?", reader->cell,
             reader->header.titles->len);
    else if (!reader->has_time)
        fail(reader, "the row has no time; give it one, or remove the row");
    else if (!row->requests)
        fail(reader, "requests: a row counts at least 1; leave the cell empty, or remove the row");
    else if (rows->len == ROWS_MAX)
        fail(reader, "the trace has over %d rows; split it", ROWS_MAX);
    if (reader->error)
        return;
    if (rows->len && !reader->first_unordered_line &&
        row->unix_ns < g_array_index(rows, struct trace_row, rows->len - 1).unix_ns)
        reader->first_unordered_line = row->line;
    row->number = rows->len + 1;
    g_array_append_val(rows, *row);
}

/* libcsv reports both halves of a CRLF. */
static void on_row_end(int terminator, void *context)
{
    struct reader *reader = context;
    if (reader->filled)
        add_row(reader);
    reader->line += !(terminator == '\n' && reader->after_return && !reader->cell);
    reader->after_return = terminator == '\r';
    reader->row = (struct trace_row){.line = reader->line, .requests = 1};
    reader->cell = reader->filled = 0;
    reader->has_time = false;
}

static size_t read_chunk(struct reader *reader, FILE *file, char *chunk)
{
    size_t size = fread(chunk, 1, CHUNK_BYTES, file);
    if (ferror(file))
        fail(reader, "cannot read the trace: %s", g_strerror(errno));
    else if (memchr(chunk, 0, size))
        fail(reader, "zero bytes follow, so this is UTF-16 or not text; save it as CSV in UTF-8");
    return reader->error ? 0 : size;
}

static void read_rows(struct reader *reader, FILE *file, char *chunk, size_t offset, size_t size)
{
    struct csv_parser parser;
    csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL | CSV_APPEND_NULL);
    csv_set_delim(&parser, reader->header.separator);
    bool sound = true;
    for (; sound && size; offset = 0, size = read_chunk(reader, file, chunk))
        sound = csv_parse(&parser, chunk + offset, size - offset, on_cell, on_row_end, reader) ==
                    size - offset &&
                csv_get_buffer_size(&parser) <= CELL_BYTES_MAX;
    if (!sound || csv_fini(&parser, on_cell, on_row_end, reader) != 0)
        fail(reader, "a quote is stray or never closed, or a cell is over a megabyte; quote whole "
                     "cells, and double any quote inside one");
    csv_free(&parser);
}

/* A spreadsheet counts days from 1900. Read as seconds, a month of them would pass in half a
 * minute. */
static void refuse_day_numbers(struct reader *reader)
{
    const GArray *rows = reader->trace->rows;
    for (guint i = 0; i < rows->len; i++) {
        uint64_t number = g_array_index(rows, struct trace_row, i).unix_ns / NS_PER_SECOND;
        if (number < SPREADSHEET_DAY_OF_2020 || number >= SPREADSHEET_DAY_OF_2050)
            return;
    }
    reader->row.line = g_array_index(rows, struct trace_row, 0).line;
    fail(reader, "time: the numbers are ambiguous: they may be a spreadsheet's days; save them as "
                 "dates, or write full Unix seconds");
}

static size_t count_lines(FILE *file, char *chunk)
{
    size_t lines = 0;
    for (size_t size; lines <= ROWS_MAX && (size = fread(chunk, 1, CHUNK_BYTES, file));)
        for (size_t at = 0; at < size; at++)
            lines += chunk[at] == '\n';
    rewind(file);
    return lines;
}

/* Rows take gigabytes before they reach their limit. A pipe cannot be looked over first. */
static void refuse_large_file(struct reader *reader, FILE *file, char *chunk)
{
    struct stat status;
    if (fstat(fileno(file), &status) != 0 || status.st_size <= ROWS_MAX)
        return;
    if (status.st_size > (off_t)FILE_GIB_MAX << 30)
        fail(reader, "the trace is over %d GiB; split it", FILE_GIB_MAX);
    else if (count_lines(file, chunk) > ROWS_MAX)
        fail(reader, "the trace has over %d lines; split it", ROWS_MAX);
}

static void read_file(struct reader *reader, FILE *file, const char *map)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    g_autofree char *chunk = g_malloc0(CHUNK_BYTES);
    refuse_large_file(reader, file, chunk);
    size_t size = read_chunk(reader, file, chunk);
    size_t start = g_str_has_prefix(chunk, byte_order_mark) ? strlen(byte_order_mark) : 0;
    if (reader->error || !header_find(&reader->header, reader->trace->path, chunk + start,
                                      size - start, map, &reader->error))
        return;
    reader->line = reader->row.line = reader->header.line;
    read_rows(reader, file, chunk, start + reader->header.end, size);
    if (!reader->trace->rows->len)
        fail(reader, "no rows follow the header");
    else
        refuse_day_numbers(reader);
}

static int compare_rows(const void *first, const void *second)
{
    const struct trace_row *a = first, *b = second;
    return (a->unix_ns > b->unix_ns) - (a->unix_ns < b->unix_ns);
}

static struct trace *trace_new(const char *path)
{
    struct trace *trace = g_new(struct trace, 1);
    trace->path = path;
    trace->rows = g_array_new(false, false, sizeof(struct trace_row));
    trace->storage = g_string_chunk_new(CHUNK_BYTES);
    for (enum column column = 0; column < TEXT_COLUMNS; column++)
        trace->texts[column] = g_array_set_size(g_array_new(false, true, sizeof(slotgate_text)), 1);
    return trace;
}

struct trace *trace_read(const char *path, const char *map, const struct zone *zone, GError **error)
{
    FILE *file = fopen(path, "rbe");
    if (!file) {
        g_set_error(error, SIMULATE_ERROR, 0, "%s: cannot read the trace: %s", path,
                    g_strerror(errno));
        return NULL;
    }
    struct reader reader = {.trace = trace_new(path), .zone = zone, .row.line = 1};
    for (enum column column = 0; column < TEXT_COLUMNS; column++)
        reader.places[column] = g_hash_table_new(g_str_hash, g_str_equal);
    read_file(&reader, file, map);
    for (enum column column = 0; column < TEXT_COLUMNS; column++)
        g_hash_table_unref(reader.places[column]);
    header_clear(&reader.header);
    (void)fclose(file);

    if (reader.error) {
        g_propagate_error(error, reader.error);
        trace_free(reader.trace);
        return NULL;
    }
    if (reader.first_unordered_line) {
        log_line(
            "%s:%u: this row is earlier than the one above; rows are replayed in order of time",
            path, reader.first_unordered_line);
        g_array_sort(reader.trace->rows, compare_rows); /* which is stable */
    }
    return reader.trace;
}

void trace_free(struct trace *trace)
{
    for (enum column column = 0; column < TEXT_COLUMNS; column++)
        g_array_unref(trace->texts[column]);
    g_array_unref(trace->rows);
    g_string_chunk_free(trace->storage);
    g_free(trace);
}
