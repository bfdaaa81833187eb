/* The HTTP check endpoint, for proxies and for stacks that cannot load libslotgate. */
#pragma once

#include <ev.h>

#include "client/slotgate.h"
#include "daemon/config/config.h"

enum { CHECK_CONNECTIONS_MAX = 512 };

struct check;

/* Listens as the config's `http_check` says. A Unix socket gets `group`. `gate` is the daemon's
 * own: a worker's would take the segment's bytes on trust. */
struct check *check_open(struct ev_loop *loop, const struct config *config, slotgate *gate,
                         gid_t group, GError **error);
/* Before the segment closes. NULL is passed over. */
void check_close(struct check *check);
