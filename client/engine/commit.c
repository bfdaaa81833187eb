/* Takes a judged call's claims, all or none, and opens its lease. */
#include "client/engine/call.h"

#include "client/engine/loan.h"

static bool is_taken(const struct call *call, const struct claim *claim)
{
    return claim->amount || (call->mode != CALL_CHECK && claim_needs_hold(claim));
}

/* Fails if the call is thereby refused, which it is not while the daemon refuses nothing. */
static bool bear_lack_of_room(struct call *call, const struct party *party)
{
    struct shortfall full = {WAIT_HINT_NS, REASON_FULL, false, false};
    call_refuse(call, call->mode == CALL_CONSUME ? NULL : party, full);
    return !call->verdict.refusal.reason;
}

static bool is_booked_by_name(const struct call *call, enum role role)
{
    return call->mode != CALL_CHECK && role >= ROLE_TOKEN && role != ROLE_OWNER;
}

ALWAYS_INLINE bool prepare_party(struct call *call, enum role role)
{
    const struct worker *worker = call->worker;
    struct party *party = &call->parties[role];
    if (unlikely(party->asked_plan) && !party_remember_plan(worker, party))
        return false;
    if (is_booked_by_name(call, role)) {
        if (likely(party->slot && atomic_load_explicit(&party->slot->name, memory_order_relaxed)))
            return true;
        /* A flood of made-up models must refuse no one, nor crowd out those with a cost. */
        party->is_humble = role == ROLE_MODEL && !call_find_cost(call);
        return party_make_name(worker, party) || role == ROLE_MODEL;
    }
    /* A slot saves a token with no limits from a SHA-256 on every call. */
    if (role == ROLE_TOKEN && unlikely(!party->slot) &&
        worker->policy->tiers[TIER_TOKEN].entries.count)
        party_make_slot(worker, party);
    return true;
}

/* Lists the claims to take, the global key's last, as the most contended. Fails if the call is
 * refused for want of room, or is to be judged again with no counters of the model's own. */
static bool prepare(struct call *call, struct claim **order, size_t *count)
{
    size_t global_count = 0;
    while (global_count < call->claim_count &&
           call->claims[global_count].party->tier == TIER_GLOBAL)
        global_count++;
    *count = 0;
    for (size_t i = global_count, left = call->claim_count; left; left--, i++) {
        struct claim *claim = &call->claims[i < call->claim_count ? i : i - call->claim_count];
        if (!is_taken(call, claim))
            continue;
        if (likely(claim_prepare(call->worker, claim))) {
            order[(*count)++] = claim;
        } else if (claim->party->whole) {
            call->shares_models |= 1U << claim->party->tier;
            return false;
        } else if (!(claim->limit->flags & LIMIT_SHADOW) &&
                   !bear_lack_of_room(call, claim->party)) {
            return false;
        } else if (claim_spills(claim)) {
            left--, i++;
        } else if (claim->is_spill && *count && order[*count - 1] == claim - 1) {
            --*count;
        }
    }
    uint32_t unready = call->mode == CALL_CHECK ? call->notable : ~0U << ROLE_TOKEN;
    for (uint32_t roles = call->roles & unready & ((1U << ROLE_COUNT) - 1); roles;
         roles &= roles - 1) {
        enum role role = (enum role)__builtin_ctz(roles);
        if (!prepare_party(call, role) && !bear_lack_of_room(call, &call->parties[role]))
            return false;
    }
    return true;
}

static void write_key(struct call *call, enum role role, enum tier tier)
{
    struct key_slot *slot = call_has(call, role) ? call->parties[role].slot : NULL;
    atomic_store_explicit(lease_key(call->lease.record, tier),
                          slot ? worker_ref(call->worker, slot) : 0, memory_order_relaxed);
}

static struct lease_usage estimate_of(const struct call *call)
{
    return (struct lease_usage){call->counts.input, call->counts.output, call->cost_nanodollars};
}

struct lease_grant call_grant(const struct call *call)
{
    uint64_t channel_tag = call_has(call, ROLE_CHANNEL) ? call->parties[ROLE_CHANNEL].tag : 0;
    return (struct lease_grant){call->lease.serial, channel_tag, estimate_of(call), call->price,
                                true};
}

static void write_record(struct call *call)
{
    unsigned flags = (call_find_cost(call) ? LEASE_PRICED : 0) |
                     (call->mode == CALL_REROUTE ? LEASE_CHARGES_ONLY : 0);
    struct lease_usage estimate = estimate_of(call);
    lease_write(call->worker, call->lease.record, call->request, &estimate, flags,
                call->mode == CALL_ACQUIRE ? call_requests(call) : 0);
    write_key(call, ROLE_TOKEN, TIER_TOKEN);
    write_key(call, ROLE_USER, TIER_USER);
    write_key(call, ROLE_POOL, TIER_POOL);
    write_key(call, ROLE_CHANNEL, TIER_CHANNEL);
    write_key(call, ROLE_MODEL, TIER_MODEL);
}

static bool write_lease(struct call *call, struct claim **order, size_t count)
{
    uint32_t hold_count = 0;
    for (size_t i = 0; i < count; i++)
        hold_count += claim_needs_hold(order[i]);
    if (!lease_claim(call->worker, hold_count, &call->lease))
        return bear_lack_of_room(call, NULL);
    write_record(call);
    struct hold_cursor cursor = lease_holds(&call->lease);
    for (size_t i = 0; i < count; i++) {
        struct hold *hold =
            claim_needs_hold(order[i]) ? lease_next_hold(call->worker, &cursor) : NULL;
        if (hold)
            claim_write_hold(call->worker, order[i], hold,
                             (uint8_t)lease_generation_of(cursor.record->serial));
    }
    lease_begin_opening(&call->lease, hold_count);
    return true;
}

/* Fails if we were stopped for so long that the keeper has given the lease back. */
static bool open_lease(struct call *call)
{
    if (!lease_enter(&call->lease, call->mode == CALL_CONSUME ? PHASE_ENDED : PHASE_OPEN))
        return false;
    if (call->mode == CALL_CONSUME)
        lease_finish(call->worker, &call->lease);
    return true;
}

/* The paces from `first_pace` on have been taken. */
static void undo(struct call *call, struct claim **taken, size_t count,
                 const struct pace *first_pace)
{
    uint32_t hold_count = 0;
    uint64_t taken_at = call->worker->now,
             age_ns = amount_left(worker_read_clock(call->worker), taken_at);
    for (const struct pace *pace = first_pace; pace < call->paces + call->pace_count; pace++)
        pace_undo(call->worker, pace->limit, pace->slot, word_of_halves(pace->charged),
                  call_requests(call));
    while (count--) {
        claim_undo(call->worker, taken[count], age_ns);
        hold_count += taken[count]->hold != NULL;
    }
    if (call->mode != CALL_CHECK && call->lease.state.phase == PHASE_OPENING)
        lease_abort(call->worker, &call->lease, hold_count);
}

/* Goes backwards, so the global key's is last. Returns the first one that it has taken. */
ALWAYS_INLINE struct pace *take_paces(struct call *call)
{
    uint64_t now = call->worker->now, requests = call_requests(call);
    struct pace *pace = call->paces + call->pace_count;
    while (pace != call->paces && likely(pace_take(pace - 1, now, requests)))
        pace--;
    return pace;
}

__attribute__((noinline)) static bool commit_claims(struct call *call)
{
    struct claim *order[CLAIMS_MAX];
    size_t count, taken = 0;
    if (!prepare(call, order, &count) ||
        (call->mode != CALL_CHECK && !write_lease(call, order, count)))
        return call->verdict.refusal.reason;
    bool holds = true;
    while (holds && taken < count && (holds = claim_take(call->worker, order[taken]))) {
        holds = claim_confirm(call->worker, order[taken]);
        taken++;
    }
    struct pace *pace = holds ? take_paces(call) : call->paces + call->pace_count;
    if (likely(holds && pace == call->paces && (call->mode == CALL_CHECK || open_lease(call))))
        return true;
    undo(call, order, taken, pace);
    return false;
}

/* A kill part of the way leaves requests counted in some limits. The keeper gives back the holds.
 */
bool call_commit(struct call *call)
{
    if (call->claim_count || call->notable || call->mode != CALL_CHECK)
        return commit_claims(call);
    struct pace *pace = take_paces(call);
    if (unlikely(pace != call->paces))
        undo(call, NULL, 0, pace);
    return pace == call->paces;
}
