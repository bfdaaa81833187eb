/* Carries out on this host the forgets that were made on others. For the thread of changes. */
#pragma once

#include "daemon/call/call.h"

struct forgets;

struct forgets *forgets_new(void);
void forgets_free(struct forgets *forgets);

/* The ledger may list more that are due. */
void forgets_expect(struct forgets *forgets);
/* One whose key has an open lease here is tried again in a later call. */
void forgets_carry_out(struct forgets *forgets, const struct services *services);
