/* Reclaims idle keys, safely against a worker stopped at any point of a call. */
#pragma once

#include "daemon/segment/state.h"

/* Looks at this many slots from the cursor, and returns how many it freed. An idle key gets a
 * pass's grace, and one that only remembers a plan or its first use stays, unless room is
 * `pressed`. */
uint64_t sweep_slots(const struct worker *worker, enum tier tier, uint64_t *cursor, uint64_t slots,
                     bool pressed);
/* Calls `visit` for each slot that a lease in use refers to. */
void sweep_each_leased(const struct worker *worker, void (*visit)(struct key_slot *, void *),
                       void *context);
