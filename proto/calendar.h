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

enum { SECONDS_PER_HOUR = 3600, SECONDS_PER_DAY = 86400 };

struct date {
    int64_t year;
    int month, day; /* from 1 */
};

/* Days since 1 January 1970, and back, for the years from 1 on. */
int64_t calendar_days_of_date(struct date date);
struct date calendar_date_of_days(int64_t days);
int calendar_days_in_month(int64_t year, int month);

/* A wall time is what the zone's clock reads, counted in seconds as Unix time is. */
int64_t calendar_wall_time(const struct zone *zone, int64_t unix_time);
/* The first moment at which the clock reads `wall_time` or, having skipped it, something later. */
int64_t calendar_unix_time(const struct zone *zone, int64_t wall_time);
