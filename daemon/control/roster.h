/* Lists a tier's keys a step at a time: those that the segment names, then those that only the
 * config or an admin does. For the thread of lookups alone. */
#pragma once

#include "daemon/segment/segment.h"

struct roster;

struct roster *roster_new(struct segment *segment);
void roster_free(struct roster *roster);
/* As inspect_keys. */
bool roster_step(struct roster *roster, enum tier tier, uint64_t *cursor,
                 void (*visit)(const struct key *, void *), void *context);
