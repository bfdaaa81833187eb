/* The socket's place in the file system. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/* Makes the folder if need be, and removes a socket that nothing listens on. Fails, touching
 * nothing, if a daemon listens there or the path is not a socket. */
bool socket_file_make_way(const char *path, GError **error);
/* A descriptor that listens and does not block, or -1. `group` may be NO_GROUP. */
int socket_file_listen(const char *path, gid_t group, GError **error);
