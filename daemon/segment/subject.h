/* A key that the daemon names, as the engine's parties. */
#pragma once

#include "client/engine/party.h"
#include "daemon/segment/state.h"

struct subject {
    struct party whole, narrow;
    struct party *party; /* `narrow` for a per-model key, and otherwise `whole` */
};

/* Sets hazards 0 and 1, and resolves the key. Without `to_change`, an idle key stays condemned. The
 * key must outlast the subject. */
void subject_open(struct worker *worker, const struct key *key, bool to_change,
                  struct subject *subject);
/* The key's limit that counts in the counter of this shape, or spills into it; or NULL. */
const struct policy_limit *subject_limit_for(const struct subject *subject, uint32_t shape);
/* Whether a shape read from the segment is a quota's. */
bool subject_is_quota_shape(uint32_t shape);
