/* The system's users and groups. These may wait on a directory service, so not for the loop. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

#define NO_GROUP ((gid_t)-1)

/* `name` is the value of `setting`: a group's name or number, or NULL for NO_GROUP. */
bool accounts_find_group(const char *setting, const char *name, gid_t *group, GError **error);
/* "alice", or "uid 1000" for a user with no name. For g_free. */
char *accounts_user_name(uid_t uid);
