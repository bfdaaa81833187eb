/* Reads a peer's credentials. */
#include "daemon/control/peer.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/rules/accounts.h"

bool peer_identify(int descriptor, struct peer *peer)
{
    struct ucred credentials;
    socklen_t size = sizeof credentials;
    if (getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0)
        return false;
    peer->uid = credentials.uid;
    peer->privileged = credentials.uid == 0 || credentials.uid == geteuid();

    /* Asked with no room, the kernel says how much the supplementary groups take. */
    size = 0;
    if (getsockopt(descriptor, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) != 0 && errno != ERANGE)
        size = 0;
    peer->groups = g_malloc(sizeof(gid_t) + size);
    peer->groups[0] = credentials.gid;
    if (size && getsockopt(descriptor, SOL_SOCKET, SO_PEERGROUPS, peer->groups + 1, &size) != 0)
        size = 0;
    peer->group_count = 1 + size / sizeof(gid_t);
    return true;
}

bool peer_is_admin(const struct peer *peer, gid_t admin_group)
{
    for (size_t at = 0; admin_group != NO_GROUP && at < peer->group_count; at++)
        if (peer->groups[at] == admin_group)
            return true;
    return peer->privileged;
}
