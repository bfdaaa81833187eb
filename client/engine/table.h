/* A tier's keys, and each key's cells and name.
 *
 * The chains are the truth: a slot exists once one swap has pushed it on its bucket, so racing
 * creators end with one slot. The marks are the short cut: most slots lie within a window of the
 * place that their tag names, and are found with one cache miss. Callers hold a hazard on the tag.
 */
#pragma once

#include "client/engine/pool.h"

static inline uint8_t table_mark(uint64_t tag)
{
    return (uint8_t)tag ? (uint8_t)tag : 1;
}

static inline uint32_t table_bucket_index(const struct table *table, uint64_t tag)
{
    return (uint32_t)((uint64_t)(uint32_t)tag * table->bucket_count >> 32);
}

static inline _Atomic segment_ref *table_bucket(const struct worker *worker, enum tier tier,
                                                uint64_t tag)
{
    const struct table *table = &worker->policy->geometry.tables[tier];
    return (_Atomic segment_ref *)worker_place(worker, table->buckets) +
           table_bucket_index(table, tag);
}

/* The place that the tag names. Its marks, and the few slots from there among which four keys in
 * five lie, are fetched together. */
static inline struct pool_place table_home(const struct worker *worker, enum tier tier,
                                           uint64_t tag)
{
    const struct extent *extent = worker->policy->geometry.tables[tier].pools[POOL_KEYS].extents;
    struct pool_place home =
        pool_place_in(worker, extent, pool_scale(tag, extent->count), sizeof(struct key_slot));
    __builtin_prefetch(home.mark);
    if (tier != TIER_GLOBAL && tier != TIER_CHANNEL) {
        __builtin_prefetch(home.block, 1);
        __builtin_prefetch(home.block + 64, 1);
        __builtin_prefetch(home.block + 128, 1);
        __builtin_prefetch(home.block + 192, 1);
    }
    return home;
}

/* Where the tag's slot most likely is. It needs no hazard, and proves nothing. */
static inline struct key_slot *table_guess(struct pool_place home, uint64_t tag)
{
    uint32_t matches = pool_match(home.mark, table_mark(tag));
    struct key_slot *slot = (struct key_slot *)home.block;
    slot += __builtin_ctz(matches | 1U << MARK_WINDOW) % MARK_WINDOW;
    __builtin_prefetch(slot, 1);
    __builtin_prefetch(&slot->rate_length, 1);
    return slot;
}

/* Whether a slot not reached by its chain is the tag's own. The tag is read twice because the slot
 * may have been freed before the hazard was set, and be another key's by now. */
static inline bool table_confirm(struct key_slot *slot, uint64_t tag, uint64_t *binding)
{
    if (atomic_load_explicit(&slot->tag, memory_order_acquire) != tag)
        return false;
    *binding = atomic_load_explicit(&slot->binding, memory_order_acquire);
    return (*binding & (BINDING_LINKED | BINDING_DEAD)) == BINDING_LINKED &&
           atomic_load_explicit(&slot->tag, memory_order_relaxed) == tag;
}

/* The tag's slot and its binding, or NULL. It may be condemned: revive it before changing it. */
struct key_slot *table_find(const struct worker *worker, enum tier tier, uint64_t tag,
                            uint64_t *binding);
/* Fails if the keeper was first, and the slot is dead. */
bool table_revive(struct key_slot *slot, uint64_t *binding);
/* Finds and revives the tag's slot, or makes it. NULL if the tier has no room. */
struct key_slot *table_obtain(const struct worker *worker, enum tier tier, uint64_t tag,
                              bool is_humble, uint64_t *binding);

/* A key's older cells tend to lie just before its newest. */
static inline void table_prefetch_cells(const struct worker *worker, struct key_slot *slot,
                                        unsigned count)
{
    struct cell *newest =
        worker_place(worker, atomic_load_explicit(&slot->cells, memory_order_relaxed));
    for (unsigned back = 0; back < count; back++)
        __builtin_prefetch(newest - back, 1);
}

static inline struct cell *table_find_cell(const struct worker *worker, struct key_slot *slot,
                                           uint32_t shape)
{
    segment_ref next = slot ? atomic_load_explicit(&slot->cells, memory_order_acquire) : 0;
    for (unsigned steps = 0; steps < WALK_MAX; steps++) {
        struct cell *cell = worker_cell(worker, next);
        if (!cell || cell->shape == shape)
            return cell;
        next = cell->next;
    }
    return NULL;
}

/* The cell after `cell`, or with NULL the slot's first. `*steps` starts at 0, and bounds the walk.
 */
static inline struct cell *table_next_cell(const struct worker *worker, struct key_slot *slot,
                                           const struct cell *cell, unsigned *steps)
{
    segment_ref next = cell ? cell->next : atomic_load(&slot->cells);
    return ++*steps <= WALK_MAX ? worker_cell(worker, next) : NULL;
}

/* `length_ns` is for a rate or a window. NULL if the tier has no room. */
struct cell *table_obtain_cell(const struct worker *worker, enum tier tier, struct key_slot *slot,
                               uint32_t shape, uint64_t length_ns);
struct cell *table_obtain_memory(const struct worker *worker, enum tier tier,
                                 struct key_slot *slot);
/* Asks the daemon to save the cell. Call it after the change, which must be a full barrier. */
void table_note_change(const struct worker *worker, enum tier tier, const struct cell *cell);

/* `model` is NULL unless the slot is per model. Fails if the tier has no room. */
bool table_write_name(const struct worker *worker, enum tier tier, struct key_slot *slot,
                      const struct key_name *name, const struct key_name *model);
/* Fails for a slot with no name. */
bool table_read_key(const struct worker *worker, enum tier tier, struct key_slot *slot,
                    struct key *key);
/* For a name that no one else can reach. */
void table_free_name(const struct worker *worker, enum tier tier, segment_ref name);
