/* The protocol of sd_notify(3) is one datagram, which is not worth a dependency on libsystemd. */
#include "daemon/readiness.h"

#include <errno.h>
#include <glib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/log.h"

void readiness_announce(void)
{
    static const char message[] = "READY=1";
    const char *name = g_getenv("NOTIFY_SOCKET");
    if (!name || !*name)
        return;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = MIN(strlen(name), sizeof address.sun_path);
    memcpy(address.sun_path, name, length);
    if (name[0] == '@') /* an abstract name */
        address.sun_path[0] = '\0';
    int line = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (line < 0 || sendto(line, message, strlen(message), 0, (struct sockaddr *)&address,
                           offsetof(struct sockaddr_un, sun_path) + length) < 0)
        log_line("cannot report readiness to NOTIFY_SOCKET %s: %s", name, g_strerror(errno));
    if (line >= 0)
        close(line);
}
