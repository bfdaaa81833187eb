/* The calls on an open lease: renew, update, settle, cancel and abandon. */
#include "client/consume.h"
#include "client/error.h"
#include "client/gate.h"
#include "client/ticket.h"
#include "proto/tally.h"

int usage_to_counts(const slotgate_usage *usage, struct token_counts *counts)
{
    *counts =
        (struct token_counts){usage->input_tokens, usage->output_tokens, usage->cache_read_tokens,
                              usage->cache_write_tokens, usage->reasoning_tokens};
    uint64_t all = counts->input | counts->output | (counts->input + counts->output) |
                   counts->cache_read | counts->cache_write |
                   (usage_has_cost(usage) ? usage->cost_nanodollars : 0);
    if (all > CALL_AMOUNT_MAX)
        return error_set(SLOTGATE_ERROR_INVALID,
                         "an amount is negative or too large; one call counts less than 2^50");
    if (counts->cache_read + counts->cache_write > counts->input ||
        counts->reasoning > counts->output)
        return error_set(SLOTGATE_ERROR_INVALID,
                         "cached tokens must be counted in the input tokens too, and reasoning "
                         "tokens in the output tokens");
    return 0;
}

/* With neither a cost nor a price, the cost given at the acquire stands: it is never free. */
static int price_usage(const struct ticket *ticket, const slotgate_usage *usage,
                       struct lease_usage *priced)
{
    struct token_counts counts;
    int result = usage_to_counts(usage, &counts);
    if (result < 0)
        return result;
    *priced = (struct lease_usage){counts.input, counts.output, ticket->estimate.cost_nanodollars};
    if (usage_has_cost(usage))
        priced->cost_nanodollars = usage->cost_nanodollars;
    else if (ticket->price.step_count)
        priced->cost_nanodollars = price_of_call(&ticket->price, &counts);
    return 0;
}

int ticket_closed_error(void)
{
    return error_set(SLOTGATE_ERROR_CLOSED, "the lease has ended");
}

bool ticket_find(struct worker *worker, const struct ticket *ticket, uint64_t serial,
                 struct lease *lease)
{
    return serial && ticket->segment_id == worker->policy->geometry.segment_id &&
           lease_find(worker, serial, lease) && lease->state.phase == PHASE_OPEN;
}

bool ticket_end_record(struct worker *worker, const struct ticket *ticket, uint64_t serial,
                       const struct lease_usage *usage)
{
    struct lease lease;
    for (bool open = ticket_find(worker, ticket, serial, &lease); open;
         open = lease.state.phase == PHASE_OPEN)
        if (lease_end(worker, &lease, usage))
            return true;
    return false;
}

static bool update_record(struct worker *worker, const struct ticket *ticket, uint64_t serial,
                          const struct lease_usage *usage)
{
    struct lease lease;
    for (bool open = ticket_find(worker, ticket, serial, &lease); open;
         open = lease.state.phase == PHASE_OPEN) {
        atomic_store(&lease.record->expires_at_ns, worker->now + ticket->ttl_ns);
        if (lease_update(&lease, usage))
            return true;
    }
    return false;
}

static int update_ticket(slotgate *gate, const struct ticket *ticket,
                         const struct lease_usage *usage)
{
    if (ticket->standing != TICKET_OPEN)
        return ticket_closed_error();
    for (struct worker *worker; (worker = gate_enter_for_lease(gate));) {
        bool updated = update_record(worker, ticket, ticket->serial, usage);
        update_record(worker, ticket, ticket->channel_serial, usage);
        worker_leave(worker);
        if (!worker_is_sealed_out(worker))
            return updated ? 0 : ticket_closed_error();
    }
    return SLOTGATE_ERROR_NO_SEGMENT;
}

int slotgate_renew(slotgate *gate, slotgate_lease *lease)
{
    return update_ticket(gate, ticket_of(lease), NULL);
}

static void fill_sides_left_out(const struct token_counts *noted, slotgate_usage *usage)
{
    if (!(usage->has_input || usage->input_tokens || usage->cache_read_tokens ||
          usage->cache_write_tokens)) {
        usage->input_tokens = noted->input;
        usage->cache_read_tokens = noted->cache_read;
        usage->cache_write_tokens = noted->cache_write;
    }
    if (!(usage->has_output || usage->output_tokens || usage->reasoning_tokens)) {
        usage->output_tokens = noted->output;
        usage->reasoning_tokens = noted->reasoning;
    }
}

int slotgate_update(slotgate *gate, slotgate_lease *lease, const slotgate_usage *usage)
{
    struct ticket *ticket = ticket_of(lease);
    ticket->updated = true;
    if (!usage || ticket->standing != TICKET_OPEN)
        return slotgate_renew(gate, lease);
    slotgate_usage whole = *usage;
    struct lease_usage priced;
    fill_sides_left_out(&ticket->noted, &whole);
    int result = price_usage(ticket, &whole, &priced);
    if (result == 0)
        result = update_ticket(gate, ticket, &priced);
    return result < 0 ? result : usage_to_counts(&whole, &ticket->noted);
}

static uint64_t expiry_of(const struct worker *worker, uint64_t serial)
{
    return lease_at(worker, lease_index_of(serial)).record->expires_at_ns;
}

/* Ends one record, or has the daemon correct it if it has expired. One that was ended too late in a
 * segment that has moved is ended again. If it is not open then, and cannot have expired, the first
 * end was copied. */
__attribute__((noinline)) static int settle_record(slotgate *gate, const struct ticket *ticket,
                                                   uint64_t serial, const struct lease_usage *usage,
                                                   const struct worker *ended_late)
{
    struct worker *worker;
    uint64_t sure_until = ended_late ? expiry_of(ended_late, serial) : 0;
    bool ended, has_ended = ended_late;
    for (;;) {
        if (!(worker = gate_enter_for_lease(gate)))
            return SLOTGATE_ERROR_NO_SEGMENT;
        has_ended |= ended = ticket_end_record(worker, ticket, serial, usage);
        worker_leave(worker);
        if (!worker_is_sealed_out(worker))
            break;
        sure_until = ended ? expiry_of(worker, serial) : sure_until;
    }
    if (likely(ended) || !usage || worker->now < sure_until)
        return 0;
    slotgate_usage late = {.input_tokens = usage->input_tokens,
                           .output_tokens = usage->output_tokens,
                           .cost_nanodollars = usage->cost_nanodollars,
                           .has_cost = true};
    int result = consume_lease(gate, ticket->segment_id, serial, &late);
    return has_ended && result == SLOTGATE_ERROR_CLOSED ? 0 : result;
}

static int settle_ticket(slotgate *gate, struct ticket *ticket, const struct lease_usage *usage)
{
    int result = 0;
    if (ticket->channel_serial)
        result = settle_record(gate, ticket, ticket->channel_serial, usage, NULL);
    if (result == 0 && usage)
        ticket->channel_serial = 0;
    int main_result = settle_record(gate, ticket, ticket->serial, usage, NULL);
    if (main_result == 0)
        ticket->standing = usage ? TICKET_SETTLED : TICKET_ESTIMATED;
    return main_result ? main_result : result;
}

static bool can_settle(const struct ticket *ticket)
{
    return ticket->standing == TICKET_OPEN || ticket->standing == TICKET_ESTIMATED;
}

__attribute__((noinline)) static int settle_in_full(slotgate *gate, slotgate_lease *lease,
                                                    const slotgate_usage *usage, int flags)
{
    struct ticket *ticket = ticket_of(lease);
    struct lease_usage priced;
    bool durable = flags & SLOTGATE_DURABLE;
    int result = 0;
    ticket->updated = true;
    if (!usage)
        return error_set(SLOTGATE_ERROR_INVALID, "a settle needs the usage");
    /* A durable settle that timed out may be sent again. */
    if (!can_settle(ticket) && !(durable && ticket->standing == TICKET_SETTLED))
        return ticket_closed_error();
    if (can_settle(ticket) && (result = price_usage(ticket, usage, &priced)) == 0)
        result = settle_ticket(gate, ticket, &priced);
    return result == 0 && durable ? consume_lease(gate, ticket->segment_id, ticket->serial, NULL)
                                  : result;
}

/* A lease that is open, and holds only seats and quotas, needs neither the clock nor the daemon. */
__attribute__((flatten)) int slotgate_settle(slotgate *gate, slotgate_lease *lease,
                                             const slotgate_usage *usage, int flags)
{
    struct ticket *ticket = ticket_of(lease);
    struct worker *worker = usage && !flags && ticket->standing == TICKET_OPEN && !ticket->is_paced
                                ? gate_peek(gate)
                                : NULL;
    struct lease_usage priced;
    if (!worker || price_usage(ticket, usage, &priced) != 0)
        return settle_in_full(gate, lease, usage, flags);
    bool ended = ticket_end_record(worker, ticket, ticket->serial, &priced);
    worker_leave(worker);
    if (unlikely(!ended))
        return settle_in_full(gate, lease, usage, flags);
    ticket->updated = true;
    int result = worker_is_sealed_out(worker)
                     ? settle_record(gate, ticket, ticket->serial, &priced, worker)
                     : 0;
    ticket->standing = result == 0 ? TICKET_SETTLED : ticket->standing;
    return result;
}

int slotgate_cancel(slotgate *gate, slotgate_lease *lease)
{
    struct ticket *ticket = ticket_of(lease);
    return can_settle(ticket) ? settle_ticket(gate, ticket, &(struct lease_usage){0})
                              : ticket_closed_error();
}

int slotgate_abandon(slotgate *gate, slotgate_lease *lease, bool failed)
{
    struct ticket *ticket = ticket_of(lease);
    if (ticket->standing != TICKET_OPEN)
        return ticket_closed_error();
    /* To cancel a lease that has expired would take the socket, and destructors call this. */
    bool cancels = failed && !ticket->updated && slotgate_renew(gate, lease) == 0;
    return settle_ticket(gate, ticket, cancels ? &(struct lease_usage){0} : NULL);
}
