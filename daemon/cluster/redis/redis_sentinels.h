/* Keeps asking every Sentinel where the master is. */
#pragma once

#include "daemon/cluster/redis/redis.h"

struct sentinels;

/* `settings` must outlast it. `changed` is called from the loop whenever the answer of
 * sentinels_master may have changed. */
struct sentinels *sentinels_open(struct ev_loop *loop, const struct config_cluster *settings,
                                 void (*changed)(void *context), void *context);
/* Takes NULL. */
void sentinels_close(struct sentinels *sentinels);

/* The server that most of them have named within the last second, or NULL. It lasts until the loop
 * runs again. */
const struct config_server *sentinels_master(const struct sentinels *sentinels);
/* Why there is no master, for g_free; or NULL while some have still to give a first answer. */
char *sentinels_fault(const struct sentinels *sentinels);
