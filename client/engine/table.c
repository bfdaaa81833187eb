/* Finds and makes slots, cells and names. */
#include "client/engine/table.h"

#include <string.h>

enum {
    NAME_CELL_BYTES = sizeof((struct name_cell *)0)->bytes,
    NAME_CELLS_MAX = (2 * KEY_NAME_MAX + NAME_CELL_BYTES - 1) / NAME_CELL_BYTES,
};

/* A slot's home depends on how many extents there were when it was made, so try each count. */
static struct key_slot *find_by_marks(const struct worker *worker, enum tier tier, uint64_t tag,
                                      uint64_t *binding)
{
    const struct pool *pool = pool_of(worker, tier, POOL_KEYS);
    for (uint32_t extents = pool_extent_count(pool); extents; extents--) {
        uint64_t index = pool_scale(tag, pool_size(pool, extents));
        const struct extent *extent = pool_extent_of(pool, &index);
        struct pool_place home = pool_place_in(worker, extent, index, sizeof(struct key_slot));
        uint32_t matches = pool_match(home.mark, table_mark(tag)) |
                           pool_match(home.mark + MARK_WINDOW, table_mark(tag)) << MARK_WINDOW;
        for (; matches; matches &= matches - 1) {
            unsigned step = (unsigned)__builtin_ctz(matches);
            struct key_slot *slot = (struct key_slot *)home.block + step;
            if (index + step < extent->count && table_confirm(slot, tag, binding))
                return slot;
        }
    }
    return NULL;
}

static struct key_slot *find_in_chain(const struct worker *worker, segment_ref next, uint64_t tag,
                                      uint64_t *binding)
{
    for (unsigned steps = 0; steps < WALK_MAX; steps++) {
        struct key_slot *slot = worker_slot(worker, next);
        if (!slot)
            break;
        if (atomic_load_explicit(&slot->tag, memory_order_relaxed) == tag) {
            *binding = atomic_load(&slot->binding);
            if (!(*binding & BINDING_DEAD))
                return slot;
        }
        next = atomic_load_explicit(&slot->chain, memory_order_acquire);
    }
    return NULL;
}

struct key_slot *table_find(const struct worker *worker, enum tier tier, uint64_t tag,
                            uint64_t *binding)
{
    _Atomic segment_ref *bucket = table_bucket(worker, tier, tag);
    __builtin_prefetch(bucket);
    struct key_slot *slot = find_by_marks(worker, tier, tag, binding);
    return slot ? slot : find_in_chain(worker, atomic_load(bucket), tag, binding);
}

bool table_revive(struct key_slot *slot, uint64_t *binding)
{
    while (!(*binding & BINDING_DEAD)) {
        uint64_t alive = (*binding | BINDING_LINKED) & ~(uint64_t)BINDING_CONDEMNED;
        if (alive == *binding || atomic_compare_exchange_weak(&slot->binding, binding, alive)) {
            *binding = alive;
            return true;
        }
    }
    return false;
}

/* A slot that is tagged and never pushed, after a kill or a lost race, is idle like any other, and
 * the keeper takes it back. */
struct key_slot *table_obtain(const struct worker *worker, enum tier tier, uint64_t tag,
                              bool is_humble, uint64_t *binding)
{
    _Atomic segment_ref *bucket = table_bucket(worker, tier, tag);
    struct key_slot *fresh = NULL;
    for (unsigned tries = 0; tries < WALK_MAX; tries++) {
        segment_ref head = atomic_load(bucket);
        struct key_slot *slot = find_in_chain(worker, head, tag, binding);
        if (!slot) {
            if (!fresh &&
                !(fresh = pool_claim(worker, tier, POOL_KEYS, tag, table_mark(tag), is_humble)))
                return NULL;
            atomic_store_explicit(&fresh->chain, head, memory_order_relaxed);
            atomic_store_explicit(&fresh->tag, tag, memory_order_release);
            if (!atomic_compare_exchange_strong(bucket, &head, worker_ref(worker, fresh)))
                continue;
            slot = fresh;
            fresh = NULL;
            *binding = atomic_load(&slot->binding);
        }
        if (table_revive(slot, binding))
            return slot;
    }
    return NULL;
}

/* A key's cells follow on from one another where they can, so that they are fetched together. */
static void *claim_cell(const struct worker *worker, enum tier tier, struct key_slot *slot)
{
    segment_ref last = atomic_load_explicit(&slot->cells, memory_order_relaxed);
    struct cell *before = worker_cell(worker, last ? last : atomic_load(&slot->name));
    void *cell = before ? pool_claim_block(worker, tier, POOL_CELLS, before + 1) : NULL;
    uint64_t tag = atomic_load_explicit(&slot->tag, memory_order_relaxed);
    return cell ? cell : pool_claim(worker, tier, POOL_CELLS, tag, MARK_TAKEN, false);
}

struct cell *table_obtain_cell(const struct worker *worker, enum tier tier, struct key_slot *slot,
                               uint32_t shape, uint64_t length_ns)
{
    struct cell *fresh = NULL, *found = NULL;
    for (unsigned tries = 0; tries < WALK_MAX; tries++) {
        segment_ref head = atomic_load(&slot->cells);
        if ((found = table_find_cell(worker, slot, shape)))
            break;
        if (!fresh && !(fresh = claim_cell(worker, tier, slot)))
            break;
        fresh->next = head;
        fresh->owner = worker_ref(worker, slot);
        fresh->shape = shape;
        fresh->rate.length_ns = length_ns;
        if (atomic_compare_exchange_strong(&slot->cells, &head, worker_ref(worker, fresh)))
            return fresh;
    }
    pool_free(worker, tier, POOL_CELLS, fresh);
    return found;
}

struct cell *table_obtain_memory(const struct worker *worker, enum tier tier, struct key_slot *slot)
{
    atomic_fetch_or(&slot->binding, BINDING_REMEMBERS);
    return table_obtain_cell(worker, tier, slot, SHAPE_MEMORY, 0);
}

void table_note_change(const struct worker *worker, enum tier tier, const struct cell *cell)
{
    _Atomic uint8_t *mark = pool_mark_of(worker, tier, POOL_CELLS, cell);
    if (mark && atomic_load(mark) != MARK_CHANGED)
        atomic_store_explicit(mark, MARK_CHANGED, memory_order_release);
}

void table_free_name(const struct worker *worker, enum tier tier, segment_ref name)
{
    for (unsigned i = 0; i < NAME_CELLS_MAX; i++) {
        struct name_cell *cell = (struct name_cell *)worker_cell(worker, name);
        if (!cell)
            return;
        name = cell->more;
        pool_free(worker, tier, POOL_CELLS, cell);
    }
}

bool table_write_name(const struct worker *worker, enum tier tier, struct key_slot *slot,
                      const struct key_name *name, const struct key_name *model)
{
    char bytes[NAME_CELLS_MAX * NAME_CELL_BYTES];
    size_t size = name->size + (model ? model->size : 0);
    memcpy(bytes, name->bytes, name->size);
    if (model)
        memcpy(bytes + name->size, model->bytes, model->size);

    segment_ref first = 0, none = 0;
    for (size_t part = size ? (size - 1) / NAME_CELL_BYTES + 1 : 1; part--;) {
        struct name_cell *cell = claim_cell(worker, tier, slot);
        if (!cell) {
            table_free_name(worker, tier, first);
            return false;
        }
        cell->more = first;
        cell->name_size = name->size;
        cell->model_size = model ? model->size : NAME_NO_MODEL;
        memcpy(cell->bytes, bytes + part * NAME_CELL_BYTES, size - part * NAME_CELL_BYTES);
        size = part * NAME_CELL_BYTES;
        first = worker_ref(worker, cell);
    }
    if (!atomic_compare_exchange_strong(&slot->name, &none, first))
        table_free_name(worker, tier, first);
    return true;
}

bool table_read_key(const struct worker *worker, enum tier tier, struct key_slot *slot,
                    struct key *key)
{
    const struct name_cell *cell =
        slot ? (struct name_cell *)worker_cell(worker, atomic_load(&slot->name)) : NULL;
    if (!cell)
        return false;
    uint16_t name_size = *(volatile const uint16_t *)&cell->name_size;
    uint16_t model_size = *(volatile const uint16_t *)&cell->model_size;
    key->tag = atomic_load(&slot->tag);
    key->tier = tier;
    key->per_model = model_size != NAME_NO_MODEL;
    key->name.size = name_size;
    key->model.size = key->per_model ? model_size : 0;
    if (key->name.size > KEY_NAME_MAX || key->model.size > KEY_NAME_MAX ||
        (tier == TIER_TOKEN && key->name.size != KEY_DIGEST_SIZE))
        return false;

    char bytes[NAME_CELLS_MAX * NAME_CELL_BYTES];
    for (size_t at = 0; at < (size_t)key->name.size + key->model.size; at += NAME_CELL_BYTES) {
        if (!cell)
            return false;
        memcpy(bytes + at, cell->bytes, NAME_CELL_BYTES);
        cell = (struct name_cell *)worker_cell(worker, cell->more);
    }
    memcpy(key->name.bytes, bytes, key->name.size);
    memcpy(key->model.bytes, bytes + key->name.size, key->model.size);
    return true;
}
