/* The cooldowns that workers call, as facts. A host states the end of one whenever that is later
 * than the cluster's, so the longest comes to stand, as it does on one host. */
#pragma once

#include "daemon/cluster/sharing/translate.h"
#include "daemon/segment/segment.h"

/* Makes facts of those that the cluster does not have. */
void cooldowns_gather(struct segment *segment, struct replica *replica, const struct lens *lens);
/* Puts the topic's cooldown, if it has one, in force here. */
void cooldowns_impose(struct segment *segment, const struct replica *replica,
                      const struct lens *lens, const char *topic);
