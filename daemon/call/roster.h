/* Lists a tier's keys a step at a time: those that the segment names, then those that only the
 * config or an admin does. For the thread of lookups alone. */
#pragma once

#include "daemon/segment/segment.h"

/* A cursor from which only the keys with no slot follow. */
#define ROSTER_PAST_SLOTS ((UINT64_C(1) << 40) - 1)

struct roster;

struct roster *roster_new(struct segment *segment);
void roster_free(struct roster *roster);
/* As inspect_keys. */
bool roster_step(struct roster *roster, enum tier tier, uint64_t *cursor,
                 void (*visit)(const struct key *, void *), void *context);
/* The key with that stored name, with its tag where the name gives it. Any thread may call. */
void roster_key_of_name(const struct policy *policy, enum tier tier, const char *name, size_t size,
                        struct key *key);
