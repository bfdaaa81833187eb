/* Checks a request whose every limit is a pace or a window of requests.
 *
 * A pace at its home needs no hazard. Its swap fails if the slot has been freed, since that clears
 * the word; and the binding, read after the swap, shows if the keeper condemned the slot before it
 * could have seen the charge. */
#include "client/engine/express.h"

#include "client/engine/call.h"
#include "client/engine/express_windows.h"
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

static bool is_express(const struct policy_profile *profile)
{
    const struct policy_limit *limit = profile->limits;
    return profile->count == 0 ||
           (profile->count == 1 &&
            (limit->flags & LIMIT_PACE ||
             (limit->kind == KIND_WINDOW && limit->unit == UNIT_REQUESTS &&
              !(limit->flags & ~(LIMIT_SHARED | LIMIT_HOST_SCOPE)) && !limit->model.bytes)));
}

void express_prepare(struct worker *worker)
{
    const struct policy *policy = worker->policy;
    worker->has_lanes = !worker->wary && !policy->shadow_until;
    for (unsigned at = 0; at < STOPS; at++) {
        enum tier tier = tier_at[at];
        const struct policy_profile *profile = policy_at(policy, policy->tiers[tier].profile);
        bool may_differ = policy->tiers[tier].entries.count || policy->tiers[tier].deny_unknown ||
                          tier == TIER_CHANNEL || (tier >= TIER_TOKEN && policy->plans.count);
        worker->has_lanes &= is_express(profile);
        worker->lanes[tier] = (struct lane){
            .limit = profile->count ? profile->limits : NULL,
            .plain_binding = policy->tiers[tier].deny_unknown ? UINT64_MAX : worker->plain_binding,
            .is_empty = !profile->count && !may_differ,
        };
    }
}

ALWAYS_INLINE void aim(struct worker *worker, struct stop *stops, unsigned at, uint64_t tag)
{
    stops[at].tag = tag;
    stops[at].home = table_home(worker, tier_at[at], tag);
}

ALWAYS_INLINE void aim_at_text(struct worker *worker, struct stop *stops, unsigned at,
                               slotgate_text text)
{
    if (text.data && !worker->lanes[tier_at[at]].is_empty)
        aim(worker, stops, at, hash_text(&worker->policy->secret, text.data, text.size));
}

ALWAYS_INLINE bool aim_at_ip(struct worker *worker, struct stop *stops, slotgate_text ip)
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
    if (!worker->lanes[TIER_IP].is_empty)
        aim(worker, stops, STOP_IP, hash_pair(&policy->secret, network.high, network.low));
    policy_ref blocked = atomic_load_explicit(&policy->blocked, memory_order_acquire);
    return likely(!(policy->allowed | policy->denied | blocked)) ||
           !(policy_lists(policy, policy->denied, address) ||
             policy_lists(policy, blocked, address) ||
             policy_lists(policy, policy->allowed, address));
}

struct found {
    struct key_slot *slot;
    const struct policy_limit *limit;
};

/* For a key away from its home, or with an entry. A limit with no slot declines the check. */
__attribute__((noinline)) static struct found look_closer(struct worker *worker, enum tier tier,
                                                          uint64_t tag)
{
    static const struct policy_limit some_limit;
    const struct policy_tier *rules = &worker->policy->tiers[tier];
    const struct policy_limit *limit = worker->lanes[tier].limit;
    struct found declined = {NULL, &some_limit};
    uint64_t binding;
    worker_guard(worker, tier, tag);
    struct key_slot *slot = table_find(worker, tier, tag, &binding);
    if (!slot)
        return rules->entries.count || rules->deny_unknown ? declined : (struct found){NULL, limit};
    if (!table_revive(slot, &binding) || (uint32_t)binding != worker->plain_binding)
        return declined;
    if (binding >> 32 == 0)
        return rules->deny_unknown ? declined : (struct found){slot, limit};

    const struct policy_entry *entry = policy_at(worker->policy, (policy_ref)(binding >> 32));
    const struct policy_profile *profile =
        policy_at(worker->policy, entry->profile ? entry->profile : rules->profile);
    if (entry->blocked_until || entry->cooldown_until_ms || entry->user.tag || entry->pool.tag ||
        !(entry->flags & ENTRY_LISTED) || !is_express(profile))
        return declined;
    return (struct found){slot, profile->count ? profile->limits : NULL};
}

ALWAYS_INLINE bool is_still_ours(const struct stop *stop)
{
    return atomic_load_explicit(&stop->pace.slot->tag, memory_order_acquire) == stop->tag;
}

/* Leaves the stop with its slot and limit, or with none if it has no limit. */
ALWAYS_INLINE bool locate(struct worker *worker, struct stop *stop, enum tier tier)
{
    struct found found = {stop->pace.slot, worker->lanes[tier].limit};
    /* As table_confirm, but a key with a limit has its tag read again later, after its word. */
    if (unlikely(!is_still_ours(stop) ||
                 atomic_load_explicit(&found.slot->binding, memory_order_acquire) !=
                     worker->lanes[tier].plain_binding ||
                 (!found.limit && !is_still_ours(stop))))
        found = look_closer(worker, tier, stop->tag);
    stop->pace.limit = found.limit;
    stop->pace.slot = found.limit ? found.slot : NULL;
    return !found.limit || found.slot;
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

ALWAYS_INLINE bool take(struct stop *stop, uint64_t now, uint64_t requests)
{
    struct pace *pace = &stop->pace;
    while (unlikely(!pace_swap(pace)))
        if (!pace_weigh(pace, now, requests) || !is_still_ours(stop))
            return false;
    return true;
}

/* The global key is last, as the most contended. */
ALWAYS_INLINE bool take_all(struct worker *worker, struct stop *stops, uint64_t now,
                            uint64_t requests)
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
    if (likely(taken == STOPS && !(bindings & (BINDING_CONDEMNED | BINDING_DEAD))))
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

ALWAYS_INLINE int decide(struct worker *worker, struct stop *stops, const slotgate_request *request,
                         slotgate_decision *decision)
{
    uint64_t now = worker->now, requests = request->requests ? request->requests : 1;
    struct refusal refusal = {.limit = NULL};
    /* A share's high bits order as it does, which leaves the low ones to say whose it is. */
    uint64_t tightest = 0, debts[STOPS];
    const struct policy_limit *limits[STOPS];
    struct express_window windows[STOPS];
    size_t window_count = 0;
    EACH_STOP
    {
        struct pace *pace = &stops[at].pace;
        if (pace->slot && unlikely(!locate(worker, &stops[at], tier_at[at])))
            return EXPRESS_DECLINED;
        if (!pace->slot)
            continue;
        if (unlikely(pace->limit->kind == KIND_WINDOW)) {
            struct express_window *window = &windows[window_count++];
            window->limit = pace->limit;
            window->slot = pace->slot;
            window->tag = stops[at].tag;
            window->tier = tier_at[at];
            __builtin_prefetch(worker_place(worker, atomic_load_explicit(&pace->slot->cells,
                                                                         memory_order_relaxed)),
                               1);
            pace->slot = NULL;
            continue;
        }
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
    if (unlikely(refusal.limit))
        return window_count ? EXPRESS_DECLINED : refuse(worker, &refusal, request, decision);
    if (unlikely(sampler_is_due(worker, &worker->plain_sampler)))
        return EXPRESS_DECLINED;
    if (decision)
        start_decision(decision, request, SLOTGATE_OK);
    if (unlikely(window_count) &&
        !express_take_windows(worker, windows, window_count, requests, tightest, decision))
        return EXPRESS_DECLINED;
    if (unlikely(!take_all(worker, stops, now, requests))) {
        express_undo_windows(worker, windows, window_count, requests);
        return EXPRESS_DECLINED;
    }
    /* Last, so that the swaps need not wait for its division. A window may have been tighter. */
    unsigned at = STOPS - (tightest & PACE_RANK_SPARE);
    if (decision && tightest && !decision->kind)
        pace_describe(worker, limits[at], tier_at[at], debts[at], decision);
    worker_count(&worker->record->admitted);
    worker->plain_sampler.countdown--;
    return SLOTGATE_OK;
}

__attribute__((noinline)) static struct key_slot *guess_global(struct worker *worker)
{
    uint64_t binding;
    struct key_slot *slot = table_guess(table_home(worker, TIER_GLOBAL, GLOBAL_TAG), GLOBAL_TAG);
    if (table_confirm(slot, GLOBAL_TAG, &binding))
        worker->lanes[TIER_GLOBAL].slot = slot;
    return slot;
}

__attribute__((flatten)) int express_check(struct worker *worker, const slotgate_request *request,
                                           slotgate_decision *decision)
{
    if (unlikely(!request_is_plainly_valid(request) || request->token_plan.data ||
                 request->user_plan.data))
        return EXPRESS_DECLINED;
    struct stop stops[STOPS] = {0};
    aim_at_text(worker, stops, STOP_TOKEN, request->token);
    if (unlikely(!aim_at_ip(worker, stops, request->ip)))
        return EXPRESS_DECLINED;
    aim_at_text(worker, stops, STOP_USER, request->user);
    aim_at_text(worker, stops, STOP_CHANNEL, request->channel);
    /* Read here, it overlaps the fetching. */
    if (unlikely(!clock_extrapolate(&worker->clock, &worker->now) || loans_have_lapsed(worker)))
        return EXPRESS_DECLINED;
    EACH_STOP
    {
        if (stops[at].home.mark)
            stops[at].pace.slot = table_guess(stops[at].home, stops[at].tag);
    }
    struct lane *global = &worker->lanes[TIER_GLOBAL];
    stops[STOP_GLOBAL].tag = GLOBAL_TAG;
    stops[STOP_GLOBAL].pace.slot = global->slot;
    if (unlikely(!global->slot) && !global->is_empty)
        stops[STOP_GLOBAL].pace.slot = guess_global(worker);
    int result = decide(worker, stops, request, decision);
    worker_leave(worker);
    return worker_is_sealed_out(worker) ? EXPRESS_DECLINED : result;
}
