/* The calls that admit or refuse: check, acquire and reroute; and cooldown. */
#include <time.h>

#include "client/engine/call.h"
#include "client/engine/express.h"
#include "client/error.h"
#include "client/gate.h"
#include "client/ticket.h"
#include "proto/tally.h"

/* How often a waiting call looks again, for seats and holds and for rates that may be refunded. */
#define POLL_HELD_NS (5 * NS_PER_MS)
#define POLL_PACED_NS (50 * NS_PER_MS)

static int fail(int error, const slotgate_request *request, slotgate_decision *decision)
{
    if (decision) {
        decision_start(decision, request);
        decision->reason = SLOTGATE_UNAVAILABLE;
    }
    return error;
}

static int conclude(struct call *call, int result, slotgate_decision *decision)
{
    if (unlikely(result < 0))
        fail(result, call->request, decision);
    else if (decision)
        call_describe(call, decision);
    if (decision && unlikely(tier_is_extra(decision->tier)))
        call_name_extra_tier(call, decision);
    worker_leave(call->worker);
    return result;
}

/* What the new segment has of a lease that was opened too late in the old one. */
static void discard_lease(struct worker *worker, uint64_t serial)
{
    struct lease lease;
    if (lease_find(worker, serial, &lease) && lease.state.owner == worker->identity &&
        lease.state.phase == PHASE_OPEN)
        lease_abort(worker, &lease, lease.state.hold_count);
}

/* Runs the call that call_start has set up, again if the policy changes or the segment moves under
 * it. A thread's worker stays where it is. */
static int decide(slotgate *gate, struct call *call)
{
    int result;
    while (unlikely((result = call_decide(call)) == CALL_OUTDATED) ||
           worker_is_sealed_out(call->worker)) {
        worker_leave(call->worker);
        if (!gate_enter_slowly(gate))
            return SLOTGATE_ERROR_NO_SEGMENT;
        if (result == 0 && call->mode != CALL_CHECK)
            discard_lease(call->worker, call->lease.serial);
    }
    return result;
}

/* Apart, so that an express check does not set up a call's large frame. */
__attribute__((noinline)) static int check_in_full(slotgate *gate, const slotgate_request *request,
                                                   slotgate_decision *decision)
{
    struct worker *worker = gate_enter(gate);
    if (unlikely(!worker))
        return fail(SLOTGATE_ERROR_NO_SEGMENT, request, decision);
    struct call call;
    call_start(&call, worker, request, CALL_CHECK);
    int result = decide(gate, &call);
    if (likely(result >= 0))
        call_count(&call);
    return conclude(&call, result, decision);
}

int slotgate_check(slotgate *gate, const slotgate_request *request, slotgate_decision *decision)
{
    struct worker *worker = gate_peek(gate);
    int result = worker && worker->has_lanes ? express_call(worker, request, decision, NULL)
                                             : EXPRESS_DECLINED;
    return likely(result != EXPRESS_DECLINED && !worker_is_sealed_out(worker))
               ? result
               : check_in_full(gate, request, decision);
}

/* How long to sleep before the next try, or 0 if no try before the deadline can pass. */
static uint64_t pause_before_retry(const struct call *call, uint64_t deadline)
{
    struct shortfall shortfall = call->verdict.longest;
    if (call->verdict.is_paused)
        return shortfall.wait_ns;
    uint64_t left_ns = amount_left(deadline, call->worker->now);
    if (shortfall.firm)
        return shortfall.wait_ns <= left_ns ? shortfall.wait_ns : 0;
    uint64_t poll_ns = shortfall.reason == REASON_RATE ? POLL_PACED_NS : POLL_HELD_NS;
    return amount_least(amount_least(shortfall.wait_ns, poll_ns), left_ns);
}

ALWAYS_INLINE void issue_ticket(const struct worker *worker, const slotgate_request *request,
                                const struct lease_grant *grant, struct ticket *ticket)
{
    ticket->standing = TICKET_OPEN;
    ticket->updated = false;
    ticket->is_paced = grant->is_paced;
    ticket->segment_id = worker->policy->geometry.segment_id;
    ticket->serial = grant->serial;
    ticket->channel_serial = 0;
    ticket->channel_tag = grant->channel_tag;
    ticket->ttl_ns = lease_ttl_ns(request);
    ticket->requests = request->requests ? request->requests : 1;
    ticket->estimate = grant->estimate;
    ticket->noted = (struct token_counts){.input = grant->estimate.input_tokens,
                                          .output = grant->estimate.output_tokens};
    ticket->price.step_count = grant->price ? grant->price->step_count : 0;
    if (grant->price)
        ticket->price.steps[0] = grant->price->steps[0];
    for (uint32_t i = 1; i < ticket->price.step_count; i++)
        ticket->price.steps[i] = grant->price->steps[i];
}

/* `late_serial`, if not 0, is of a lease that was opened too late in a segment that has moved. */
__attribute__((noinline)) static int acquire_in_full(slotgate *gate,
                                                     const slotgate_request *request,
                                                     slotgate_decision *decision,
                                                     slotgate_lease *lease, uint64_t late_serial)
{
    struct call call;
    struct worker *moved = late_serial ? gate_enter_slowly(gate) : NULL;
    if (moved)
        discard_lease(moved, late_serial);
    ticket_of(lease)->standing = TICKET_NONE;
    for (uint64_t deadline = 0;;) {
        struct worker *worker = gate_enter(gate);
        if (unlikely(!worker))
            return fail(SLOTGATE_ERROR_NO_SEGMENT, request, decision);
        if (!deadline)
            deadline = worker->now + request->wait_ms * NS_PER_MS;
        call_start(&call, worker, request, CALL_ACQUIRE);
        int result = decide(gate, &call);
        uint64_t pause_ns = result > 0 ? pause_before_retry(&call, deadline) : 0;
        if (result == 0) {
            struct lease_grant grant = call_grant(&call);
            issue_ticket(worker, request, &grant, ticket_of(lease));
        }
        if (result >= 0 && !pause_ns)
            call_count(&call);
        conclude(&call, result, decision);
        if (!pause_ns || request->no_sleep) {
            if (pause_ns && decision)
                decision->pause = (double)pause_ns * 1e-9;
            return result;
        }
        struct timespec pause = {(time_t)(pause_ns / NS_PER_SECOND),
                                 (long)(pause_ns % NS_PER_SECOND)};
        nanosleep(&pause, NULL);
    }
}

int slotgate_acquire(slotgate *gate, const slotgate_request *request, slotgate_decision *decision,
                     slotgate_lease *lease)
{
    struct worker *worker = gate_peek(gate);
    struct lease_grant grant;
    if (!worker || !worker->has_lanes ||
        express_call(worker, request, decision, &grant) != SLOTGATE_OK)
        return acquire_in_full(gate, request, decision, lease, 0);
    if (worker_is_sealed_out(worker))
        return acquire_in_full(gate, request, decision, lease, grant.serial);
    issue_ticket(worker, request, &grant, ticket_of(lease));
    return SLOTGATE_OK;
}

/* Books the lease to the channel of the record `new_serial`, and gives back the old channel's
 * holds. If the lease has ended, it ends that record instead, and fails. It may be done twice. */
static bool leave_channel(struct worker *worker, const struct ticket *ticket, uint64_t new_serial)
{
    struct lease lease;
    segment_ref channel =
        lease_find(worker, new_serial, &lease) ? *lease_key(lease.record, TIER_CHANNEL) : 0;
    bool is_open = ticket_find(worker, ticket, ticket->serial, &lease);
    if (is_open) {
        atomic_store(lease_key(lease.record, TIER_CHANNEL), channel);
        lease_drop_tier(worker, &lease, TIER_CHANNEL);
    }
    uint64_t spare_serial = is_open ? ticket->channel_serial : new_serial;
    ticket_end_record(worker, ticket, spare_serial, &(struct lease_usage){0});
    return is_open;
}

/* The new channel's holds go in a record of their own, so that each step is safe against a kill. */
static int move_lease(slotgate *gate, struct call *call, struct ticket *ticket)
{
    uint64_t new_serial = call->lease.serial;
    bool is_open;
    while (is_open = leave_channel(call->worker, ticket, new_serial),
           worker_is_sealed_out(call->worker))
        if (!gate_enter_slowly(gate))
            return SLOTGATE_ERROR_NO_SEGMENT;
    if (!is_open)
        return ticket_closed_error();
    ticket->channel_serial = new_serial;
    ticket->is_paced = true;
    ticket->channel_tag = call->parties[ROLE_CHANNEL].tag;
    return 0;
}

/* The lease keeps the name of its model in the segment. */
static bool read_model(struct worker *worker, const struct ticket *ticket, struct key *model)
{
    struct lease lease;
    return ticket_find(worker, ticket, ticket->serial, &lease) &&
           table_read_key(worker, TIER_MODEL,
                          worker_slot(worker, *lease_key(lease.record, TIER_MODEL)), model);
}

int slotgate_reroute(slotgate *gate, slotgate_lease *lease, const slotgate_request *request,
                     slotgate_decision *decision)
{
    struct ticket *ticket = ticket_of(lease);
    if (!request->channel.data && !request->group.data)
        return fail(error_set(SLOTGATE_ERROR_INVALID, "a reroute needs a channel or a group"),
                    request, decision);
    int result = slotgate_renew(gate, lease);
    struct worker *worker = result < 0 ? NULL : gate_enter(gate);
    if (!worker)
        return fail(result < 0 ? result : SLOTGATE_ERROR_NO_SEGMENT, request, decision);

    slotgate_request leased = *request;
    struct key model;
    if (read_model(worker, ticket, &model))
        leased.model = (slotgate_text){model.name.bytes, model.name.size};
    leased.requests = ticket->requests;
    leased.ttl_ms = (uint32_t)(ticket->ttl_ns / NS_PER_MS);
    leased.input_tokens = ticket->estimate.input_tokens;
    leased.output_tokens = ticket->estimate.output_tokens;
    leased.cost_nanodollars = ticket->estimate.cost_nanodollars;
    leased.has_cost = leased.cost_nanodollars || ticket->price.step_count;
    struct call call;
    call_start(&call, worker, &leased, CALL_REROUTE);
    call.avoided_channel = ticket->channel_tag;
    if ((result = decide(gate, &call)) == 0)
        result = move_lease(gate, &call, ticket);
    conclude(&call, result, decision);
    if (decision)
        decision->model = decision->original_model =
            decision_keep(leased.model, request->model, decision->storage);
    return result;
}

static int cool(struct worker *worker, slotgate_text channel, uint32_t duration_ms)
{
    struct party party = {.tier = TIER_CHANNEL, .text = channel};
    party.tag = policy_hash(worker->policy, channel.data, channel.size);
    worker_guard(worker, ROLE_CHANNEL, party.tag);
    party_locate(worker, &party);
    struct cell *memory = party_make_memory(worker, &party);
    uint64_t until = worker->now + duration_ms * NS_PER_MS;
    for (uint64_t seen = 0; memory && seen < until;)
        if (atomic_compare_exchange_weak(&memory->memory.cooldown_until_ns, &seen, until))
            break;
    worker_leave(worker);
    return memory ? 0 : SLOTGATE_FULL;
}

int slotgate_cooldown(slotgate *gate, slotgate_text channel, uint32_t duration_ms)
{
    if (!channel.data || channel.size > SLOTGATE_TEXT_MAX)
        return error_set(SLOTGATE_ERROR_INVALID, "a cooldown needs a channel of at most %d bytes",
                         SLOTGATE_TEXT_MAX);
    for (struct worker *worker = gate_enter(gate); worker; worker = gate_enter_slowly(gate)) {
        int result = cool(worker, channel, duration_ms);
        if (!worker_is_sealed_out(worker))
            return result;
    }
    return SLOTGATE_ERROR_NO_SEGMENT;
}
