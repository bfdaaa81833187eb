/* Turns each row of a long answer into its text as it comes: as JSON values, rows take several
 * times the memory. The text is held back, so that a call that fails on a late page prints none. */
#include "client/cli/listing.h"

#include <stdlib.h>

#include "client/cli/answer.h"
#include "client/cli/csv.h"
#include "client/cli/text.h"

struct held {
    const struct listing *listing;
    struct table table; /* for people */
    FILE *stream;       /* for JSON and CSV, into `pieces` */
    json_t *pieces;
    size_t rows;
};

/* A memory stream would copy all that it has whenever it grows. */
static ssize_t hold_piece(void *pieces, const char *bytes, size_t size)
{
    json_array_append_new(pieces, json_stringn_nocheck(bytes, size));
    return (ssize_t)size;
}

static void print_pieces(const struct held *held)
{
    for (size_t i = 0; i < json_array_size(held->pieces); i++) {
        const json_t *piece = json_array_get(held->pieces, i);
        fwrite(json_string_value(piece), 1, json_string_length(piece), stdout);
    }
}

static void hold_cells(void *context, const json_t *row)
{
    struct held *held = context;
    held->listing->add(&held->table, row);
}

static void hold_csv(void *context, const json_t *row)
{
    const struct held *held = context;
    csv_write_row(held->stream, held->listing->csv_row, row, NULL);
}

/* Indented as it would be inside the answer. */
static void hold_json(void *context, const json_t *row)
{
    struct held *held = context;
    char *text = answer_format(row, false), *rest = text;
    fputs(held->rows++ ? "," : "", held->stream);
    while (rest) {
        fputs_unlocked("\n    ", held->stream);
        fputs_unlocked(strsep(&rest, "\n"), held->stream);
    }
    free(text);
}

static void print_json(const struct held *held, const json_t *answer)
{
    char *text = answer_format(answer, false), *list_end = strchr(text, ']');
    fwrite(text, 1, (size_t)(list_end - text), stdout);
    print_pieces(held);
    printf("%s%s\n", held->rows ? "\n  " : "", list_end);
    free(text);
}

static void print_held(const struct invocation *invocation, const struct held *held,
                       const json_t *answer)
{
    if (invocation->csv) {
        csv_print_header(held->listing->csv_row);
        print_pieces(held);
    } else if (invocation->json) {
        print_json(held, answer);
    } else if (held->table.cells) {
        table_print_added(&held->table, SIZE_MAX);
    } else {
        puts(held->listing->if_none);
    }
}

json_t *listing_fetch_and_print(const struct invocation *invocation)
{
    const struct listing *listing = invocation->command->listing;
    struct held held = {listing, .table = {.columns = listing->columns}, .pieces = json_array()};
    struct row_taker taker = {listing->list,
                              invocation->csv    ? hold_csv
                              : invocation->json ? hold_json
                                                 : hold_cells,
                              &held};
    json_t *answer;
    held.stream = fopencookie(held.pieces, "w", (cookie_io_functions_t){.write = hold_piece});
    if (!held.stream)
        text_exit_out_of_memory();
    answer_fetch_rows(invocation->socket_path, 0, invocation->command->name, invocation->arguments,
                      invocation->count, &taker, &answer);
    fclose(held.stream);
    if (json_object_get(answer, listing->list))
        print_held(invocation, &held, answer);
    table_clear(&held.table);
    json_decref(held.pieces);
    return answer;
}
