/* Finds settings in their tables, and parses the kinds of value that several tables have. */
#include "daemon/config/setting.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/config/datetime.h"
#include "daemon/config/suggest.h"
#include "proto/amount.h"

int setting_find(const struct setting *table, unsigned variant, const char *name, bool secret,
                 GError **error)
{
    const char *names[SETTINGS_MAX];
    size_t count = 0;
    for (int row = 0; table[row].name; row++) {
        if (table[row].only && !(table[row].only & variant))
            continue;
        if (g_ascii_strcasecmp(table[row].name, name) == 0)
            return row;
        names[count++] = table[row].name;
    }
    g_autofree char *phrase = suggest_phrase(name, names, count);
    if (secret && !suggest_nearest(name, names, count))
        (void)config_fail(error, "unknown setting (not shown, as it may be a key); %s", phrase);
    else
        (void)config_fail(error, "unknown setting \"%.64s\"; %s", name, phrase);
    return -1;
}

bool setting_check(const char *text, const char *problem, GError **error)
{
    return !problem || config_fail(error, "\"%.128s\" %s", text, problem);
}

int setting_choose(const char *text, const char *const *names, size_t count, GError **error)
{
    for (size_t i = 0; i < count; i++)
        if (g_ascii_strcasecmp(text, names[i]) == 0)
            return (int)i;
    g_autofree char *phrase = suggest_phrase(text, names, count);
    (void)config_fail(error, "unknown value \"%.64s\"; %s", text, phrase);
    return -1;
}

bool setting_parse_count(const char *text, uint64_t least, uint64_t most, uint64_t *count,
                         GError **error)
{
    if (!setting_check(text, amount_parse_count(text, count), error))
        return false;
    return (*count >= least && *count <= most) ||
           config_fail(error, "\"%.64s\" is out of range; write %" PRIu64 " to %" PRIu64, text,
                       least, most);
}

bool setting_check_size(const char *text, size_t most, GError **error)
{
    size_t size = strlen(text);
    return (size > 0 && size <= most) ||
           config_fail(error, "it has %zu bytes; write 1 to %zu", size, most);
}

bool setting_parse_moment(const char *text, const struct named_zone *zone, uint32_t *unix_time,
                          GError **error)
{
    /* A bare 15 is more likely a day of the month than a second of 1970. */
    enum { EARLIEST = 366 * SECONDS_PER_DAY };
    struct datetime moment;
    if (!datetime_parse(text, strlen(text), zone->table, &moment, error))
        return false;
    *unix_time = (uint32_t)(moment.unix_ns / NS_PER_SECOND);
    return *unix_time >= EARLIEST ||
           setting_check(text, "is too early; write a whole date, as in 2027-01-31", error);
}

bool setting_parse_switch(const char *text, void *field, GError **error)
{
    static const char *const names[] = {"false", "true", "no", "yes", "off", "on"};
    int choice = setting_choose(text, names, G_N_ELEMENTS(names), error);
    *(bool *)field = choice % 2 == 1;
    return choice >= 0;
}

bool setting_parse_percent(const char *text, void *field, GError **error)
{
    return setting_check(text, amount_parse_percent(text, field), error);
}

bool setting_parse_zone(const char *text, void *field, GError **error)
{
    const struct named_zone **zone = field;
    *zone = zone_find(text, error);
    return *zone != NULL;
}
