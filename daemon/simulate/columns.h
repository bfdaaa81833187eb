/* A trace's columns: their names, `--map`, and finding the header that holds them. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "proto/vocabulary.h"

#define SIMULATE_ERROR g_quark_from_static_string("slotgate-simulate")

enum column {
    COLUMN_IP,
    COLUMN_TOKEN,
    COLUMN_USER,
    COLUMN_CHANNEL,
    COLUMN_MODEL,
    COLUMN_EXTRA, /* one for each extra tier */
    TEXT_COLUMNS = COLUMN_EXTRA + EXTRA_TIERS,
    COLUMN_REQUESTS = TEXT_COLUMNS,
    COLUMN_INPUT_TOKENS,
    COLUMN_OUTPUT_TOKENS,
    COLUMN_DURATION,
    COLUMN_TIME,
    COLUMN_COUNT,
    COLUMN_IGNORED = COLUMN_COUNT
};

/* NULL for an extra tier that the config does not have. */
const char *column_name(enum column column);

struct header {
    char separator;
    unsigned line;
    size_t end;           /* the offset of the line's end */
    GPtrArray *titles;    /* up to the last that is not empty */
    enum column *columns; /* one for each title */
};

/* Finds the header among the first lines of a file. Titles that it does not know are logged. */
bool header_find(struct header *header, const char *path, const char *start, size_t size,
                 const char *map, GError **error);
void header_clear(struct header *header);
