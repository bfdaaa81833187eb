/* Tests a call against every limit and block of its parties, taking nothing. */
#include "client/engine/call.h"

#include "client/engine/loan.h"
#include "client/error.h"

static bool refuses_nothing(const struct call *call)
{
    const struct worker *worker = call->worker;
    uint32_t until = atomic_load_explicit(&worker->policy->shadow_until, memory_order_relaxed);
    return until && worker_unix_seconds(worker) < until;
}

static void object(struct call *call, struct objection objection, struct shortfall shortfall,
                   bool is_shadow)
{
    struct verdict *verdict = &call->verdict;
    objection.reason = shortfall.reason;
    if (is_shadow || (objection.party && refuses_nothing(call))) {
        if (!verdict->shadow.reason)
            verdict->shadow = objection;
        return;
    }
    verdict->channel_refuses |= objection_tier(&objection) == TIER_CHANNEL;
    shortfall.hopeless |= verdict->refusal.reason && verdict->longest.hopeless;
    if (!verdict->refusal.reason || shortfall.wait_ns > verdict->longest.wait_ns)
        verdict->longest = shortfall;
    verdict->longest.hopeless = shortfall.hopeless;
    if (!verdict->refusal.reason)
        verdict->refusal = objection;
}

void call_refuse(struct call *call, const struct party *party, struct shortfall shortfall)
{
    object(call, (struct objection){.party = party}, shortfall, false);
}

bool call_find_cost(struct call *call)
{
    if (!call->price_known) {
        call->price_known = true;
        call->price = call->model.data
                          ? policy_price(call->worker->policy, call->model.data, call->model.size)
                          : NULL;
        if (!call->has_cost)
            call->cost_nanodollars = call->price ? price_of_call(call->price, &call->counts) : 0;
    }
    return call->has_cost || call->price;
}

enum { NEEDS_NOTHING = 1 };

/* What a money limit must have room for. A call that costs nothing passes even a spent one. */
static int money_needed(struct call *call, const struct policy_limit *limit, uint64_t *amount)
{
    if (call_find_cost(call)) {
        *amount = call->cost_nanodollars;
        bool is_free = call->has_cost ? *amount == 0 : call->price->free;
        return is_free ? NEEDS_NOTHING : 0;
    }
    *amount = 0;
    bool spends = call->model.data ||
                  (call->mode != CALL_CHECK &&
                   (call->mode != CALL_CONSUME || call->counts.input + call->counts.output));
    if (!spends || limit->flags & LIMIT_SHADOW ||
        (call->mode != CALL_CONSUME && refuses_nothing(call)))
        return 0;
    if (!call->model.data)
        return error_set(SLOTGATE_ERROR_NO_PRICE,
                         "a money limit applies, so give a model or a cost");
    return error_set(
        SLOTGATE_ERROR_NO_PRICE,
        "a money limit applies, and the model \"%.*s\" has no price by the token: add it "
        "to `prices`, or give a cost",
        (int)call->model.size, call->model.data);
}

static struct objection objection_to(const struct claim *claim, uint64_t need)
{
    uint64_t forgiven = claim_forgiven(claim);
    return (struct objection){.party = claim->party,
                              .limit = claim->limit,
                              .claim = claim,
                              .demand = amount_left(claim_taken(claim), forgiven) +
                                        claim_unseen(claim) + need,
                              .capacity = claim->capacity - forgiven};
}

/* These return whether the claim stays in the call. */
static bool stand_in_way(struct call *call, struct claim *claim, struct objection objection,
                         struct shortfall shortfall)
{
    bool is_shadow = claim->limit->flags & LIMIT_SHADOW;
    object(call, objection, shortfall, is_shadow);
    /* While nothing is refused, seats and budgets stay true, and rates run up no debt. */
    return !is_shadow && (call->verdict.refusal.reason || claim->limit->kind >= KIND_CONCURRENT);
}

static bool judge_shortfall(struct call *call, struct claim *claim, uint64_t need)
{
    if (call->mode == CALL_CONSUME)
        return !(claim->limit->flags & LIMIT_SHADOW) || claim->room;
    if (claim_is_shared(claim))
        loan_ask(call->worker, claim, need, false);
    claim->forced = true;
    return stand_in_way(call, claim, objection_to(claim, need),
                        claim_shortfall(call->worker, claim, need));
}

/* The other hosts' reserves are never lent. */
static bool is_beyond_any_share(const struct worker *worker, const struct claim *claim,
                                uint64_t need)
{
    const struct segment_header *header = worker->header;
    return claim->limit->kind != KIND_QUOTA &&
           need + loan_reserve_of(claim->capacity, header->pool_per_million) >
               claim->capacity + loan_reserve_of(claim->capacity, header->reserve_per_million);
}

/* `purse` is the claim, or its spill. While nothing is refused, nothing waits either. */
static bool judge_share(struct call *call, struct claim *claim, struct claim *purse, uint64_t need)
{
    struct worker *worker = call->worker;
    if (likely(need <= claim_lent_room(purse)) || call->mode == CALL_CONSUME)
        return true;
    if (is_beyond_any_share(worker, purse, need)) {
        claim->forced = true;
        return stand_in_way(call, claim, objection_to(claim, need),
                            (struct shortfall){WAIT_NEVER, REASON_TOO_LARGE, true, true});
    }
    bool is_lenient =
        refuses_nothing(call) || (call->shadows_lack_room && claim->limit->flags & LIMIT_SHADOW);
    /* A failed trip has shown what is left of a quota, so a call that spills asks again for that.
     */
    bool is_dry = loan_is_dry(worker, purse, claim_spills(claim));
    bool is_late = worker->trip_began && worker->now >= worker->trip_began + TRIP_NS;
    if (!is_lenient && !is_dry && !is_late && !loans_are_cut_off(worker)) {
        purse->loan.need = need;
        call->verdict.needs_trip = true;
        return true;
    }
    loan_ask(worker, purse, need, false);
    claim->forced = is_lenient;
    if (is_lenient && !is_dry)
        return true;
    struct objection objection = objection_to(claim, need);
    objection.is_for_share = true;
    return stand_in_way(call, claim, objection, loan_shortfall(worker, purse, need, is_dry));
}

__attribute__((noinline)) static bool judge_shares(struct call *call, struct claim *claim,
                                                   uint64_t need)
{
    uint64_t own = amount_least(need, claim->room);
    return judge_share(call, claim, claim, own) &&
           (own == need || judge_share(call, claim, claim + 1, need - own));
}

__attribute__((noinline)) static int judge_limit(struct call *call, enum role role,
                                                 const struct policy_limit *limit)
{
    if (unlikely(limit->model.bytes) &&
        !limit_applies_to(call->worker->policy, limit, call->model.data, call->model.size))
        return 0;
    struct party *party = &call->parties[role];
    uint64_t need, amount;
    if (likely(limit->unit == UNIT_REQUESTS)) {
        if (call->mode == CALL_CONSUME)
            return 0;
        need = limit->kind == KIND_CONCURRENT ? 1 : call_requests(call);
        amount = limit->kind == KIND_CONCURRENT && call->mode == CALL_CHECK ? 0 : need;
    } else {
        amount = call->counts.input + call->counts.output;
        int result = limit->unit == UNIT_MONEY ? money_needed(call, limit, &amount) : 0;
        if (result < 0)
            return result;
        need = amount ? amount : result != NEEDS_NOTHING;
        amount = call->mode == CALL_CHECK ? 0 : amount;
    }

    struct claim *claim = &call->claims[call->claim_count];
    claim->limit = limit;
    claim->party = unlikely(limit->flags & LIMIT_EACH_MODEL) ? call_narrow(call, role) : party;
    claim_read(call->worker, claim, call->low_priority);
    if (unlikely(!claim_fits(claim, need, amount))
            ? !judge_shortfall(call, claim, need)
            : claim_is_shared(claim) && !judge_shares(call, claim, need))
        return 0;
    claim->forced |= call->mode == CALL_CONSUME;
    call->claim_count++;
    if (unlikely(claim_spills(claim)))
        call->claims[call->claim_count++].forced = claim->forced;
    return 0;
}

static void block(struct call *call, const struct party *party, uint32_t until)
{
    uint64_t wait_ns =
        until == FOREVER ? WAIT_NEVER : until * NS_PER_SECOND - worker_unix_ns(call->worker);
    call_refuse(call, party, (struct shortfall){wait_ns, REASON_BLOCKED, false, true});
}

/* Returns whether the party's limits apply. */
__attribute__((noinline)) static bool screen(struct call *call, const struct party *party)
{
    const struct worker *worker = call->worker;
    const struct policy *policy = worker->policy;
    const struct policy_entry *entry = party->entry;
    bool is_allowed =
        party->tier == TIER_IP && policy_lists(policy, policy->allowed, call->address);
    if (call->mode == CALL_CONSUME)
        return !is_allowed;
    if (party->tier == TIER_IP &&
        (policy_lists(policy, policy->denied, call->address) ||
         policy_lists(policy, atomic_load_explicit(&policy->blocked, memory_order_acquire),
                      call->address)))
        block(call, party, FOREVER);
    if (policy->tiers[party->tier].deny_unknown && !(entry && entry->flags & ENTRY_LISTED) &&
        !is_allowed)
        block(call, party, FOREVER);
    if (entry && entry->blocked_until > worker_unix_seconds(worker))
        block(call, party, entry->blocked_until);
    if (party->tier == TIER_CHANNEL && (entry || party_memory(worker, party))) {
        uint64_t wait_ns = amount_left(party_cooldown_until(worker, party), worker->now);
        if (wait_ns)
            call_refuse(call, party, (struct shortfall){wait_ns, REASON_COOLDOWN, false, true});
    }
    return !is_allowed;
}

/* The roles that may be blocked, or let past their limits. */
static uint32_t roles_to_screen(const struct call *call)
{
    const struct policy *policy = call->worker->policy;
    bool lists = policy->allowed | policy->denied |
                 atomic_load_explicit(&policy->blocked, memory_order_relaxed);
    /* A key with no entry is plain, so where unknown keys are denied, plain ones are screened too.
     */
    return call->notable | (uint32_t)lists << ROLE_IP |
           (call->worker->denies_unknown ? UINT32_MAX : 0);
}

/* Fails unless the limit is a pace with room. A consume counts no request. */
ALWAYS_INLINE bool judge_pace(struct call *call, const struct party *party,
                              const struct policy_limit *limit)
{
    struct pace *pace = &call->paces[call->pace_count];
    if (!(limit->flags & LIMIT_PACE) || !pace_is_in(party->slot, limit) ||
        call->mode == CALL_CONSUME ||
        (limit->flags & LIMIT_SHARED && loans_have_lapsed(call->worker)))
        return false;
    pace->limit = limit;
    pace->slot = party->slot;
    pace->tier = party->tier;
    if (!pace_weigh(pace, call->worker->now, call_requests(call)))
        return false;
    call->pace_count++;
    return true;
}

int call_judge(struct call *call)
{
    call->verdict.refusal.reason = call->verdict.shadow.reason = REASON_NONE;
    call->verdict.channel_refuses = call->verdict.needs_trip = call->verdict.is_paused = false;
    call->claim_count = call->pace_count = 0;
    uint32_t screened = roles_to_screen(call);
    for (uint32_t roles = call->roles & ((1U << ROLE_MODEL) - 1); roles; roles &= roles - 1) {
        enum role role = (enum role)__builtin_ctz(roles);
        struct party *party = &call->parties[role];
        if (unlikely(screened >> role & 1) && !screen(call, party))
            continue;
        const struct policy_limit *limit = party->profile->limits;
        for (const struct policy_limit *end = limit + party->profile->count; limit < end; limit++) {
            int result = judge_pace(call, party, limit) ? 0 : judge_limit(call, role, limit);
            if (unlikely(result < 0))
                return result;
        }
    }
    return 0;
}
