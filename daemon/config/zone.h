/* IANA time zones, as the tables that proto/calendar.h reads. Any thread may call. */
#pragma once

#include <glib.h>

#include "proto/calendar.h"

/* Made once for each name and kept for the life of the process, so pointers compare equal. */
struct named_zone {
    const char *name;
    /* Exact from 2020 to 2100; for Ireland to 2037, after which GLib 2.74 misreads its rule. */
    const struct zone *table;
    size_t table_bytes;
};

/* Takes "UTC" or a name such as "Asia/Tokyo", in any letter case. */
const struct named_zone *zone_find(const char *name, GError **error);
const struct named_zone *zone_utc(void);
