/* Tells of this host's standing in its cluster: in the log, in alerts, /metrics and /healthz. Use
 * it from the loop. */
#pragma once

#include "daemon/cluster/lending/lending.h"

struct alerts;
struct ev_loop;
struct exposition;
struct standing;

struct standing *standing_open(struct ev_loop *loop, struct lending *lending,
                               const struct config_cluster *settings, struct alerts *alerts);
/* Takes NULL. */
void standing_close(struct standing *standing);

void standing_expose(const struct standing *standing, struct exposition *page);
/* As hosts_trouble. */
char *standing_trouble(const struct standing *standing);
