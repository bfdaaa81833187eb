/* Where a quota's periods begin and end. Pure: the zone comes as a table. */
#pragma once

#include "proto/vocabulary.h"

struct zone_transition {
    int64_t at;     /* Unix time; the first one's is INT64_MIN */
    int64_t offset; /* seconds east of UTC from then on */
};

struct zone {
    uint64_t count;
    struct zone_transition transitions[];
};

/* Unix times. A lifetime runs from 0 to FOREVER. */
struct span {
    uint32_t starts_at, ends_at;
};

/* The period that holds `now`. With `anchor` 0, periods follow the zone's calendar, and weeks begin
 * on Monday. Otherwise they repeat, both ways, from that Unix time by the zone's wall clock; a day
 * that a month lacks is its last. */
struct span calendar_span(const struct zone *zone, enum period period, uint32_t anchor,
                          uint32_t now);
