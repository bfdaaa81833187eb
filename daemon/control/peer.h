/* Who is at the other end of a connection, as the kernel noted when they connected. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct peer {
    uid_t uid;
    bool privileged; /* root, or the daemon's own user */
    gid_t *groups;   /* the primary one and the rest; for g_free */
    size_t group_count;
};

bool peer_identify(int descriptor, struct peer *peer);
bool peer_is_admin(const struct peer *peer, gid_t admin_group);
