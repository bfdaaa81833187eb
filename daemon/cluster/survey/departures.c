/* Keeps every host that has been seen in a key file, with a group for each. */
#include "daemon/cluster/survey/departures.h"

#include "daemon/cluster/lending/hosts.h"
#include "daemon/log.h"

struct departures {
    struct lending *lending;
    char *path;
    GMutex lock;
    GKeyFile *hosts;
};

struct departures *departures_open(struct lending *lending, const char *state_dir)
{
    struct departures *departures = g_new(struct departures, 1);
    *departures = (struct departures){lending, g_build_filename(state_dir, "hosts-seen", NULL),
                                      .hosts = g_key_file_new()};
    g_mutex_init(&departures->lock);
    g_autoptr(GError) error = NULL;
    if (!g_key_file_load_from_file(departures->hosts, departures->path, 0, &error) &&
        !g_error_matches(error, G_FILE_ERROR, G_FILE_ERROR_NOENT))
        log_line("cannot read %s: %s", departures->path, error->message);
    return departures;
}

void departures_close(struct departures *departures)
{
    g_key_file_unref(departures->hosts);
    g_mutex_clear(&departures->lock);
    g_free(departures->path);
    g_free(departures);
}

static uint32_t dropped_at(GKeyFile *hosts, const char *id)
{
    return (uint32_t)g_key_file_get_uint64(hosts, id, "dropped_at", NULL);
}

static bool note_arrivals(GKeyFile *hosts, const GArray *roster)
{
    bool changed = false;
    for (guint at = 0; at < roster->len; at++) {
        const struct cluster_host *host = hosts_at(roster, at);
        if (host->is_self || !*host->id || host->id[strspn(host->id, "0123456789abcdef")] ||
            (g_key_file_has_group(hosts, host->id) && !dropped_at(hosts, host->id)))
            continue;
        g_autofree char *name = g_utf8_make_valid(host->name, -1);
        g_key_file_remove_group(hosts, host->id, NULL);
        g_key_file_set_string(hosts, host->id, "name", name);
        changed = true;
    }
    return changed;
}

/* Past the limit the earliest goes. A report that would have named it names all the later ones. */
static bool note_leavers(GKeyFile *hosts, const GArray *roster)
{
    g_auto(GStrv) ids = g_key_file_get_groups(hosts, NULL);
    const char *earliest = NULL;
    bool changed = false;
    size_t count = 0;
    for (char **id = ids; *id; id++) {
        if (hosts_find(roster, *id))
            continue;
        if (!dropped_at(hosts, *id)) {
            g_key_file_set_int64(hosts, *id, "dropped_at", g_get_real_time() / G_USEC_PER_SEC);
            changed = true;
        }
        if (!earliest || dropped_at(hosts, *id) < dropped_at(hosts, earliest))
            earliest = *id;
        count++;
    }
    if (count > DEPARTURES_MAX)
        g_key_file_remove_group(hosts, earliest, NULL);
    return changed || count > DEPARTURES_MAX;
}

void departures_follow(struct departures *departures)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&departures->lock);
    g_autoptr(GError) error = NULL;
    g_auto(LendingView) view = {0};
    lending_view(departures->lending, &view);
    bool changed = note_arrivals(departures->hosts, view.hosts);
    if (view.state == LENDING_HEALTHY)
        changed |= note_leavers(departures->hosts, view.hosts);
    if (!changed)
        return;
    g_autofree char *text = g_key_file_to_data(departures->hosts, NULL, NULL);
    if (!g_file_set_contents_full(departures->path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600,
                                  &error))
        log_line("cannot write %s: %s", departures->path, error->message);
}

GArray *departures_list(struct departures *departures)
{
    departures_follow(departures);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&departures->lock);
    g_auto(GStrv) ids = g_key_file_get_groups(departures->hosts, NULL);
    GArray *list = g_array_new(false, false, sizeof(struct departure));
    for (char **id = ids; *id; id++) {
        g_autofree char *name = g_key_file_get_string(departures->hosts, *id, "name", NULL);
        if (dropped_at(departures->hosts, *id))
            departures_note(list, *id, name ? name : *id, dropped_at(departures->hosts, *id));
    }
    return list;
}

void departures_note(GArray *list, const char *id, const char *name, uint32_t dropped_at)
{
    struct departure added = {.dropped_at = dropped_at};
    g_strlcpy(added.id, id, sizeof added.id);
    g_strlcpy(added.name, name, sizeof added.name);
    for (guint at = 0; at < list->len; at++) {
        struct departure *known = &g_array_index(list, struct departure, at);
        if (g_str_equal(known->id, added.id)) {
            known->dropped_at = MIN(known->dropped_at, dropped_at);
            return;
        }
    }
    if (list->len < DEPARTURES_MAX)
        g_array_append_val(list, added);
}
