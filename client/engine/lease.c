/* Claims, ends and frees lease records. */
#include "client/engine/lease.h"

#include "client/engine/bucket.h"
#include "client/engine/hold.h"
#include "client/engine/loan.h"
#include "client/engine/window.h"

uint64_t lease_room(const struct worker *worker)
{
    const struct pool *pool = &worker->policy->geometry.leases;
    return pool_size(pool, pool_extent_count(pool));
}

struct lease lease_at(const struct worker *worker, uint64_t index)
{
    const struct extent *extent = pool_extent_of(&worker->policy->geometry.leases, &index);
    struct lease lease = {
        .state_word = (_Atomic uint64_t *)worker_place(worker, extent->marks) + index,
        .record = (struct lease_record *)worker_place(worker, extent->blocks) + index,
    };
    lease.state.bits = atomic_load(lease.state_word);
    return lease;
}

bool lease_find(struct worker *worker, uint64_t serial, struct lease *lease)
{
    if (lease_index_of(serial) >= lease_room(worker))
        return false;
    *lease = lease_at(worker, lease_index_of(serial));
    atomic_exchange(&worker->record->lease_hazard, worker_ref(worker, lease->record));
    lease->state.bits = atomic_load(lease->state_word);
    return lease->state.generation == lease_generation_of(serial) &&
           lease->state.phase != PHASE_FREE && lease->record->serial == serial;
}

bool lease_change(struct lease *lease, union lease_state next)
{
    if (!atomic_compare_exchange_strong(lease->state_word, &lease->state.bits, next.bits))
        return false;
    lease->state = next;
    return true;
}

static void prefetch_record(const struct lease_record *record)
{
    for (size_t offset = 0; offset < sizeof *record; offset += 64)
        __builtin_prefetch((const char *)record + offset, 1);
}

/* A thread takes records in a row. Where one is in use, as when it has run into another thread's
 * row, it jumps, and from there tries them all. */
static bool claim_record(struct worker *worker, struct lease *lease)
{
    uint64_t room = lease_room(worker), index = worker->lease_cursor;
    for (uint64_t tries = 0; tries <= room; tries++, index++) {
        if (tries == 1)
            index = worker_random(worker, room);
        if (index >= room)
            index = 0;
        *lease = lease_at(worker, index);
        union lease_state claimed = {.phase = PHASE_CLAIMED, .owner = worker->identity};
        claimed.generation = lease->state.generation + 1U;
        if (lease->state.phase != PHASE_FREE || !lease_change(lease, claimed))
            continue;
        worker_count(&worker->record->leases_claimed);
        worker->lease_cursor = (uint32_t)index + 1;
        prefetch_record(lease->record + 2);
        /* The state has only the low bits of the count of uses, and a kill here skips one. */
        uint64_t uses = lease->record->serial >> LEASE_INDEX_BITS;
        uses += lease_index_of(claimed.generation - uses);
        lease->record->serial = lease->serial = uses << LEASE_INDEX_BITS | index;
        lease->record->more = 0;
        return true;
    }
    return false;
}

/* While a record is only claimed, the keeper touches it only if we are dead, so a store will do. */
static void leave_claimed(struct lease *lease, enum lease_phase phase)
{
    lease->state.phase = phase;
    atomic_store_explicit(lease->state_word, lease->state.bits, memory_order_release);
}

bool lease_claim(struct worker *worker, uint32_t hold_count, struct lease *lease)
{
    if (!claim_record(worker, lease))
        return false;
    atomic_store_explicit(&worker->record->lease_hazard, worker_ref(worker, lease->record),
                          memory_order_relaxed);
    lease->state.hold_count = hold_count;
    struct lease_record *last = lease->record;
    /* The keeper frees an extension once its lease is gone. */
    for (uint32_t room = LEASE_HOLDS; room < hold_count; room += LEASE_HOLDS) {
        struct lease extension;
        if (!claim_record(worker, &extension)) {
            leave_claimed(lease, PHASE_FREE);
            return false;
        }
        extension.record->requests = lease->record->serial;
        leave_claimed(&extension, PHASE_EXTENSION);
        last->more = worker_ref(worker, extension.record);
        last = extension.record;
    }
    return true;
}

void lease_begin_opening(struct lease *lease)
{
    leave_claimed(lease, PHASE_OPENING);
}

uint64_t lease_usage_for(const struct lease *lease, const struct hold *hold)
{
    const struct lease_usage *usage = &lease->record->usage[lease->state.usage_side];
    if (lease->state.phase == PHASE_ABORTED || hold->unit == UNIT_REQUESTS ||
        atomic_load_explicit(&hold->dropped, memory_order_acquire))
        return 0;
    return amount_least(hold->unit == UNIT_MONEY ? usage->cost_nanodollars
                                                 : usage->input_tokens + usage->output_tokens,
                        AMOUNT_MAX);
}

static bool is_tallied(const struct hold *hold)
{
    return hold->kind >= KIND_CONCURRENT;
}

/* Corrects a rate or a window from the estimate to the usage, at most once: a kill may leave the
 * estimate standing. */
static void correct_pace(const struct worker *worker, const struct lease *lease, struct hold *hold,
                         uint64_t usage)
{
    struct cell *cell = worker_cell(worker, hold->status.cell);
    if (!cell || usage == hold->amount || hold->tier >= TIER_COUNT ||
        atomic_exchange(&hold->status.done[STEP_CHARGE], 1))
        return;
    if (hold->kind == KIND_RATE && usage > hold->amount) {
        bucket_force_charge(worker, cell, usage - hold->amount);
    } else if (hold->kind == KIND_RATE) {
        uint64_t age_ns =
            amount_left(worker->now, (uint64_t)lease->record->began_at * LEASE_TICK_NS);
        bucket_refund(worker, cell, hold, age_ns, hold->amount - usage);
    } else if (usage > hold->amount) {
        window_force_charge(worker, hold->tier, cell, usage - hold->amount);
    } else {
        struct window_receipt receipt = {atomic_load(&hold->mark), hold->label};
        window_refund(worker, cell, receipt, hold->amount - usage);
    }
    if (unlikely(hold->flags & HOLD_SHARED))
        loan_note(worker, hold->tier,
                  loan_find(worker, worker_slot(worker, cell->owner), cell->shape));
}

enum { EVERY_TIER = -1 };

ALWAYS_INLINE void finish_holds(const struct worker *worker, const struct lease *lease, int tier,
                                bool correct_paces)
{
    struct hold_cursor cursor = lease_holds(lease);
    for (struct hold *hold; (hold = lease_next_hold(worker, &cursor));) {
        struct hold *spill = hold->flags & HOLD_SPILLS ? lease_next_hold(worker, &cursor) : NULL;
        if (tier != EVERY_TIER && hold->tier != tier)
            continue;
        if (tier != EVERY_TIER)
            atomic_store(&hold->dropped, true);
        if (is_tallied(hold))
            hold_finish(worker, hold, spill, lease_usage_for(lease, hold));
        else if (correct_paces)
            correct_pace(worker, lease, hold, lease_usage_for(lease, hold));
    }
}

void lease_finish(const struct worker *worker, const struct lease *lease)
{
    finish_holds(worker, lease, EVERY_TIER, false);
}

void lease_drop_tier(const struct worker *worker, const struct lease *lease, enum tier tier)
{
    finish_holds(worker, lease, (int)tier, true);
}

bool lease_abort(const struct worker *worker, struct lease *lease, uint32_t hold_count)
{
    union lease_state aborted = lease->state;
    aborted.phase = PHASE_ABORTED;
    aborted.hold_count = hold_count;
    if (!lease_change(lease, aborted))
        return false;
    lease_finish(worker, lease);
    return true;
}

/* Usage is written to the side not in use and a swap turns it over, so a kill tears nothing. An
 * update first says that it is writing there, since it may be stopped and write late. */
bool lease_update(struct lease *lease, const struct lease_usage *usage)
{
    union lease_state next = lease->state;
    if (usage) {
        next.noting = 1;
        if (!lease_change(lease, next))
            return false;
        next.noting = 0;
        next.usage_side = !next.usage_side;
        lease->record->usage[next.usage_side] = *usage;
    }
    return lease_change(lease, next);
}

bool lease_end(const struct worker *worker, struct lease *lease, const struct lease_usage *usage)
{
    union lease_state ended = lease->state;
    if (usage) {
        ended.usage_side ^= !ended.noting;
        lease->record->usage[ended.usage_side] = *usage;
    }
    ended.phase = PHASE_ENDED;
    ended.estimated = !usage;
    if (!lease_change(lease, ended))
        return false;
    finish_holds(worker, lease, EVERY_TIER, true);
    return true;
}

void lease_free(const struct worker *worker, struct lease *lease)
{
    struct hold_cursor cursor = lease_holds(lease);
    for (struct hold *hold; (hold = lease_next_hold(worker, &cursor));)
        if (is_tallied(hold))
            hold_retire(worker, hold);
    lease_change(lease, (union lease_state){.generation = lease->state.generation});
}
