/* Finds the bounds of periods by a zone's wall clock. */
#include "proto/calendar.h"

#include <stdbool.h>

enum {
    DAYS_PER_400_YEARS = 146097,
    DAYS_FROM_YEAR_1_TO_1970 = 719162,
    FIRST_MONDAY = 4 * SECONDS_PER_DAY, /* 5 January 1970 */
};

static int64_t floor_modulo(int64_t value, int64_t divisor)
{
    int64_t rest = value % divisor;
    return rest < 0 ? rest + divisor : rest;
}

static int64_t floor_divide(int64_t value, int64_t divisor)
{
    return (value - floor_modulo(value, divisor)) / divisor;
}

static int days_before_month(int64_t year, int month)
{
    static const short days[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    return days[month - 1] + (leap && month > 2);
}

static int64_t days_before_year(int64_t year)
{
    int64_t past = year - 1;
    return past * 365 + past / 4 - past / 100 + past / 400 - DAYS_FROM_YEAR_1_TO_1970;
}

int calendar_days_in_month(int64_t year, int month)
{
    return days_before_month(year, month + 1) - days_before_month(year, month);
}

int64_t calendar_days_of_date(struct date date)
{
    return days_before_year(date.year) + days_before_month(date.year, date.month) + date.day - 1;
}

struct date calendar_date_of_days(int64_t days)
{
    /* Both guesses are right or one short. */
    int64_t year = (days + DAYS_FROM_YEAR_1_TO_1970) * 400 / DAYS_PER_400_YEARS + 1;
    year += days_before_year(year + 1) <= days;
    int day_of_year = (int)(days - days_before_year(year));
    int month = day_of_year / 31 + 1;
    month += days_before_month(year, month + 1) <= day_of_year;
    return (struct date){year, month, day_of_year - days_before_month(year, month) + 1};
}

static const struct zone_transition *transition_in_force(const struct zone *zone, int64_t at)
{
    uint64_t low = 0, high = zone->count;
    while (high - low > 1) {
        uint64_t middle = (low + high) / 2;
        if (zone->transitions[middle].at <= at)
            low = middle;
        else
            high = middle;
    }
    return &zone->transitions[low];
}

static bool is_last(const struct zone *zone, const struct zone_transition *transition)
{
    return transition + 1 == zone->transitions + zone->count;
}

int64_t calendar_wall_time(const struct zone *zone, int64_t unix_time)
{
    return unix_time + transition_in_force(zone, unix_time)->offset;
}

int64_t calendar_unix_time(const struct zone *zone, int64_t wall_time)
{
    /* No zone is a whole day from UTC. */
    const struct zone_transition *rule = transition_in_force(zone, wall_time - SECONDS_PER_DAY);
    while (!is_last(zone, rule) && wall_time - rule->offset >= rule[1].at)
        rule++;
    int64_t at = wall_time - rule->offset;
    return at < rule->at ? rule->at : at;
}

static struct span span_between(int64_t starts_at, int64_t ends_at)
{
    return (struct span){starts_at < 0 ? 0 : (uint32_t)starts_at,
                         ends_at > FOREVER ? FOREVER : (uint32_t)ends_at};
}

static int64_t seconds_into_hour(const struct zone_transition *rule, int64_t origin, int64_t at)
{
    return floor_modulo(at + rule->offset - origin, SECONDS_PER_HOUR);
}

static bool begins_hour(const struct zone_transition *rule, int64_t origin)
{
    return seconds_into_hour(rule, origin, rule->at) == 0 ||
           floor_divide(rule->at + rule->offset - origin, SECONDS_PER_HOUR) >
               floor_divide(rule->at - 1 + rule[-1].offset - origin, SECONDS_PER_HOUR);
}

/* Unlike a day, an hour that the clock repeats is a period each time. */
static struct span hour_span(const struct zone *zone, int64_t origin, int64_t now)
{
    const struct zone_transition *rule = transition_in_force(zone, now), *next = rule + 1;
    int64_t starts_at = now - seconds_into_hour(rule, origin, now);
    int64_t ends_at = starts_at + SECONDS_PER_HOUR;
    if (starts_at < rule->at)
        starts_at = begins_hour(rule, origin)
                        ? rule->at
                        : rule->at - 1 - seconds_into_hour(rule - 1, origin, rule->at - 1);
    if (!is_last(zone, rule) && ends_at >= next->at)
        ends_at = begins_hour(next, origin)
                      ? next->at
                      : next->at + SECONDS_PER_HOUR - seconds_into_hour(next, origin, next->at);
    return span_between(starts_at, ends_at);
}

static int64_t add_months(int64_t wall_time, int64_t months)
{
    struct date date = calendar_date_of_days(floor_divide(wall_time, SECONDS_PER_DAY));
    int64_t month = date.year * 12 + date.month - 1 + months;
    date.year = month / 12;
    date.month = (int)(month % 12) + 1;
    int last_day = calendar_days_in_month(date.year, date.month);
    date.day = date.day < last_day ? date.day : last_day;
    return calendar_days_of_date(date) * SECONDS_PER_DAY + floor_modulo(wall_time, SECONDS_PER_DAY);
}

static int64_t usual_seconds(enum period period)
{
    if (period == PERIOD_MONTH)
        return (int64_t)DAYS_PER_400_YEARS * SECONDS_PER_DAY / 400 / 12;
    return period == PERIOD_WEEK ? 7 * SECONDS_PER_DAY : SECONDS_PER_DAY;
}

/* When the period begins that comes `index` after the one at the wall time `origin`. */
static int64_t boundary(const struct zone *zone, enum period period, int64_t origin, int64_t index)
{
    return calendar_unix_time(zone, period == PERIOD_MONTH
                                        ? add_months(origin, index)
                                        : origin + index * usual_seconds(period));
}

struct span calendar_span(const struct zone *zone, enum period period, uint32_t anchor,
                          uint32_t now)
{
    if (period == PERIOD_LIFETIME)
        return (struct span){0, FOREVER};
    int64_t origin = period == PERIOD_WEEK ? FIRST_MONDAY : 0;
    if (anchor)
        origin = calendar_wall_time(zone, anchor);
    if (period == PERIOD_HOUR)
        return hour_span(zone, origin, now);

    int64_t index = floor_divide(calendar_wall_time(zone, now) - origin, usual_seconds(period));
    int64_t starts_at, ends_at;
    while ((starts_at = boundary(zone, period, origin, index)) > now)
        index--;
    while ((ends_at = boundary(zone, period, origin, ++index)) <= now)
        starts_at = ends_at;
    return span_between(starts_at, ends_at);
}
