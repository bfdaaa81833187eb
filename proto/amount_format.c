/* Writes amounts and lengths of time so that proto/amount.c reads them back exactly. */
#include "proto/amount.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "proto/amount_units.h"

#define NS_PER_DAY (86400 * NS_PER_SECOND)

const struct time_unit time_units[TIME_UNIT_COUNT] = {
    {365 * NS_PER_DAY, "year", "y", "y yr yrs year years"},
    {30 * NS_PER_DAY, NULL, NULL, "mo mon month months"},
    {7 * NS_PER_DAY, NULL, NULL, "w wk wks week weeks"},
    {NS_PER_DAY, "day", "d", "d day days"},
    {3600 * NS_PER_SECOND, "hour", "h", "h hr hrs hour hours"},
    {60 * NS_PER_SECOND, "min", "min", "m min mins minute minutes"},
    {NS_PER_SECOND, "s", "s", "s sec secs second seconds"},
    {NS_PER_MS, "ms", "ms", "ms msec millisecond milliseconds"},
    {1000, "us", "us", "us usec microsecond microseconds"},
    {1, "ns", "ns", "ns nsec nanosecond nanoseconds"},
};

static char *append(char text[AMOUNT_TEXT_MAX], const char *tail)
{
    size_t size = strlen(text), added = strnlen(tail, AMOUNT_TEXT_MAX - 1 - size);
    memcpy(text + size, tail, added);
    text[size + added] = '\0';
    return text;
}

static char *format_fixed(uint64_t value, unsigned decimals, unsigned least_decimals,
                          char text[AMOUNT_TEXT_MAX])
{
    for (; decimals > least_decimals && value % 10 == 0; decimals--)
        value /= 10;
    int size = snprintf(text, AMOUNT_TEXT_MAX, "%0*" PRIu64, (int)(decimals % 20) + 1, value);
    if (decimals) {
        char *point = text + size - decimals;
        memmove(point + 1, point, decimals + 1);
        *point = '.';
    }
    return text;
}

char *amount_format_decimal(uint64_t value, unsigned decimals, char text[AMOUNT_TEXT_MAX])
{
    return format_fixed(value, decimals, 0, text);
}

char *amount_format_dollars(uint64_t nanodollars, char text[AMOUNT_TEXT_MAX])
{
    return format_fixed(nanodollars, 9, 2, text);
}

static char *format_count(uint64_t value, char text[AMOUNT_TEXT_MAX])
{
    if (value >= 1000000000 && value % 100000000 == 0)
        return append(amount_format_decimal(value, 9, text), "B");
    if (value >= 1000000 && value % 100000 == 0)
        return append(amount_format_decimal(value, 6, text), "M");
    if (value >= 10000 && value % 1000 == 0)
        return append(amount_format_decimal(value, 3, text), "K");
    return amount_format_decimal(value, 0, text);
}

char *amount_format(uint64_t value, enum unit unit, char text[AMOUNT_TEXT_MAX])
{
    if (unit != UNIT_MONEY)
        return append(format_count(value, text), unit == UNIT_TOKENS ? " tokens" : "");
    char dollars[AMOUNT_TEXT_MAX];
    text[0] = '\0';
    return append(append(text, "$"), amount_format_dollars(value, dollars));
}

static const struct time_unit *unit_of_length(uint64_t length_ns)
{
    const struct time_unit *unit = time_units;
    while (!unit->alone || length_ns % unit->ns)
        unit++;
    return unit;
}

char *amount_format_duration(uint64_t length_ns, char text[AMOUNT_TEXT_MAX])
{
    const struct time_unit *unit = unit_of_length(length_ns ? length_ns : NS_PER_SECOND);
    return append(amount_format_decimal(length_ns / unit->ns, 0, text), unit->after_number);
}

char *amount_format_rate(uint64_t value, enum unit unit, uint64_t length_ns,
                         char text[AMOUNT_TEXT_MAX])
{
    const struct time_unit *time_unit = unit_of_length(length_ns);
    char length[AMOUNT_TEXT_MAX];
    append(amount_format(value, unit, text), "/");
    return append(text, length_ns == time_unit->ns ? time_unit->alone
                                                   : amount_format_duration(length_ns, length));
}

char *amount_format_quota(uint64_t value, enum unit unit, enum period period,
                          char text[AMOUNT_TEXT_MAX])
{
    amount_format(value, unit, text);
    return period == PERIOD_LIFETIME ? text : append(append(text, "/"), period_names[period]);
}
