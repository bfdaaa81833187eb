/* Reads ended leases out for the books, and frees them once they are booked. */
#include "daemon/segment/harvest.h"

#include "client/engine/call.h"
#include "client/engine/hold.h"
#include "client/ticket.h"
#include "daemon/segment/reap.h"
#include "daemon/segment/subject.h"

enum { BOOKING_KEYS_MAX = 2 * ROLE_COUNT + TABLE_COUNT };

/* Large, so one serves a whole scan. */
struct reading {
    struct booking booking;
    size_t key_count;
    segment_ref key_refs[BOOKING_KEYS_MAX];
    struct key keys[BOOKING_KEYS_MAX];
    struct quota_amount charges[LEASE_HOLDS_MAX];
};

static const struct key *read_key(const struct worker *worker, struct reading *reading,
                                  unsigned tier, segment_ref ref)
{
    for (size_t i = 0; i < reading->key_count; i++)
        if (reading->key_refs[i] == ref && reading->keys[i].tier == tier)
            return &reading->keys[i];
    struct key *key = &reading->keys[reading->key_count];
    if (reading->key_count == BOOKING_KEYS_MAX ||
        !table_read_key(worker, tier, worker_slot(worker, ref), key))
        return NULL;
    reading->key_refs[reading->key_count++] = ref;
    return key;
}

static void add_charge(const struct worker *worker, struct reading *reading,
                       const struct hold *hold, uint64_t amount)
{
    struct cell *cell = worker_cell(worker, hold->status.cell);
    if (!cell)
        return;
    uint32_t shape = *(volatile uint32_t *)&cell->shape;
    unsigned tier = *(const volatile uint8_t *)&hold->tier;
    const struct key *key = subject_is_quota_shape(shape) && tier < TIER_COUNT && !hold->dropped
                                ? read_key(worker, reading, tier, cell->owner)
                                : NULL;
    if (key)
        reading->charges[reading->booking.charge_count++] = (struct quota_amount){
            .key = key,
            .shape = shape,
            .ends_at = hold->label,
            .overage_per_mille =
                shape_purse(shape) == SPILL_OVERAGE ? (uint32_t)cell->quota.term : 0,
            .amount = amount,
        };
}

static void read_charges(const struct worker *worker, const struct lease *lease,
                         struct reading *reading)
{
    struct hold_cursor cursor = lease_holds(lease);
    for (struct hold *hold; (hold = lease_next_hold(worker, &cursor));) {
        struct hold *spill = hold->flags & HOLD_SPILLS ? lease_next_hold(worker, &cursor) : NULL;
        uint64_t usage = lease_usage_for(lease, hold), own = hold_own_part(hold, usage);
        if (hold->kind == KIND_QUOTA)
            add_charge(worker, reading, hold, own);
        if (hold->kind == KIND_QUOTA && spill)
            add_charge(worker, reading, spill, usage - own);
    }
}

/* Built from the state, which is all that finds a lease again. */
static uint64_t serial_of(const struct lease *lease, uint64_t index)
{
    uint64_t laps = lease->record->serial >> 2 * LEASE_INDEX_BITS;
    return (laps << LEASE_INDEX_BITS | lease->state.generation) << LEASE_INDEX_BITS | index;
}

static const struct booking *read_booking(const struct worker *worker, const struct lease *lease,
                                          uint64_t index, struct reading *reading)
{
    struct lease_record *record = lease->record;
    struct lease_usage usage = record->usage[lease->state.usage_side];
    struct booking *booking = &reading->booking;
    lease_finish(worker, lease);
    reading->key_count = 0;
    *booking = (struct booking){
        .serial = serial_of(lease, index),
        .began_unix_ns = MIN(record->began_unix_ns, (FOREVER - 1) * NS_PER_SECOND),
        .estimated = lease->state.estimated,
        .charges_only = record->flags & LEASE_CHARGES_ONLY,
        .has_id = record->flags & LEASE_HAS_ID,
        .priced = record->flags & LEASE_PRICED || usage.cost_nanodollars,
        .requests = MIN(record->requests, CALL_AMOUNT_MAX),
        .input_tokens = MIN(usage.input_tokens, CALL_AMOUNT_MAX),
        .output_tokens = MIN(usage.output_tokens, CALL_AMOUNT_MAX),
        .cost_nanodollars = MIN(usage.cost_nanodollars, CALL_AMOUNT_MAX),
        .charges = reading->charges,
    };
    memcpy(booking->id, record->id, sizeof booking->id);
    for (enum tier tier = TIER_TOKEN; tier < TABLE_COUNT; tier++)
        booking->keys[tier] = read_key(worker, reading, tier, *lease_key(record, tier));
    read_charges(worker, lease, reading);
    return booking;
}

/* Each scan goes on where the last stopped, so that no lease waits behind newer ones. */
size_t harvest_leases(struct segment *segment, size_t most,
                      void (*visit)(const struct booking *, void *), void *context)
{
    const struct worker *worker = segment_worker(segment);
    if (!reap_should_scan(worker, &segment->harvest_watch))
        return 0;
    struct reading reading;
    struct lease lease;
    size_t count = 0;
    uint64_t start = segment->harvest_cursor;
    for (int half = 0; half < 2; half++) {
        uint64_t index = half ? 0 : start;
        while (count < most && reap_next_lease(worker, &index, half ? start : UINT64_MAX, &lease)) {
            segment->harvest_watch.busy = true;
            if (lease.state.phase != PHASE_ENDED)
                continue;
            visit(read_booking(worker, &lease, index - 1, &reading), context);
            segment->harvest_cursor = index;
            count++;
        }
    }
    segment->harvest_watch.busy |= most == 0;
    return count;
}

static bool find_ended(const struct worker *worker, uint64_t serial, struct lease *lease)
{
    if (lease_index_of(serial) >= lease_room(worker))
        return false;
    *lease = lease_at(worker, lease_index_of(serial));
    return lease->state.phase == PHASE_ENDED && serial_of(lease, lease_index_of(serial)) == serial;
}

bool harvest_lease(struct segment *segment, uint64_t serial,
                   void (*visit)(const struct booking *, void *), void *context)
{
    const struct worker *worker = segment_worker(segment);
    struct reading reading;
    struct lease lease;
    if (!find_ended(worker, serial, &lease))
        return false;
    visit(read_booking(worker, &lease, lease_index_of(serial), &reading), context);
    return true;
}

/* A lease is past OPEN before the hazards are read, so a call that comes later leaves it alone. */
void harvest_release(struct segment *segment, const uint64_t *serials, size_t count)
{
    const struct worker *worker = segment_worker(segment);
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&segment->reap_lock);
    g_autoptr(GHashTable) guarded = reap_guarded_leases(worker);
    for (size_t i = 0; i < count; i++) {
        struct lease lease;
        if (!find_ended(worker, serials[i], &lease))
            continue;
        union lease_state booked = lease.state;
        booked.phase = PHASE_BOOKED;
        if (lease_change(&lease, booked))
            reap_free(worker, &lease, guarded);
    }
}

int harvest_consume(struct segment *segment, const slotgate_request *request,
                    const struct key *token, const slotgate_usage *usage, uint64_t *serial)
{
    slotgate_request named = *request;
    named.group.data = NULL;
    struct call call;
    call_start(&call, segment_worker(segment), &named, CALL_CONSUME);
    call.token = token;
    call.has_cost = usage->has_cost;
    call.cost_nanodollars = usage->has_cost ? usage->cost_nanodollars : 0;
    uint64_t claimed = call.worker->record->leases_claimed;
    int result = usage_to_counts(usage, &call.counts);
    if (result == 0 && (result = segment_decide(segment, &call)) == 0)
        *serial = call.lease.record->serial;
    segment->harvest_watch.claimed += call.worker->record->leases_claimed - claimed;
    worker_leave(call.worker);
    return result > 0 ? SLOTGATE_FULL : result;
}

void harvest_look_again(struct segment *segment)
{
    segment->harvest_watch.busy = true;
}
