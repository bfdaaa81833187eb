/* Dates and times as people and their tools write them. Any thread may call. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "proto/calendar.h"

enum { DATETIME_TEXT_MAX = 32 };

struct datetime {
    uint64_t unix_ns; /* from 1970, and before FOREVER in seconds */
    bool date_only;   /* no time of day was written, so it is the day's start */
};

/* Reads ISO 8601 and its everyday forms ("2027-01-31", "2027/1/31 9:05 PM", "31.01.2027 08:00",
 * "31 Jan 2027", "2027-01-31T08:00:00.25+09:00") and Unix seconds with any fraction. With no offset
 * written, it is `zone`'s wall clock. "01/02/2027" is refused as ambiguous. `text` need not end in
 * a zero. It allocates only on failure, and the error quotes the text. */
bool datetime_parse(const char *text, size_t size, const struct zone *zone, struct datetime *result,
                    GError **error);
/* "2027-01-31T08:00:00+09:00", or with "Z" at offset zero. Returns `text`. */
char *datetime_format(int64_t unix_time, const struct zone *zone, char text[DATETIME_TEXT_MAX]);
