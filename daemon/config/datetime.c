/* Reads dates and times. GLib reads only strict ISO 8601, and a trace has millions of them. */
#include "daemon/config/datetime.h"

#include <string.h>

#include "daemon/config/error.h"

enum { TEXT_SIZE_MAX = 64, COMPACT_DATE_DIGITS = 8 };

static const char not_a_date[] =
    "is not a date and time; write it as in 2027-01-31 or 2027-01-31 08:00:00, or as Unix seconds";

/* One of a date's three parts. A month's name has no digits. */
struct part {
    int64_t value;
    int digits;
};

struct reading {
    struct date date;
    int64_t seconds, fraction_ns, offset;
    bool has_time, has_offset;
};

static void skip(const char **cursor, const char *bytes)
{
    while (**cursor && strchr(bytes, **cursor))
        ++*cursor;
}

static struct part take_digits(const char **cursor, int most)
{
    struct part part = {0};
    for (; part.digits < most && g_ascii_isdigit(**cursor); part.digits++)
        part.value = part.value * 10 + *(*cursor)++ - '0';
    return part;
}

static bool take_word(const char **cursor, const char *word)
{
    if (g_ascii_tolower(**cursor) != *word)
        return false;
    size_t size = strlen(word);
    if (g_ascii_strncasecmp(*cursor, word, size) != 0 || g_ascii_isalpha((*cursor)[size]))
        return false;
    *cursor += size;
    return true;
}

/* Takes a name or its first three letters or more. Returns its place from 1, or 0. */
static int take_name(const char **cursor, const char *const *names, int count)
{
    size_t size = 0;
    while (g_ascii_isalpha((*cursor)[size]))
        size++;
    for (int i = 0; size >= 3 && i < count; i++) {
        if (g_ascii_strncasecmp(*cursor, names[i], size) == 0) {
            *cursor += size;
            return i + 1;
        }
    }
    return 0;
}

static int64_t take_fraction_ns(const char **cursor)
{
    if ((**cursor != '.' && **cursor != ',') || !g_ascii_isdigit((*cursor)[1]))
        return 0;
    ++*cursor;
    struct part fraction = take_digits(cursor, 9);
    skip(cursor, "0123456789");
    for (; fraction.digits < 9; fraction.digits++)
        fraction.value *= 10;
    return fraction.value;
}

static bool take_part(const char **cursor, struct part *part)
{
    static const char *const months[] = {"january",   "february", "march",    "april",
                                         "may",       "june",     "july",     "august",
                                         "september", "october",  "november", "december"};
    *part = take_digits(cursor, COMPACT_DATE_DIGITS);
    if (part->digits == 0)
        return (part->value = take_name(cursor, months, G_N_ELEMENTS(months))) != 0;
    (void)(take_word(cursor, "st") || take_word(cursor, "nd") || take_word(cursor, "rd") ||
           take_word(cursor, "th"));
    return true;
}

static struct date date_of(struct part year, struct part month, struct part day)
{
    return (struct date){year.value, (int)month.value, day.digits ? (int)day.value : 0};
}

static const char *order_parts(const struct part parts[3], bool dotted, struct date *date)
{
    if (parts[0].digits == 4)
        *date = date_of(parts[0], parts[1], parts[2]);
    else if (parts[2].digits != 4)
        return "has no year of four digits; write it as in 2027-01-31";
    else if (parts[0].digits == 0 || (parts[1].value > 12 && !dotted))
        *date = date_of(parts[2], parts[0], parts[1]);
    else if (parts[1].digits == 0 || dotted || parts[0].value > 12 ||
             parts[0].value == parts[1].value)
        *date = date_of(parts[2], parts[1], parts[0]);
    else
        return "is ambiguous: the day or the month may be first; write it as in 2027-01-31";
    return NULL;
}

static const char *take_date(const char **cursor, struct date *date)
{
    static const char *const weekdays[] = {"monday", "tuesday",  "wednesday", "thursday",
                                           "friday", "saturday", "sunday"};
    if (take_name(cursor, weekdays, G_N_ELEMENTS(weekdays)))
        skip(cursor, ", ");
    struct part parts[3];
    if (!take_part(cursor, &parts[0]))
        return not_a_date;
    if (parts[0].digits == COMPACT_DATE_DIGITS) {
        int64_t digits = parts[0].value;
        *date = (struct date){digits / 10000, (int)(digits / 100 % 100), (int)(digits % 100)};
        return NULL;
    }
    bool dotted = **cursor == '.';
    for (int i = 1; i < 3; i++) {
        skip(cursor, "-/., ");
        if (!take_part(cursor, &parts[i]))
            return not_a_date;
    }
    return order_parts(parts, dotted, date);
}

/* Two digits, after a colon or, in the compact form, after none. */
static bool take_sixtieths(const char **cursor, int64_t *value)
{
    *value = 0;
    if (**cursor != ':' && !g_ascii_isdigit(**cursor))
        return true;
    *cursor += **cursor == ':';
    struct part part = take_digits(cursor, 2);
    *value = part.value;
    return part.digits == 2 && part.value < 60;
}

static bool take_time(const char **cursor, struct reading *reading)
{
    struct part hour = take_digits(cursor, 2);
    const char *after_hour = *cursor;
    int64_t minute, second;
    if (!take_sixtieths(cursor, &minute))
        return false;
    const char *after_minute = *cursor;
    if (!take_sixtieths(cursor, &second))
        return false;
    if (*cursor != after_minute)
        reading->fraction_ns = take_fraction_ns(cursor);
    skip(cursor, " ");
    bool afternoon = take_word(cursor, "pm") || take_word(cursor, "p.m.");
    if (afternoon || take_word(cursor, "am") || take_word(cursor, "a.m.")) {
        if (hour.value < 1 || hour.value > 12)
            return false;
        hour.value = hour.value % 12 + (afternoon ? 12 : 0);
    } else if (after_minute == after_hour) {
        return false;
    }
    reading->seconds = (hour.value * 60 + minute) * 60 + second;
    return hour.digits && reading->seconds <= SECONDS_PER_DAY;
}

static bool take_offset(const char **cursor, struct reading *reading)
{
    skip(cursor, " ");
    reading->has_offset =
        take_word(cursor, "z") || take_word(cursor, "utc") || take_word(cursor, "gmt");
    if (**cursor != '+' && **cursor != '-')
        return true;
    int sign = *(*cursor)++ == '-' ? -1 : 1;
    struct part hours = take_digits(cursor, 2);
    int64_t minutes;
    if (!hours.digits || hours.value > 23 || !take_sixtieths(cursor, &minutes))
        return false;
    reading->offset = sign * (hours.value * 60 + minutes) * 60;
    reading->has_offset = true;
    skip(cursor, " ");
    take_word(cursor, "utc");
    return true;
}

static const char *read_date_and_time(const char *text, struct reading *reading)
{
    const char *problem = take_date(&text, &reading->date);
    if (problem)
        return problem;
    struct date date = reading->date;
    if (date.month < 1 || date.month > 12 || date.day < 1 ||
        date.day > calendar_days_in_month(date.year, date.month))
        return "is not a day of the calendar; write year, month and day, as in 2027-01-31";
    skip(&text, "Tt_, ");
    reading->has_time = g_ascii_isdigit(*text);
    if (reading->has_time && !take_time(&text, reading))
        return "has no valid time of day; write it as in 08:00 or 23:59:59";
    if (!take_offset(&text, reading) || *text)
        return "has an unknown ending; after the time write nothing, Z, or an offset such as "
               "+09:00";
    return NULL;
}

static const char *finish(int64_t seconds, int64_t fraction_ns, struct datetime *result)
{
    if (seconds < 0 || seconds >= FOREVER)
        return "is out of range; the years are 1970 to 2105, and Unix time is in seconds";
    result->unix_ns = (uint64_t)seconds * NS_PER_SECOND + (uint64_t)fraction_ns;
    return NULL;
}

static const char *parse(const char *text, const struct zone *zone, struct datetime *result)
{
    const char *rest = text;
    struct part number = take_digits(&rest, 18);
    /* As Unix time, 20270131 would be a day in August 1970. */
    bool compact_date = number.digits == COMPACT_DATE_DIGITS && number.value / 1000000 == 20;
    int64_t fraction_ns = take_fraction_ns(&rest);
    *result = (struct datetime){0};
    if (number.digits && !*rest && !(compact_date && !text[number.digits]))
        return finish(number.value, fraction_ns, result);

    struct reading reading = {0};
    const char *problem = read_date_and_time(text, &reading);
    if (problem)
        return problem;
    result->date_only = !reading.has_time;
    int64_t wall_time = calendar_days_of_date(reading.date) * SECONDS_PER_DAY + reading.seconds;
    return finish(reading.has_offset ? wall_time - reading.offset
                                     : calendar_unix_time(zone, wall_time),
                  reading.fraction_ns, result);
}

bool datetime_parse(const char *text, size_t size, const struct zone *zone, struct datetime *result,
                    GError **error)
{
    while (size && g_ascii_isspace(text[size - 1]))
        size--;
    for (; size && g_ascii_isspace(*text); size--)
        text++;
    char copy[TEXT_SIZE_MAX + 1] = {0};
    memcpy(copy, size ? text : "", MIN(size, TEXT_SIZE_MAX));
    const char *problem = strlen(copy) == size ? parse(copy, zone, result) : not_a_date;
    return !problem || config_fail(error, "\"%s\" %s", copy, problem);
}

char *datetime_format(int64_t unix_time, const struct zone *zone, char text[DATETIME_TEXT_MAX])
{
    int64_t wall_time = calendar_wall_time(zone, unix_time);
    int second = (int)((wall_time % SECONDS_PER_DAY + SECONDS_PER_DAY) % SECONDS_PER_DAY);
    struct date date = calendar_date_of_days((wall_time - second) / SECONDS_PER_DAY);
    int east = (int)(wall_time - unix_time) / 60;
    char offset[16] = "Z";
    if (east)
        g_snprintf(offset, sizeof offset, "%c%02d:%02d", east < 0 ? '-' : '+', ABS(east) / 60,
                   ABS(east) % 60);
    g_snprintf(text, DATETIME_TEXT_MAX, "%04d-%02d-%02dT%02d:%02d:%02d%s", (int)date.year,
               date.month, date.day, second / SECONDS_PER_HOUR, second / 60 % 60, second % 60,
               offset);
    return text;
}
