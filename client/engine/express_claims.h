/* What an express call takes besides its paces: windows of requests, seats and quotas that have
 * been counted in before, and for an acquire its lease. */
#pragma once

#include "client/engine/express.h"
#include "client/engine/lease.h"
#include "client/engine/loan.h"

enum { EXPRESS_KEYS_MAX = 5, EXPRESS_CLAIMS_MAX = LEASE_HOLDS };

struct express_key {
    struct key_slot *slot;
    const struct policy_profile *profile;
    uint64_t tag;
    enum tier tier;
};

struct express_claim {
    const struct policy_limit *limit;
    struct cell *cell;
    struct hold *hold; /* NULL for what is counted for good */
    uint64_t amount;   /* to take */
    uint64_t most;     /* that this host's counter may hold */
    uint64_t used;     /* with the call, and by all hosts */
    uint32_t label;
    enum tier tier;
    struct window_reading reading;
    struct window_receipt receipt;
    struct cell *loan; /* of a shared limit, and the share that it had */
    uint64_t lent;
};

/* The caller sets the fields up to the keys. */
struct express_claims {
    const slotgate_request *request;
    struct lease_grant *grant; /* NULL for a check */
    size_t plans_unseen;       /* named by the request, and not yet found in their key's memory */
    size_t key_count;
    struct express_key keys[EXPRESS_KEYS_MAX];
    size_t count, hold_count;
    struct lease lease;
    struct express_claim list[EXPRESS_CLAIMS_MAX];
};

/* Each leaves nothing behind if it fails. Between the first two, the paces are taken. */
bool express_weigh_claims(struct worker *worker, struct express_claims *claims);
bool express_take_claims(struct worker *worker, struct express_claims *claims);
/* In place of taking them. */
void express_drop_claims(struct express_claims *claims);

/* Describes the caller's quota, and the tightest limit unless that is the pace, which may be NULL.
 */
void express_describe_claims(const struct worker *worker, const struct express_claims *claims,
                             const struct policy_limit *pace, uint64_t debt,
                             slotgate_decision *decision);
