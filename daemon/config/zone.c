/* Turns a zone's name into a table of its changes of offset, by asking GLib. */
#include "daemon/config/zone.h"

#include <string.h>

#include "daemon/config/error.h"
#include "daemon/config/suggest.h"

#define FIRST_TIME INT64_C(1577836800) /* 2020 */
#define LAST_TIME INT64_C(4133980800)  /* the end of 2100 */

/* Shorter than any offset has lasted in those years. */
enum { PROBE_SECONDS = 2 * SECONDS_PER_DAY, NAME_SIZE_MAX = 64 };

static GMutex lock;
static GHashTable *zones; /* by name */

static int64_t offset_at(GTimeZone *rules, int64_t at)
{
    return g_time_zone_get_offset(rules,
                                  g_time_zone_find_interval(rules, G_TIME_TYPE_UNIVERSAL, at));
}

static struct zone_transition change_between(GTimeZone *rules, int64_t before, int64_t after)
{
    int64_t offset = offset_at(rules, before);
    while (after - before > 1) {
        int64_t middle = before + (after - before) / 2;
        if (offset_at(rules, middle) == offset)
            before = middle;
        else
            after = middle;
    }
    return (struct zone_transition){after, offset_at(rules, after)};
}

static struct named_zone *tabulate(const char *name, GTimeZone *rules)
{
    g_autoptr(GArray) changes = g_array_new(FALSE, FALSE, sizeof(struct zone_transition));
    struct zone_transition last = {INT64_MIN, offset_at(rules, FIRST_TIME)};
    g_array_append_val(changes, last);
    for (int64_t at = FIRST_TIME; at < LAST_TIME; at += PROBE_SECONDS) {
        if (offset_at(rules, at + PROBE_SECONDS) != last.offset) {
            last = change_between(rules, at, at + PROBE_SECONDS);
            g_array_append_val(changes, last);
        }
    }
    size_t bytes = changes->len * sizeof last;
    struct zone *table = g_malloc(sizeof *table + bytes);
    table->count = changes->len;
    memcpy(table->transitions, changes->data, bytes);
    struct named_zone *zone = g_new(struct named_zone, 1);
    *zone = (struct named_zone){g_strdup(name), table, sizeof *table + bytes};
    return zone;
}

static const char *database_folder(void)
{
    const char *folder = g_getenv("TZDIR");
    return folder ? folder : "/usr/share/zoneinfo";
}

/* IANA's names begin with a capital. That leaves out "localtime", "posix/", "right/" (which counts
 * leap seconds) and the folder's tables. */
static void list_names(GPtrArray *names, const char *prefix)
{
    g_autofree char *path = g_build_filename(database_folder(), prefix, NULL);
    g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
    if (!folder && *prefix)
        g_ptr_array_add(names, g_strdup(prefix));
    for (const char *entry; folder && (entry = g_dir_read_name(folder));) {
        g_autofree char *name = g_build_filename(prefix, entry, NULL);
        if (g_ascii_isupper(entry[0]) && strlen(name) < NAME_SIZE_MAX)
            list_names(names, name);
    }
}

static const char *name_of_city(const GPtrArray *names, const char *city)
{
    for (guint i = 0; i < names->len; i++) {
        const char *slash = strrchr(names->pdata[i], '/');
        if (slash && g_ascii_strcasecmp(slash + 1, city) == 0)
            return names->pdata[i];
    }
    return NULL;
}

static void explain_unknown(const GPtrArray *names, const char *name, GError **error)
{
    const char *nearest = name_of_city(names, name);
    /* Nothing is near an offset: "Etc/GMT+3" lies three hours west. */
    if (!nearest && !strpbrk(name, "+0123456789"))
        nearest = suggest_nearest(name, (const char *const *)names->pdata, names->len);
    if (nearest)
        (void)config_fail(error, "unknown time zone \"%.64s\"; did you mean \"%s\"?", name,
                          nearest);
    else if (names->len == 0)
        (void)config_fail(error, "time zone \"%.64s\" needs the tzdata package; %s is empty", name,
                          database_folder());
    else
        (void)config_fail(error,
                          "unknown time zone \"%.64s\"; write \"UTC\" or an IANA name such as "
                          "\"Europe/Berlin\"",
                          name);
}

/* GLib also takes paths, offsets and POSIX rules such as "UTC+3", so the name is looked up here. */
static char *path_and_spelling(const char *name, char **spelling, GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    list_names(names, "");
    for (guint i = 0; i < names->len; i++) {
        if (g_ascii_strcasecmp(names->pdata[i], name) == 0) {
            *spelling = g_strdup(names->pdata[i]);
            return g_build_filename(database_folder(), *spelling, NULL);
        }
    }
    explain_unknown(names, name, error);
    return NULL;
}

static struct named_zone *load(const char *name, GError **error)
{
    if (g_ascii_strcasecmp(name, "UTC") == 0) {
        g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
        return tabulate("UTC", utc);
    }
    g_autofree char *spelling = NULL;
    g_autofree char *path = path_and_spelling(name, &spelling, error);
    if (!path)
        return NULL;
    g_autoptr(GTimeZone) rules = g_time_zone_new_identifier(path);
    if (rules)
        return tabulate(spelling, rules);
    (void)config_fail(error, "cannot read the time zone in %s", path);
    return NULL;
}

const struct named_zone *zone_find(const char *name, GError **error)
{
    g_autofree char *folded = g_ascii_strdown(name, -1);
    g_mutex_lock(&lock);
    if (!zones)
        zones = g_hash_table_new(g_str_hash, g_str_equal);
    struct named_zone *zone = g_hash_table_lookup(zones, folded);
    if (!zone && (zone = load(name, error)))
        g_hash_table_insert(zones, g_steal_pointer(&folded), zone);
    g_mutex_unlock(&lock);
    return zone;
}

const struct named_zone *zone_utc(void)
{
    return zone_find("UTC", NULL);
}
