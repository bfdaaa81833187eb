/* A trace of traffic, read from a CSV file and put in order of time. */
#pragma once

#include "client/slotgate.h"
#include "daemon/simulate/columns.h"
#include "proto/calendar.h"

struct trace_row {
    uint64_t unix_ns, duration_ns;
    uint64_t requests, input_tokens, output_tokens;
    uint32_t texts[TEXT_COLUMNS]; /* places in the trace's `texts`; 0 for an empty cell */
    uint32_t line, number;        /* of the file, and among its rows; both from 1 */
    bool has_tokens;
};

struct trace {
    const char *path;
    GArray *rows;                /* struct trace_row */
    GArray *texts[TEXT_COLUMNS]; /* slotgate_text: each distinct one once, after one left out */
    GStringChunk *storage;
};

/* Times with no offset are by `zone`. An error reads "FILE:LINE: what; what would be right". */
struct trace *trace_read(const char *path, const char *map, const struct zone *zone,
                         GError **error);
void trace_free(struct trace *trace);

static inline slotgate_text trace_text(const struct trace *trace, const struct trace_row *row,
                                       enum column column)
{
    return g_array_index(trace->texts[column], slotgate_text, row->texts[column]);
}

/* A later row, or the last. With many keys, the time goes on memory that could be fetched early. */
static inline const struct trace_row *trace_ahead(const struct trace *trace,
                                                  const struct trace_row *row, size_t rows)
{
    const struct trace_row *last =
        &g_array_index(trace->rows, struct trace_row, trace->rows->len - 1);
    return row + MIN(rows, (size_t)(last - row));
}
