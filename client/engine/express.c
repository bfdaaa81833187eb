/* Checks or acquires for a request whose limits are all of the commonest kinds. This file takes the
 * paces.
 *
 * A pace at its home needs no hazard. Its swap fails if the slot has been freed, since that clears
 * the word; and the binding, read after the swap, shows if the keeper condemned the slot before it
 * could have seen the charge. */
#include "client/engine/express.h"

#include "client/engine/call.h"
#include "client/engine/express_claims.h"
#include "client/engine/loan.h"
#include "proto/address_ipv4.h"
#include "proto/hash.h"

/* In the order that they are judged. */
enum { STOP_GLOBAL, STOP_IP, STOP_TOKEN, STOP_USER, STOP_CHANNEL, STOPS };
static const enum tier tier_at[STOPS] = {TIER_GLOBAL, TIER_IP, TIER_TOKEN, TIER_USER, TIER_CHANNEL};

/* Every loop over the stops is unrolled, so that these stay in registers. */
#define EACH_STOP _Pragma("GCC unroll 5") for (unsigned at = 0; at < STOPS; at++)

struct stop {
    uint64_t tag;
    struct pool_place home;
    struct pace pace; /* `slot` NULL: passed by */
};

/* An acquire is booked to its token, its user and its channel, limited or not. */
static struct lane lane_of(const struct policy_profile *profile, enum tier tier, bool acquires)
{
    return (struct lane){
        .pace = profile->express_pace ? &profile->limits[profile->express_pace - 1] : NULL,
        .profile = profile->express_claims || (acquires && tier >= TIER_TOKEN) ? profile : NULL,
    };
}

/* A little below the least of the rules, since it is compared in floating point. */
static double downgrade_share_of(const struct policy *policy)
{
    const struct policy_downgrade *rules = policy_at(policy, policy->downgrades.first);
    uint64_t least = UINT32_MAX;
    for (uint32_t i = 0; i < policy->downgrades.count; i++)
        least = amount_least(least, rules[i].at_per_million);
    return policy->downgrades.count ? (double)least * 0.999e-6 + 1e-30 : 0;
}

void express_prepare(struct worker *worker)
{
    const struct policy *policy = worker->policy;
    worker->has_lanes = !worker->wary && !policy->shadow_until;
    worker->global_slot = NULL;
    worker->downgrade_share = downgrade_share_of(policy);
    memset(worker->models, 0, sizeof worker->models);
    for (unsigned at = 0; at < 2 * STOPS; at++) {
        enum tier tier = tier_at[at / 2];
        const struct policy_tier *rules = &policy->tiers[tier];
        const struct policy_profile *profile = policy_at(policy, rules->profile);
        bool may_differ = rules->entries.count || rules->deny_unknown || tier == TIER_CHANNEL ||
                          (tier >= TIER_TOKEN && policy->plans.count);
        struct lane *lane = &worker->lanes[at % 2][tier];
        worker->has_lanes &= profile->is_express;
        *lane = lane_of(profile, tier, at % 2);
        lane->plain_binding = rules->deny_unknown ? UINT64_MAX : worker->plain_binding;
        lane->is_empty = !lane->pace && !lane->profile && !may_differ;
    }
}

ALWAYS_INLINE void aim(struct worker *worker, struct stop *stops, unsigned at, uint64_t tag)
{
    stops[at].tag = tag;
    stops[at].home = table_home(worker, tier_at[at], tag);
}

ALWAYS_INLINE void aim_at_text(struct worker *worker, const struct lane *lanes, struct stop *stops,
                               unsigned at, slotgate_text text)
{
    if (text.data && !lanes[tier_at[at]].is_empty)
        aim(worker, stops, at, hash_text(&worker->policy->secret, text.data, text.size));
}

ALWAYS_INLINE bool aim_at_ip(struct worker *worker, const struct lane *lanes, struct stop *stops,
                             slotgate_text ip)
{
    const struct policy *policy = worker->policy;
    struct address address, network;
    if (!ip.data)
        return true;
    if (likely(address_parse_ipv4(ip.data, ip.size, &address))) {
        network = address;
    } else {
        struct address parsed;
        if (!address_parse(ip.data, ip.size, &parsed))
            return false;
        address = parsed;
        network = hash_network_of(address, policy->ipv6_prefix);
    }
    if (!lanes[TIER_IP].is_empty)
        aim(worker, stops, STOP_IP, hash_pair(&policy->secret, network.high, network.low));
    policy_ref blocked = atomic_load_explicit(&policy->blocked, memory_order_acquire);
    return likely(!(policy->allowed | policy->denied | blocked)) ||
           !(policy_lists(policy, policy->denied, address) ||
             policy_lists(policy, blocked, address) ||
             policy_lists(policy, policy->allowed, address));
}

static void add_key(struct express_claims *claims, struct key_slot *slot,
                    const struct policy_profile *profile, uint64_t tag, enum tier tier)
{
    claims->keys[claims->key_count++] = (struct express_key){slot, profile, tag, tier};
}

struct found {
    struct key_slot *slot;
    const struct policy_limit *pace;
};

static bool is_plain(const struct policy_entry *entry)
{
    return !(entry->blocked_until | entry->user.tag | entry->pool.tag | entry->anchor |
             entry->grants.count) &&
           entry->flags & ENTRY_LISTED;
}

/* The profile of a key with an entry or a memory, or NULL if it needs the full call. */
static const struct policy_profile *profile_of(const struct worker *worker,
                                               struct express_claims *claims, struct party *party)
{
    const struct policy *policy = worker->policy;
    slotgate_text plan = party->tier == TIER_TOKEN  ? claims->request->token_plan
                         : party->tier == TIER_USER ? claims->request->user_plan
                                                    : (slotgate_text){0};
    party->entry =
        party->binding >> 32 ? policy_at(policy, (policy_ref)(party->binding >> 32)) : NULL;
    if ((party->entry && !is_plain(party->entry)) ||
        (plan.data && !(party->asked_plan = policy_plan(policy, plan.data, plan.size))) ||
        (party->tier == TIER_CHANNEL && party_cooldown_until(worker, party) > worker->now))
        return NULL;
    party_choose_profile(worker, party);
    claims->plans_unseen -= plan.data && !party->asked_plan;
    return party->profile->is_express ? party->profile : NULL;
}

/* For a key away from its home, or with an entry or a memory. A pace with no slot declines the
 * call. */
__attribute__((noinline)) static struct found
look_closer(struct worker *worker, struct express_claims *claims, enum tier tier, uint64_t tag)
{
    static const struct policy_limit some_pace;
    const struct policy_tier *rules = &worker->policy->tiers[tier];
    struct lane lane = worker->lanes[claims->grant != NULL][tier];
    struct found declined = {NULL, &some_pace};
    uint64_t binding;
    worker_guard(worker, tier, tag);
    struct key_slot *slot = table_find(worker, tier, tag, &binding);
    if (!slot)
        return rules->entries.count || rules->deny_unknown || lane.profile
                   ? declined
                   : (struct found){NULL, lane.pace};
    if (!table_revive(slot, &binding) ||
        ((uint32_t)binding & ~BINDING_REMEMBERS) != worker->plain_binding ||
        (binding >> 32 == 0 && rules->deny_unknown))
        return declined;
    if (binding != worker->plain_binding) {
        const struct policy_profile *profile = profile_of(
            worker, claims, &(struct party){.slot = slot, .binding = binding, .tier = tier});
        if (!profile)
            return declined;
        lane = lane_of(profile, tier, claims->grant);
    }
    if (lane.profile)
        add_key(claims, slot, lane.profile, tag, tier);
    return (struct found){slot, lane.pace};
}

ALWAYS_INLINE bool is_still_ours(const struct stop *stop)
{
    return atomic_load_explicit(&stop->pace.slot->tag, memory_order_acquire) == stop->tag;
}

/* Leaves the stop with its slot and pace, or with no slot if it has no pace. */
ALWAYS_INLINE bool locate(struct worker *worker, const struct lane *lane,
                          struct express_claims *claims, struct stop *stop, enum tier tier)
{
    struct found found = {stop->pace.slot, lane->pace};
    /* As table_confirm, but a key with a pace has its tag read again later, after its word. */
    if (unlikely(!is_still_ours(stop) ||
                 atomic_load_explicit(&found.slot->binding, memory_order_acquire) !=
                     lane->plain_binding ||
                 (!found.pace && !is_still_ours(stop)))) {
        found = look_closer(worker, claims, tier, stop->tag);
    } else if (lane->profile) {
        add_key(claims, found.slot, lane->profile, stop->tag, tier);
        if (tier != TIER_USER)
            table_prefetch_cells(worker, found.slot, lane->profile->express_cells);
    }
    stop->pace.limit = found.pace;
    stop->pace.slot = found.pace ? found.slot : NULL;
    return !found.pace || found.slot;
}

static void start_decision(slotgate_decision *decision, const slotgate_request *request, int reason)
{
    decision_start(decision, request);
    decision->allowed = reason == SLOTGATE_OK;
    decision->reason = (uint8_t)reason;
}

struct refusal {
    const struct policy_limit *limit; /* the first that refuses */
    uint64_t debt;
    enum tier tier;
    uint64_t wait_ns;
};

/* Fails for anything but a plain wait. */
__attribute__((noinline)) static bool note_refusal(struct refusal *refusal,
                                                   const struct policy_limit *limit, enum tier tier,
                                                   struct key_slot *slot, uint64_t tag,
                                                   uint64_t now, uint64_t requests)
{
    const struct rate *rate = &limit->rate;
    uint128 seen = word_load(&slot->rate), debt = rate_debt(rate, seen, now);
    uint128 allowed = rate_ticks(rate, limit->capacity - requests);
    if (atomic_load(&slot->tag) != tag || !rate_owns(rate, seen) || limit->flags & LIMIT_SHARED ||
        requests > limit->capacity || debt <= allowed || debt >> 63)
        return false;
    uint64_t wait_ns = rate_ns_to_repay(rate, debt - allowed);
    if (!refusal->limit)
        *refusal = (struct refusal){limit, (uint64_t)debt, tier, 0};
    refusal->wait_ns = wait_ns > refusal->wait_ns ? wait_ns : refusal->wait_ns;
    return true;
}

static int refuse(struct worker *worker, const struct refusal *refusal,
                  const slotgate_request *request, slotgate_decision *decision)
{
    if (sampler_is_due(worker, &worker->notable_sampler) ||
        !worker_outlasts(worker, refusal->wait_ns))
        return EXPRESS_DECLINED;
    worker->notable_sampler.countdown--;
    worker_count_refusal(worker, refusal->tier, REASON_RATE);
    if (decision) {
        start_decision(decision, request, SLOTGATE_RATE);
        pace_describe(worker, refusal->limit, refusal->tier, refusal->debt, decision);
        decision->retry_after = (double)(int64_t)refusal->wait_ns * 1e-9;
    }
    return SLOTGATE_RATE;
}

__attribute__((noinline)) static void undo(struct worker *worker, struct key_slot *slot,
                                           uint64_t tag, const struct policy_limit *limit,
                                           uint128 charged, uint64_t requests)
{
    uint64_t binding;
    worker_guard(worker, TIER_COUNT, tag);
    worker_read_clock(worker);
    if (table_confirm(slot, tag, &binding))
        pace_undo(worker, limit, slot, charged, requests);
}

ALWAYS_INLINE bool has_claims(const struct express_claims *claims)
{
    return claims->key_count | (uintptr_t)claims->grant;
}

ALWAYS_INLINE bool take(struct stop *stop, uint64_t now, uint64_t requests)
{
    struct pace *pace = &stop->pace;
    while (unlikely(!pace_swap(pace)))
        if (!pace_weigh(pace, now, requests) || !is_still_ours(stop))
            return false;
    return true;
}

/* The global key's pace is last, as the most contended. The claims follow, since the holds that
 * their counters name take a while to fetch. */
ALWAYS_INLINE bool take_all(struct worker *worker, struct stop *stops,
                            struct express_claims *claims, uint64_t now, uint64_t requests)
{
    unsigned taken = 0;
    uint64_t bindings = 0;
    EACH_STOP
    {
        struct stop *stop = &stops[STOPS - 1 - at];
        if (taken != at || (stop->pace.slot && unlikely(!take(stop, now, requests))))
            continue;
        taken++;
        /* The global key is never condemned. A freed slot is no longer ours. */
        if (stop->pace.slot && at != STOPS - 1 - STOP_GLOBAL) {
            bindings |= atomic_load(&stop->pace.slot->binding);
            bindings |= is_still_ours(stop) ? 0 : BINDING_DEAD;
        }
    }
    if (unlikely(taken != STOPS || bindings & (BINDING_CONDEMNED | BINDING_DEAD)))
        express_drop_claims(claims);
    else if (!has_claims(claims) || express_take_claims(worker, claims))
        return true;
    EACH_STOP
    {
        struct stop *stop = &stops[STOPS - 1 - at];
        if (at < taken && stop->pace.slot)
            undo(worker, stop->pace.slot, stop->tag, stop->pace.limit,
                 word_of_halves(stop->pace.charged), requests);
    }
    return false;
}

ALWAYS_INLINE int decide(struct worker *worker, const struct lane *lanes, struct stop *stops,
                         struct express_claims *claims, slotgate_decision *decision)
{
    const slotgate_request *request = claims->request;
    uint64_t now = worker->now, requests = request->requests ? request->requests : 1;
    struct refusal refusal = {.limit = NULL};
    /* A share's high bits order as it does, which leaves the low ones to say whose it is. */
    uint64_t tightest = 0, debts[STOPS + 1];
    const struct policy_limit *limits[STOPS + 1];
    debts[STOPS] = 0;
    limits[STOPS] = NULL;
    EACH_STOP
    {
        struct pace *pace = &stops[at].pace;
        if (pace->slot &&
            unlikely(!locate(worker, &lanes[tier_at[at]], claims, &stops[at], tier_at[at])))
            return EXPRESS_DECLINED;
        if (!pace->slot)
            continue;
        if (unlikely(!pace_is_in(pace->slot, pace->limit)))
            return EXPRESS_DECLINED;
        if (likely(pace_weigh(pace, now, requests) && is_still_ours(&stops[at]))) {
            uint64_t rank = pace_rank(pace) | (STOPS - at);
            tightest = rank > tightest ? rank : tightest;
            debts[at] = pace->debt;
            limits[at] = pace->limit;
        } else if (!note_refusal(&refusal, pace->limit, tier_at[at], pace->slot, stops[at].tag, now,
                                 requests)) {
            return EXPRESS_DECLINED;
        }
    }
    if (unlikely(claims->plans_unseen))
        return EXPRESS_DECLINED;
    if (unlikely(refusal.limit))
        return has_claims(claims) ? EXPRESS_DECLINED : refuse(worker, &refusal, request, decision);
    if (has_claims(claims) && !express_weigh_claims(worker, claims))
        return EXPRESS_DECLINED;
    if (decision)
        start_decision(decision, request, SLOTGATE_OK);
    if (unlikely(!take_all(worker, stops, claims, now, requests)))
        return EXPRESS_DECLINED;
    /* Last, so that the swaps need not wait for its division. */
    unsigned at = STOPS - (tightest & PACE_RANK_SPARE);
    if (decision && claims->key_count)
        express_describe_claims(worker, claims, limits[at], debts[at], decision);
    if (decision && tightest && !decision->kind)
        pace_describe(worker, limits[at], tier_at[at], debts[at], decision);
    worker_count(&worker->record->admitted);
    if (unlikely(sampler_is_due(worker, &worker->plain_sampler)))
        express_sample(worker, request);
    else
        worker->plain_sampler.countdown--;
    return SLOTGATE_OK;
}

__attribute__((noinline)) static struct key_slot *guess_global(struct worker *worker)
{
    uint64_t binding;
    struct key_slot *slot = table_guess(table_home(worker, TIER_GLOBAL, GLOBAL_TAG), GLOBAL_TAG);
    if (table_confirm(slot, GLOBAL_TAG, &binding))
        worker->global_slot = slot;
    return slot;
}

/* Fails when the gate is to look for a new segment. */
__attribute__((noinline)) static bool renew_clock(struct worker *worker)
{
    worker->now = clock_renew(&worker->clock);
    if (!worker_is_due_to_probe(worker))
        return true;
    worker->clock.trusted_cycles = 0;
    return false;
}

__attribute__((flatten)) int express_call(struct worker *worker, const slotgate_request *request,
                                          slotgate_decision *decision, struct lease_grant *grant)
{
    if (unlikely(!request_is_plainly_valid(request)))
        return EXPRESS_DECLINED;
    const struct lane *lanes = worker->lanes[grant != NULL];
    struct stop stops[STOPS] = {0};
    aim_at_text(worker, lanes, stops, STOP_TOKEN, request->token);
    if (unlikely(!aim_at_ip(worker, lanes, stops, request->ip)))
        return EXPRESS_DECLINED;
    aim_at_text(worker, lanes, stops, STOP_USER, request->user);
    aim_at_text(worker, lanes, stops, STOP_CHANNEL, request->channel);
    /* Read here, it overlaps the fetching. */
    if ((unlikely(!clock_extrapolate(&worker->clock, &worker->now)) && !renew_clock(worker)) ||
        unlikely(loans_have_lapsed(worker)))
        return EXPRESS_DECLINED;
    EACH_STOP
    {
        if (stops[at].home.mark)
            stops[at].pace.slot = table_guess(stops[at].home, stops[at].tag);
    }
    /* Users are the keys most likely to have budgets, and are located late. */
    if (lanes[TIER_USER].profile && stops[STOP_USER].pace.slot)
        table_prefetch_cells(worker, stops[STOP_USER].pace.slot,
                             lanes[TIER_USER].profile->express_cells);
    stops[STOP_GLOBAL].tag = GLOBAL_TAG;
    if (!lanes[TIER_GLOBAL].is_empty)
        stops[STOP_GLOBAL].pace.slot =
            likely(worker->global_slot) ? worker->global_slot : guess_global(worker);
    struct express_claims claims;
    claims.request = request;
    claims.grant = grant;
    claims.key_count = 0;
    claims.plans_unseen = (request->token_plan.data != NULL) + (request->user_plan.data != NULL);
    int result = decide(worker, lanes, stops, &claims, decision);
    worker_leave(worker);
    return result;
}
