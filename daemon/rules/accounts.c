/* Looks up users and groups. */
#include "daemon/rules/accounts.h"

#include <grp.h>
#include <pwd.h>

#include "daemon/errors.h"

enum { USER_RECORD_MAX = 16 << 10, GROUP_RECORD_MAX = 4 << 20 /* it lists every member */ };

bool accounts_find_group(const char *setting, const char *name, gid_t *group, GError **error)
{
    guint64 number = NO_GROUP;
    if (!name || g_ascii_string_to_unsigned(name, 10, 0, NO_GROUP - 1, &number, NULL)) {
        *group = (gid_t)number;
        return true;
    }
    struct group record;
    struct group *found;
    char *storage = g_malloc(GROUP_RECORD_MAX);
    int cause = getgrnam_r(name, &record, storage, GROUP_RECORD_MAX, &found);
    g_free(storage);
    if (cause != 0 || !found)
        return CALL_FAIL(error, INVALID,
                         "%s: this host has no group \"%s\"; create it, or give a number", setting,
                         name);
    *group = found->gr_gid;
    return true;
}

char *accounts_user_name(uid_t uid)
{
    struct passwd record;
    struct passwd *found;
    char storage[USER_RECORD_MAX];
    if (getpwuid_r(uid, &record, storage, sizeof storage, &found) == 0 && found)
        return g_utf8_make_valid(found->pw_name, -1);
    return g_strdup_printf("uid %u", (unsigned)uid);
}
