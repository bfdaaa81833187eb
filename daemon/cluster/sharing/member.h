/* This host as a keeper of the cluster's facts: its replica, and the rules and the ledger that are
 * kept in step with it. For the thread of changes. */
#pragma once

#include "daemon/cluster/sharing/archive.h"
#include "daemon/cluster/sharing/clock.h"
#include "daemon/cluster/sharing/exchange.h"

struct member {
    struct config *config; /* the first: its `cluster` never changes */
    const struct key_secret *secret;
    struct membership membership;
    struct cluster_clock clock;
    struct replica *replica;
    struct position position;
    bool is_caught_up; /* the last answer left nothing to read */

    bool has_refilled; /* in this era */
    int64_t heard_at_us;
    int64_t folded_offset_ms;
    GPtrArray *unsaved; /* struct alteration: in force, but not in the ledger */
    bool has_unsaved_membership;
    struct forgets *forgets;
    char *failure; /* of the last exchange, or NULL */
    int64_t failing_since_us;
};

struct member *member_open(const struct services *services, GError **error);
void member_close(struct member *member);

struct lens member_lens(struct member *member);
struct exchange *member_prepare(struct member *member, enum turn turn);
/* Takes in an exchange that has been answered or has failed, and settles. */
void member_absorb(struct member *member, const struct services *services,
                   const struct exchange *exchange);
/* Puts what has changed in the replica in force, and stores it. False if the ledger fails. */
bool member_settle(struct member *member, const struct services *services);
/* Only stores what an earlier settling could not. */
bool member_save(struct member *member, const struct services *services, GError **error);
/* Has the next settling mend the record, if its facts come to something else. Two refunds that
 * together took more than was paid leave a debt that no record shows. */
void member_verify(struct member *member, const struct override *record);
/* After a reload, which may have brought a tier that other hosts have had for longer. */
void member_review_tiers(struct member *member);
