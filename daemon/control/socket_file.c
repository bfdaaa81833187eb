/* Creates the socket's file, and replaces a stale one. */
#include "daemon/control/socket_file.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/errors.h"

enum { FOLDER_MODE = 0755, SOCKET_MODE = 0660, BACKLOG = 4096 };

static bool fail(const char *doing, const char *path, GError **error)
{
    int cause = errno;
    return CALL_FAIL(error, FAILED, "socket: cannot %s %s: %s", doing, path, g_strerror(cause));
}

/* The config has checked that the path fits. */
static struct sockaddr_un address_of(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    g_strlcpy(address.sun_path, path, sizeof address.sun_path);
    return address;
}

static int open_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* Workers must reach the socket whatever the daemon's umask, so each new folder gets its mode. */
static bool make_folder_of(const char *path, GError **error)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        g_autofree char *folder = g_strndup(path, (size_t)(slash - path));
        if (mkdir(folder, FOLDER_MODE) == 0 ? chmod(folder, FOLDER_MODE) != 0 : errno != EEXIST)
            return fail("create the folder", folder, error);
    }
    return true;
}

/* 0 if something listens there, or else errno. */
static int try_to_connect(const char *path)
{
    struct sockaddr_un address = address_of(path);
    int probe = open_socket();
    if (probe < 0)
        return errno;
    int result = connect(probe, (struct sockaddr *)&address, sizeof address) == 0 ? 0 : errno;
    close(probe);
    return result == EAGAIN ? 0 : result; /* a full backlog has a listener too */
}

bool socket_file_make_way(const char *path, GError **error)
{
    struct stat status;
    if (lstat(path, &status) != 0)
        return errno == ENOENT ? make_folder_of(path, error) : fail("examine", path, error);
    if (!S_ISSOCK(status.st_mode))
        return CALL_FAIL(error, FAILED,
                         "socket: %s exists and is not a socket; move it, or choose another path",
                         path);
    errno = try_to_connect(path);
    if (errno == 0)
        return CALL_FAIL(error, FAILED, "another daemon is already running on %s", path);
    if (errno != ECONNREFUSED)
        return fail("tell whether a daemon is running on", path, error);
    return unlink(path) == 0 || fail("remove the stale", path, error);
}

/* No one can connect before listen, so the mode and the group are set in time. */
static bool open_to_group(int listener, const char *path, gid_t group, GError **error)
{
    if (lchown(path, (uid_t)-1, group) != 0)
        return fail("set the group of", path, error);
    if (chmod(path, SOCKET_MODE) != 0)
        return fail("set the mode of", path, error);
    return listen(listener, BACKLOG) == 0 || fail("listen on", path, error);
}

int socket_file_listen(const char *path, gid_t group, GError **error)
{
    struct sockaddr_un address = address_of(path);
    int listener = open_socket();
    if (listener < 0) {
        fail("open", path, error);
        return -1;
    }
    if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0)
        fail("create", path, error);
    else if (open_to_group(listener, path, group, error))
        return listener;
    else
        unlink(path);
    close(listener);
    return -1;
}
