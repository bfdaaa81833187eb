/* The cooldowns that workers call, for other hosts to hear of. Any thread may call. Times are as
 * g_get_monotonic_time gives them. */
#pragma once

#include "daemon/segment/segment.h"

/* 0 if none is running. An admin's does not count. */
int64_t cooldown_until_us(struct segment *segment, const struct key *channel);
/* As slotgate_cooldown, it never shortens one. It does nothing if the tier is full. */
void cooldown_extend(struct segment *segment, const struct key *channel, int64_t until_us);
