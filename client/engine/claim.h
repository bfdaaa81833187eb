/* A claim is what one call asks of one counter. It is read with plain loads, so that a refusal
 * writes nothing, and taken later with a swap that tests it again. */
#pragma once

#include "client/engine/party.h"
#include "client/engine/window.h"

#define WAIT_NEVER UINT64_MAX
/* For seats and holds, which come back at no known time. */
#define WAIT_HINT_NS NS_PER_SECOND

/* Only for a limit that a cluster shares. */
struct claim_loan {
    struct cell *cell;                       /* NULL until it exists */
    uint64_t share;                          /* the most that this host's counter may hold */
    uint64_t lent;                           /* as the cell had it */
    uint64_t used_elsewhere, held_elsewhere; /* by other hosts, as last heard */
    uint64_t need;                           /* not 0: the call is to wait for room for this much */
};

struct claim {
    const struct policy_limit *limit;
    struct party *party;
    struct cell *cell; /* NULL until the counter exists, and for a rate kept in the slot */
    struct hold *hold; /* in a lease */
    uint64_t amount;   /* to take */
    uint64_t capacity;
    uint64_t room; /* before the call. Of other hosts' usage, only a quota's is taken off. */
    bool forced;   /* to be taken even if it does not fit */
    bool is_spill; /* the overage or credit of the claim before it */
    union {
        struct {
            uint128 seen, debt;
            shared_word *word;
            struct rate own; /* the limit's, or the host's share of it */
        } rate;
        struct {
            struct window_reading reading;
            struct window_receipt receipt;
        } window;
        struct {
            uint64_t used, held;
            uint64_t added, forgiven; /* by the admin; both are part of `capacity` */
            uint64_t kept_back;       /* from this call, for its low priority */
            uint32_t shape, label, ends_at;
        } tally;
    };
    struct claim_loan loan;
};

/* Why a claim does not fit. */
struct shortfall {
    uint64_t wait_ns;
    uint8_t reason;
    bool hopeless;
    bool firm; /* no refund or ended lease can shorten the wait */
};

static inline bool claim_spills(const struct claim *claim)
{
    return claim->limit->spill != SPILL_REJECT && !claim->is_spill;
}

static inline bool claim_is_shared(const struct claim *claim)
{
    return unlikely(claim->limit->flags & LIMIT_SHARED);
}

/* Other hosts' usage that `room` leaves out. It is too old to refuse by, and only describes. */
static inline uint64_t claim_unseen(const struct claim *claim)
{
    return claim_is_shared(claim) && claim->limit->kind != KIND_QUOTA ? claim->loan.used_elsewhere
                                                                      : 0;
}

/* Requests are counted for good. Seats, tokens and money are held until the lease ends. */
static inline bool claim_needs_hold(const struct claim *claim)
{
    return claim->limit->kind == KIND_CONCURRENT || claim->limit->unit != UNIT_REQUESTS;
}

/* Usage that resets have written off. It is part of `capacity`, and not of what users are shown. */
static inline uint64_t claim_forgiven(const struct claim *claim)
{
    return claim->limit->kind == KIND_QUOTA ? claim->tally.forgiven : 0;
}

/* What the counter holds before the call, which may be more than its capacity. */
uint64_t claim_taken(const struct claim *claim);
/* What is left of the host's share of a shared limit. */
uint64_t claim_lent_room(const struct claim *claim);
/* How long until a rate or a window, which holds more than `allowed`, holds no more. */
uint64_t claim_wait_for(const struct worker *worker, const struct claim *claim, uint64_t allowed);

/* Fills in the claim from `limit` and `party`, and the next one too if it spills. */
void claim_read(const struct worker *worker, struct claim *claim, bool low_priority);
/* Sets the amount to take, shared with the spill, and says whether `need` fits. */
bool claim_fits(struct claim *claim, uint64_t need, uint64_t amount);
struct shortfall claim_shortfall(const struct worker *worker, const struct claim *claim,
                                 uint64_t need);
/* When the counter is whole again, in Unix seconds; 0 if that is unknown. */
double claim_resets_at(const struct worker *worker, const struct claim *claim);

/* Makes the slot and the cell. Fails when the tier has no room. */
bool claim_prepare(const struct worker *worker, struct claim *claim);
void claim_write_hold(const struct worker *worker, struct claim *claim, struct hold *hold,
                      uint8_t generation);
/* Fails if others have since taken the room. */
bool claim_take(const struct worker *worker, struct claim *claim);
/* After that. Fails if the host's share of a shared limit has been lowered meanwhile. */
bool claim_confirm(const struct worker *worker, const struct claim *claim);
/* Takes back what claim_take took, except holds on tallies, which the lease gives back. */
void claim_undo(const struct worker *worker, struct claim *claim, uint64_t age_ns);
