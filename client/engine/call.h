/* One check, acquire or consume on its way through the engine: gather its keys, judge it on plain
 * loads, commit it, and tell the caller. */
#pragma once

#include "client/engine/claim.h"
#include "client/engine/lease.h"
#include "client/engine/pace.h"

enum call_mode {
    CALL_CHECK,
    CALL_ACQUIRE,
    CALL_REROUTE, /* an acquire of the channel's limits alone */
    CALL_CONSUME, /* usage after the fact, which is never refused */
};

/* In the order that they are judged. Each has the hazard of its index. */
enum role {
    ROLE_GLOBAL,
    ROLE_IP,
    ROLE_EXTRA, /* one for each extra tier */
    ROLE_TOKEN = ROLE_EXTRA + EXTRA_TIERS,
    ROLE_USER,
    ROLE_OWNER, /* the token's user, where the request names another */
    ROLE_POOL,
    ROLE_CHANNEL,
    ROLE_MODEL,
    ROLE_COUNT, /* added to a role, its per-model counters */
};

enum { CLAIMS_MAX = ROLE_MODEL * PROFILE_LIMITS_MAX * 2 };
_Static_assert((int)CLAIMS_MAX <= LEASE_HOLDS_MAX && 2 * ROLE_COUNT <= HAZARDS_MAX, "room");
_Static_assert((int)ROLE_MODEL <= PACE_RANK_SPARE + 1, "a rank can tell every pace apart");

/* What stands in a call's way. */
struct objection {
    uint8_t reason;
    bool is_for_share;                /* the limit has room, but the host's share has not */
    const struct party *party;        /* NULL if it is no key's doing */
    const struct policy_limit *limit; /* NULL if it is no limit's, and then the rest is unset */
    const struct claim *claim;        /* of a refusal */
    uint64_t demand, capacity;        /* what it would hold with this call, and what it may */
};

/* For statistics, in which what is no key's doing is the global tier's. */
static inline uint8_t objection_tier(const struct objection *objection)
{
    return objection->party ? objection->party->tier : TIER_GLOBAL;
}

struct verdict {
    struct objection refusal; /* the first; with no reason the call is admitted */
    struct objection shadow;  /* the first that was let pass */
    struct shortfall longest; /* of a refusal: its longest wait, hopeless if any is */
    bool channel_refuses;
    bool needs_trip; /* unless it is refused anyway */
    bool is_paused;  /* refused only because it must not sleep through its trip */
};

struct call {
    struct worker *worker;
    const slotgate_request *request;
    const struct key *token; /* in place of the request's */
    struct token_counts counts;
    uint64_t cost_nanodollars;
    bool has_cost;
    uint8_t mode;
    uint64_t avoided_channel; /* a tag */
    uint32_t shares_models; /* a bit for each tier that has no room for another model's counters */
    bool shadows_lack_room; /* for a loan, so they make no trip */

    uint32_t roles;   /* a bit for each party present */
    uint32_t notable; /* and for each that was not located plainly */
    struct address address, network;
    slotgate_text model, channel; /* after any downgrade or pick */
    const struct price *price;
    bool price_known, low_priority;
    struct verdict verdict;
    size_t claim_count, pace_count;
    struct pace paces[ROLE_MODEL];
    struct lease lease;
    struct party parties[2 * ROLE_COUNT];
    struct claim claims[CLAIMS_MAX];
};

/* An acquire that gives no estimate gets the policy's. */
static inline struct token_counts request_counts(const struct policy *policy,
                                                 const slotgate_request *request, bool acquires)
{
    if (acquires && !request->has_estimate && !(request->input_tokens | request->output_tokens))
        return (struct token_counts){policy->default_input_tokens, policy->default_output_tokens, 0,
                                     0, 0};
    return (struct token_counts){request->input_tokens, request->output_tokens, 0, 0, 0};
}

/* Only the fields above `roles` need setting; the rest is large, and is written before it is read.
 */
static inline void call_start(struct call *call, struct worker *worker,
                              const slotgate_request *request, enum call_mode mode)
{
    call->worker = worker;
    worker->trip_began = 0;
    call->request = request;
    call->token = NULL;
    call->counts = request_counts(worker->policy, request, mode == CALL_ACQUIRE);
    call->cost_nanodollars = request->cost_nanodollars;
    call->has_cost = request->has_cost || request->cost_nanodollars;
    call->mode = mode;
    call->avoided_channel = 0;
    call->shares_models = 0;
    call->shadows_lack_room = false;
}

static inline bool call_has(const struct call *call, unsigned role)
{
    return call->roles >> role & 1;
}

static inline bool call_is_downgraded(const struct call *call)
{
    return call->model.data != call->request->model.data;
}

static inline uint64_t call_requests(const struct call *call)
{
    return call->request->requests ? call->request->requests : 1;
}

/* One test that nearly every request passes. The others need a closer look. */
static inline bool request_is_plainly_valid(const slotgate_request *r)
{
    size_t sizes = r->ip.size | r->token.size | r->user.size | r->channel.size | r->model.size |
                   r->token_plan.size | r->user_plan.size | r->id.size;
    uint64_t amounts = r->input_tokens | r->output_tokens | r->requests | r->cost_nanodollars;
    return sizes < SLOTGATE_TEXT_MAX && amounts <= CALL_AMOUNT_MAX / 2 &&
           !((uintptr_t)r->group.data | r->extra_count);
}

/* The policy changed during the call, which has taken nothing: enter the gate again. */
enum { CALL_OUTDATED = -101 };

/* Runs the call to its verdict, and returns as the library's calls do, or CALL_OUTDATED. The
 * hazards stay set. */
int call_decide(struct call *call);

/* gather.c. These return 0 or an error. */
int call_gather(struct call *call);
void call_set_channel(struct call *call, slotgate_text channel);
void call_set_model(struct call *call, slotgate_text model);
/* The party that holds a role's counters for the call's model. */
struct party *call_narrow(struct call *call, enum role role);
/* For a decision whose tier is an extra one. */
void call_name_extra_tier(const struct call *call, slotgate_decision *decision);

/* judge.c: fills the claims and the verdict. */
int call_judge(struct call *call);
/* Looks the price up, once. Returns whether the call has a cost, which is then in the call. */
bool call_find_cost(struct call *call);
/* `party` may be NULL, and then not even shadow mode lets the call pass. */
void call_refuse(struct call *call, const struct party *party, struct shortfall shortfall);

/* route.c: judges, with any downgrade and choice of channel. */
int call_route(struct call *call);

/* trip.c: waits for the daemon, after which the call is judged again. Fails if it is refused. */
bool call_make_trip(struct call *call);

/* commit.c. Fails, leaving nothing behind, if it lost a race and must be judged again. */
bool call_commit(struct call *call);
/* After an acquire has been admitted. */
struct lease_grant call_grant(const struct call *call);

/* Clears the decision, apart from its storage, for a request that keeps its model and channel. */
static inline void decision_start(slotgate_decision *decision, const slotgate_request *request)
{
    memset(decision, 0, offsetof(slotgate_decision, limit_name));
    decision->tier = SLOTGATE_TIER_NONE;
    decision->limit_name[0] = '\0';
    memset(&decision->quota, 0, sizeof decision->quota);
    decision->model = decision->original_model = request->model;
    decision->channel = request->channel;
}

/* Of two quotas, a decision describes the one in tokens, and otherwise the tighter. */
static inline bool quota_outranks(const struct policy_limit *quota,
                                  const struct policy_limit *other, bool is_tighter)
{
    bool in_tokens = quota->unit == UNIT_TOKENS;
    return in_tokens != (other->unit == UNIT_TOKENS) ? in_tokens : is_tighter;
}

static inline void decision_set_quota(slotgate_decision *decision, uint8_t unit, uint64_t limit,
                                      uint64_t used, uint64_t remaining)
{
    decision->quota.present = true;
    decision->quota.unit = unit;
    decision->quota.limit = limit;
    decision->quota.used = used;
    decision->quota.remaining = remaining;
}

/* tell.c */
void call_describe(const struct call *call, slotgate_decision *decision);
/* Copies a name that is not the request's own, as the policy may be unmapped by the next call. */
slotgate_text decision_keep(slotgate_text chosen, slotgate_text asked, char *storage);
/* count.c */
void call_count(const struct call *call);
/* Samples a plain admission, when one is due. */
void express_sample(struct worker *worker, const slotgate_request *request);
