/* Saves, restores, corrects and clears counters on the ledger's behalf. */
#include "daemon/segment/harvest.h"

#include "client/engine/loan.h"
#include "client/engine/quota.h"
#include "daemon/segment/inspect.h"
#include "daemon/segment/reap.h"
#include "daemon/segment/room.h"
#include "daemon/segment/subject.h"
#include "daemon/segment/sweep.h"
#include "proto/tally.h"

static void save_total(const struct count_visitor *saving, const struct key *key, struct cell *cell,
                       uint32_t shape, uint128 tally)
{
    uint32_t label = tally_label(tally);
    struct quota_amount total = {
        .key = key,
        .shape = shape,
        .ends_at = label,
        .overage_per_mille = shape_purse(shape) == SPILL_OVERAGE ? (uint32_t)cell->quota.term : 0,
        .amount = tally_value(tally),
    };
    if (label)
        saving->count(&total, saving->context);
}

static bool has_grant(struct worker *worker, const struct key *key, uint32_t shape, uint32_t label)
{
    struct subject subject;
    subject_open(worker, key, false, &subject);
    const struct policy_entry *entry = subject.whole.entry;
    struct policy_list list = entry ? entry->grants : (struct policy_list){0};
    const struct policy_grant *grants = policy_at(worker->policy, list.first);
    bool found = false;
    for (uint32_t i = 0; i < list.count; i++)
        found |= grants[i].shape == shape && grants[i].ends_at == label;
    worker_leave(worker);
    return found;
}

/* An empty counter is idle, but this one alone carries the label that a top-up names. It stays
 * marked, and so safe from the keeper, until it has usage or its period ends. */
static bool awaits_usage(struct worker *worker, enum tier tier, struct cell *cell)
{
    struct key key;
    uint32_t shape = *(volatile uint32_t *)&cell->shape;
    uint128 tally = word_load(&cell->word);
    uint32_t label = tally_label(tally);
    return subject_is_quota_shape(shape) && tally_value(tally) == 0 && label != FOREVER &&
           worker_unix_seconds(worker) < quota_end_of(cell, label) &&
           table_read_key(worker, tier, worker_slot(worker, cell->owner), &key) &&
           has_grant(worker, &key, shape, label);
}

/* The period that was moved may have closed since. */
static void save_ends(struct worker *worker, const struct key *key, struct cell *cell,
                      uint32_t shape, const struct count_visitor *saving)
{
    uint32_t label = tally_label(word_load(&cell->word));
    uint64_t moved = atomic_load(&cell->quota.moved);
    struct period_end closed = {key, shape, (uint32_t)(moved >> 32), (uint32_t)moved, false};
    struct period_end running = {key, shape, label, quota_end_of(cell, label),
                                 awaits_usage(worker, key->tier, cell)};
    if (moved && closed.label != label)
        saving->period(&closed, saving->context);
    if (label && label != FOREVER)
        saving->period(&running, saving->context);
}

/* The keeper leaves a key alone while a cell of it is marked, so this needs no hazard. */
static void save_cell(struct worker *worker, enum tier tier, struct cell *cell,
                      const struct count_visitor *saving)
{
    struct key key;
    uint32_t shape = *(volatile uint32_t *)&cell->shape;
    if (!table_read_key(worker, tier, worker_slot(worker, cell->owner), &key))
        return;
    if (shape == SHAPE_MEMORY) {
        struct key_memory memory = {&key, cell->memory.plan_id, cell->memory.first_use_at};
        if (saving->memory)
            saving->memory(&memory, saving->context);
    } else if (subject_is_quota_shape(shape) && shape_unit(shape) == UNIT_REQUESTS) {
        save_total(saving, &key, cell, shape, word_load(&cell->quota.held));
        save_total(saving, &key, cell, shape, word_load(&cell->word));
    }
    if (saving->period && subject_is_quota_shape(shape) && shape_purse(shape) == SPILL_REJECT)
        save_ends(worker, &key, cell, shape, saving);
}

/* With `saving` NULL, the cells that were being saved are now saved. */
static void pass_over_marks(struct worker *worker, enum tier tier, const struct extent *extent,
                            const struct count_visitor *saving)
{
    for (uint64_t at = 0; at < extent->count; at += MARK_WINDOW) {
        struct pool_place first = pool_place_in(worker, extent, at, sizeof(struct cell));
        uint32_t marked = pool_match(first.mark, MARK_SAVING) |
                          (saving ? pool_match(first.mark, MARK_CHANGED) : 0);
        for (; marked && at + (unsigned)__builtin_ctz(marked) < extent->count;
             marked &= marked - 1) {
            unsigned step = (unsigned)__builtin_ctz(marked);
            struct cell *cell = (struct cell *)first.block + step;
            if (!saving && awaits_usage(worker, tier, cell))
                continue;
            uint8_t mark = saving ? MARK_CHANGED : MARK_SAVING;
            /* The mark changes before the cell is read, so a later change marks it again. */
            atomic_compare_exchange_strong(&first.mark[step], &mark,
                                           saving ? MARK_SAVING : MARK_TAKEN);
            if (saving)
                save_cell(worker, tier, cell, saving);
        }
    }
}

static void pass_over_cells(struct segment *segment, const struct count_visitor *saving)
{
    struct worker *worker = segment_worker(segment);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        const struct pool *pool = pool_of(worker, tier, POOL_CELLS);
        for (uint32_t i = 0; i < pool_extent_count(pool); i++)
            pass_over_marks(worker, tier, &pool->extents[i], saving);
    }
}

void harvest_counts(struct segment *segment, const struct count_visitor *visitor)
{
    pass_over_cells(segment, visitor);
}

void harvest_counts_saved(struct segment *segment)
{
    pass_over_cells(segment, NULL);
}

static struct cell *obtain_counter(struct worker *worker, const struct quota_amount *counter)
{
    struct subject subject;
    subject_open(worker, counter->key, true, &subject);
    return party_make_name(worker, subject.party)
               ? table_obtain_cell(worker, counter->key->tier, subject.party->slot, counter->shape,
                                   0)
               : NULL;
}

void harvest_correct(struct segment *segment, const struct quota_amount *counter, int64_t change)
{
    struct worker *worker = segment_worker(segment);
    struct cell *cell = obtain_counter(worker, counter);
    if (cell)
        quota_adjust(cell, counter->ends_at, change);
    if (cell)
        loan_note(worker, counter->key->tier,
                  loan_find(worker, worker_slot(worker, cell->owner), counter->shape));
    worker_leave(worker);
}

void harvest_open_period(struct segment *segment, const struct quota_amount *counter)
{
    struct worker *worker = segment_worker(segment);
    struct cell *cell = counter->key->tag ? obtain_counter(worker, counter) : NULL;
    if (cell) {
        /* A request quota keeps its last closed period until the ledger has it. */
        uint128 last = word_load(&cell->word);
        if (shape_unit(counter->shape) == UNIT_REQUESTS && tally_value(last) &&
            tally_label(last) < counter->ends_at)
            word_store(&cell->quota.held, last);
        quota_adjust(cell, counter->ends_at, 0);
        table_note_change(worker, counter->key->tier, cell);
    }
    worker_leave(worker);
}

bool harvest_restore_counter(struct segment *segment, const struct quota_amount *total,
                             uint32_t moved_to, GError **error)
{
    struct worker *worker = segment_worker(segment);
    enum tier tier = total->key->tier;
    struct cell *cell;
    while (!(cell = obtain_counter(worker, total))) {
        bool lacks_keys = room_fill(worker, tier, POOL_KEYS) > room_fill(worker, tier, POOL_CELLS);
        unsigned kind = lacks_keys ? POOL_KEYS : POOL_CELLS;
        if (!room_grow(segment, tier, kind, room_size(worker, tier, kind), error))
            break;
    }
    if (cell)
        quota_adjust(cell, total->ends_at, (int64_t)MIN(total->amount, AMOUNT_MAX));
    if (cell && moved_to && tally_label(word_load(&cell->word)) == total->ends_at)
        cell->quota.moved = (uint64_t)total->ends_at << 32 | moved_to;
    if (cell && awaits_usage(worker, tier, cell))
        table_note_change(worker, tier, cell);
    worker_leave(worker);
    return cell;
}

void harvest_restore_memory(struct segment *segment, const struct key_memory *memory)
{
    struct worker *worker = segment_worker(segment);
    enum tier tier = memory->key->tier;
    struct subject subject;
    subject_open(worker, memory->key, true, &subject);
    struct cell *cell = party_make_memory(worker, subject.party);
    if (!cell && subject.party->slot &&
        room_grow(segment, tier, POOL_CELLS, room_size(worker, tier, POOL_CELLS), NULL))
        cell = party_make_memory(worker, subject.party);
    if (cell) {
        cell->memory.plan_id = memory->plan_id;
        cell->memory.first_use_at = memory->first_use_at;
    }
    worker_leave(worker);
}

void harvest_charge_rates(struct segment *segment, const struct key *key,
                          const struct key_name *model, uint64_t tokens, uint64_t nanodollars)
{
    struct worker *worker = segment_worker(segment);
    struct key narrowed = *key;
    key_narrow_to_model(&narrowed, &worker->policy->secret, model ? model->bytes : "",
                        model ? model->size : 0);
    struct subject subject;
    subject_open(worker, &narrowed, true, &subject);
    const struct policy_profile *profile = subject.whole.profile;
    for (const struct policy_limit *limit = profile->limits;
         limit < profile->limits + profile->count; limit++) {
        if (limit->kind > KIND_WINDOW || limit->unit == UNIT_REQUESTS ||
            !limit_applies_to(worker->policy, limit, model ? model->bytes : NULL,
                              narrowed.model.size))
            continue;
        struct claim claim = {.limit = limit};
        claim.party = limit->flags & LIMIT_EACH_MODEL ? &subject.narrow : &subject.whole;
        claim_read(worker, &claim, false);
        claim.amount = limit->unit == UNIT_MONEY ? nanodollars : tokens;
        claim.forced = true;
        if (claim.amount && claim_prepare(worker, &claim) && claim_take(worker, &claim))
            claim_confirm(worker, &claim);
    }
    worker_leave(worker);
}

struct forgetting {
    const struct key *key;
    GArray *tags;
};

static void note_per_model(const struct key *found, void *context)
{
    struct forgetting *forgetting = context;
    const struct key_name *name = &forgetting->key->name;
    if (found->per_model && found->name.size == name->size &&
        memcmp(found->name.bytes, name->bytes, name->size) == 0)
        g_array_append_val(forgetting->tags, found->tag);
}

struct lease_search {
    struct key_slot *slot;
    bool found;
};

static void note_leased(struct key_slot *slot, void *context)
{
    struct lease_search *search = context;
    search->found |= slot == search->slot;
}

static void clear_tally(shared_word *tally)
{
    for (uint128 seen = word_load(tally);
         !word_swap(tally, &seen, tally_make(0, 0, tally_stamp(seen)));)
        continue;
}

static void clear_cell(struct cell *cell)
{
    if (shape_kind(cell->shape) == KIND_WINDOW) {
        window_clear(cell);
    } else if (shape_kind(cell->shape) == KIND_RATE) {
        word_store(&cell->word, 0);
    } else if (shape_kind(cell->shape) == KIND_QUOTA) {
        clear_tally(&cell->quota.held);
        clear_tally(&cell->word);
        cell->quota.moved = 0;
    } else if (cell->shape == SHAPE_MEMORY) {
        cell->memory.plan_id = cell->memory.first_use_at = 0;
        cell->memory.cooldown_until_ns = 0;
    }
}

static void clear_slot(const struct worker *worker, enum tier tier, struct key_slot *slot)
{
    word_store(&slot->rate, 0);
    unsigned steps = 0;
    for (struct cell *cell = NULL; (cell = table_next_cell(worker, slot, cell, &steps));) {
        if (shape_kind(cell->shape) == (enum kind)SHAPE_LOAN) {
            cell->loan.used_elsewhere = 0;
            loan_note(worker, tier, cell);
            continue;
        }
        clear_cell(cell);
        _Atomic uint8_t *mark = pool_mark_of(worker, tier, POOL_CELLS, cell);
        if (mark)
            *mark = MARK_TAKEN;
    }
}

static struct key_slot *guard_slot(struct worker *worker, enum tier tier, uint64_t tag)
{
    uint64_t binding;
    worker_guard(worker, 0, tag);
    struct key_slot *slot = table_find(worker, tier, tag, &binding);
    return slot && table_revive(slot, &binding) ? slot : NULL;
}

bool harvest_forget(struct segment *segment, const struct key *key)
{
    g_autoptr(GArray) tags = g_array_new(false, false, sizeof key->tag);
    g_array_append_val(tags, key->tag);
    struct forgetting forgetting = {.key = key, .tags = tags};
    uint64_t cursor = 0;
    inspect_keys(segment, key->tier, &cursor, SIZE_MAX, note_per_model, &forgetting);

    struct worker *worker = segment_worker(segment);
    struct lease_search search = {0};
    for (guint i = 0; i < tags->len; i++)
        if ((search.slot = guard_slot(worker, key->tier, g_array_index(tags, uint64_t, i))))
            sweep_each_leased(worker, note_leased, &search);
    for (guint i = 0; i < tags->len && !search.found; i++) {
        struct key_slot *slot = guard_slot(worker, key->tier, g_array_index(tags, uint64_t, i));
        if (slot)
            clear_slot(worker, key->tier, slot);
    }
    worker_leave(worker);
    return !search.found;
}

void harvest_forget_tier(struct segment *segment, enum tier tier)
{
    struct worker *worker = segment_worker(segment);
    struct lease lease;
    for (uint64_t index = 0; reap_next_lease(worker, &index, UINT64_MAX, &lease);)
        if (lease_find(worker, lease.record->serial, &lease) &&
            (lease.state.phase == PHASE_OPEN || lease.state.phase == PHASE_ENDED))
            lease_drop_tier(worker, &lease, tier);

    const struct pool *pool = pool_of(worker, tier, POOL_KEYS);
    for (uint32_t i = 0; i < pool_extent_count(pool); i++) {
        struct key_slot *slots = worker_place(worker, pool->extents[i].blocks);
        for (uint32_t at = 0; at < pool->extents[i].count; at++) {
            uint64_t tag = slots[at].tag;
            struct key_slot *slot = tag ? guard_slot(worker, tier, tag) : NULL;
            if (slot)
                clear_slot(worker, tier, slot);
        }
    }
    worker_leave(worker);
}
