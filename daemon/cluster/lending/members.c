/* Reads and stores the roster. A line is: id, whether live, whether reported, config digest, name.
 */
#include "daemon/cluster/lending/members.h"

#include "daemon/cluster/lending/wire.h"

enum { FIELD_ID, FIELD_LIVE, FIELD_REPORTED, FIELD_DIGEST, FIELD_NAME, FIELDS };

struct members {
    char *path, *own_id;
    char *stored, *stored_ids;
    GArray *hosts;
};

/* Returns the ids, one after another, for g_free. */
static char *read_lines(struct members *members, const char *text, bool is_current)
{
    GString *ids = g_string_new("");
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    g_clear_pointer(&members->hosts, g_array_unref);
    members->hosts = g_array_new(false, false, sizeof(struct cluster_host));
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, " ", FIELDS);
        if (g_strv_length(fields) != FIELDS || strlen(fields[FIELD_ID]) != HOST_ID_DIGITS)
            continue;
        struct cluster_host host = {
            .config_digest = g_ascii_strtoull(fields[FIELD_DIGEST], NULL, 16),
            .is_self = strcmp(fields[FIELD_ID], members->own_id) == 0,
            .is_live = is_current && *fields[FIELD_LIVE] == '1',
            .has_reported = *fields[FIELD_REPORTED] == '1',
        };
        g_strlcpy(host.id, fields[FIELD_ID], sizeof host.id);
        g_strlcpy(host.name, fields[FIELD_NAME], sizeof host.name);
        g_array_append_val(members->hosts, host);
        g_string_append(ids, host.id);
    }
    return g_string_free(ids, false);
}

struct members *members_open(const char *state_dir, const char *own_id, GError **error)
{
    struct members *members = g_new0(struct members, 1);
    members->path = g_build_filename(state_dir, "cluster-hosts", NULL);
    members->own_id = g_strdup(own_id);
    if (!g_file_test(members->path, G_FILE_TEST_EXISTS)) {
        members->stored = g_strdup("");
    } else if (!g_file_get_contents(members->path, &members->stored, NULL, error)) {
        members_close(members);
        return NULL;
    }
    members->stored_ids = read_lines(members, members->stored, false);
    return members;
}

void members_close(struct members *members)
{
    g_clear_pointer(&members->hosts, g_array_unref);
    g_free(members->path);
    g_free(members->own_id);
    g_free(members->stored);
    g_free(members->stored_ids);
    g_free(members);
}

bool members_update(struct members *members, const char *lines, size_t size, GError **error)
{
    g_autofree char *text = g_strndup(lines, size);
    g_autofree char *ids = read_lines(members, text, true);
    if (strcmp(ids, members->stored_ids) == 0)
        return true;
    if (!g_file_set_contents_full(members->path, text, -1,
                                  G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                  0600, error))
        return false;
    g_free(members->stored);
    g_free(members->stored_ids);
    members->stored = g_steal_pointer(&text);
    members->stored_ids = g_steal_pointer(&ids);
    return true;
}

const char *members_lines(const struct members *members)
{
    return members->stored;
}

GArray *members_list(const struct members *members)
{
    return members->hosts;
}

char *members_label(const char *name, uint64_t config_digest)
{
    return g_strdelimit(g_strdup_printf("%016" G_GINT64_MODIFIER "x %s", config_digest, name), "\n",
                        ' ');
}
