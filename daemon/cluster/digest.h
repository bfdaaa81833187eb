/* One number for all that the hosts of a cluster must agree on. */
#pragma once

#include "daemon/config/config.h"

/* It covers limits, plans, keys, networks, prices, zones, downgrades, default estimates and the
 * settings of lending. It does not depend on paths, listeners, room, alerts' receivers, spelling or
 * order, but for that of downgrades. It is never 0. */
uint64_t digest_of_config(const struct config *config);
