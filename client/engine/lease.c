/* Claims, ends and frees lease records. */
#include "client/engine/lease.h"

#include <nettle/sha2.h>

#include "client/engine/bucket.h"
#include "client/engine/hold.h"
#include "client/engine/loan.h"
#include "client/engine/window.h"

static void prefetch_record(const struct lease_record *record)
{
#pragma GCC unroll 4
    for (size_t offset = 0; offset < offsetof(struct lease_record, holds[LEASE_HOLDS / 2]);
         offset += 64)
        __builtin_prefetch((const char *)record + offset, 1);
}

ALWAYS_INLINE bool claim_at(struct worker *worker, uint64_t index, struct lease *lease)
{
    lease_load(worker, index, lease);
    union lease_state claimed = {.phase = PHASE_CLAIMED, .owner = worker->identity};
    claimed.generation = lease->state.generation + 1U;
    if (lease->state.phase != PHASE_FREE || !lease_change(lease, claimed))
        return false;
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

/* A thread takes records in a row. Where one is in use, as when it has run into another thread's
 * row, it jumps, and from there tries them all. */
__attribute__((noinline)) static bool claim_any(struct worker *worker, struct lease *lease)
{
    uint64_t room = lease_room(worker), index = worker->lease_cursor;
    for (uint64_t tries = 0; tries <= room; tries++, index++) {
        if (tries == 1)
            index = worker_random(worker, room);
        if (index >= room)
            index = 0;
        if (claim_at(worker, index, lease))
            return true;
    }
    return false;
}

bool lease_claim_one(struct worker *worker, struct lease *lease)
{
    if (unlikely(!lease_exists(worker, worker->lease_cursor) ||
                 !claim_at(worker, worker->lease_cursor, lease)) &&
        !claim_any(worker, lease))
        return false;
    atomic_store_explicit(&worker->record->lease_hazard, worker_ref(worker, lease->record),
                          memory_order_relaxed);
    return true;
}

bool lease_claim(struct worker *worker, uint32_t hold_count, struct lease *lease)
{
    if (!lease_claim_one(worker, lease))
        return false;
    lease->state.hold_count = hold_count;
    struct lease_record *last = lease->record;
    /* The keeper frees an extension once its lease is gone. */
    for (uint32_t room = LEASE_HOLDS; room < hold_count; room += LEASE_HOLDS) {
        struct lease extension;
        if (!claim_any(worker, &extension)) {
            lease_leave_claimed(lease, PHASE_FREE, 0);
            return false;
        }
        extension.record->requests = lease->record->serial;
        lease_leave_claimed(&extension, PHASE_EXTENSION, 0);
        last->more = worker_ref(worker, extension.record);
        last = extension.record;
    }
    return true;
}

void lease_write_id(struct lease_record *record, slotgate_text id)
{
    struct sha256_ctx state;
    sha256_init(&state);
    sha256_update(&state, id.size, (const uint8_t *)id.data);
    sha256_digest(&state, sizeof record->id, record->id);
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

static void finish_holds(const struct worker *worker, const struct lease *lease, int tier,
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

/* The holds of most leases lie in one record, and are of seats and of quotas that do not spill. */
ALWAYS_INLINE bool finish_plain_holds(const struct worker *worker, struct hold *hold,
                                      uint32_t count, struct lease_usage usage)
{
    for (const struct hold *end = hold + count; hold < end; hold++) {
        struct cell *cell = worker_cell(worker, hold->status.cell);
        if (unlikely(!is_tallied(hold) || hold->flags & HOLD_SPILLS || !cell ||
                     !hold_is_done(hold, STEP_TAKE)))
            return false;
        hold_charge_and_release(worker, hold, cell, lease_charge_of(&usage, hold));
        hold_note_finished(worker, hold, cell);
    }
    return true;
}

__attribute__((noinline)) static void finish_and_correct(const struct worker *worker,
                                                         const struct lease *lease)
{
    finish_holds(worker, lease, EVERY_TIER, true);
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
    if (ended.hold_count > LEASE_HOLDS ||
        !finish_plain_holds(worker, lease->record->holds, ended.hold_count,
                            lease->record->usage[ended.usage_side]))
        finish_and_correct(worker, lease);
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
