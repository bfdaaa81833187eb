/* Copies keys, counters and leases. Blocks get new places, so every ref is translated. */
#include "daemon/segment/copy.h"

#include "client/engine/hold.h"
#include "client/engine/lease.h"
#include "daemon/segment/reap.h"
#include "daemon/segment/room.h"
#include "daemon/segment/subject.h"

enum {
    BLOCK_REFS_LEAST = sizeof(struct key_slot) / SEGMENT_REF_BYTES,
    SLOTS_A_BEAT = 4096,
    SLOTS_AHEAD = 32
};

struct copy {
    struct segment *target;
    struct worker *from, *to;
    segment_ref *places; /* the new ref of each old block */
    size_t place_count;
    bool has_changed;
    GError **error;
};

struct copy *copy_new(struct segment *from, struct segment *to)
{
    struct copy *copy = g_new(struct copy, 1);
    size_t count = from->policy->geometry.backed_bytes / SEGMENT_REF_BYTES / BLOCK_REFS_LEAST + 1;
    *copy = (struct copy){
        to,  segment_worker(from), segment_worker(to), g_new0(segment_ref, count), count, false,
        NULL};
    return copy;
}

void copy_free(struct copy *copy)
{
    g_free(copy->places);
    g_free(copy);
}

static segment_ref *place_of(const struct copy *copy, const void *block)
{
    return &copy->places[worker_ref(copy->from, block) / BLOCK_REFS_LEAST];
}

static segment_ref translate(const struct copy *copy, segment_ref ref)
{
    return ref && ref / BLOCK_REFS_LEAST < copy->place_count ? copy->places[ref / BLOCK_REFS_LEAST]
                                                             : 0;
}

static void put(struct copy *copy, volatile void *place, const volatile void *bytes, size_t size)
{
    if (memcmp((const void *)place, (const void *)bytes, size) == 0)
        return;
    memcpy((void *)place, (const void *)bytes, size);
    copy->has_changed = true;
}

static bool grow(struct copy *copy, enum tier tier, unsigned kind)
{
    return room_grow(copy->target, tier, kind, room_size(copy->to, tier, kind), copy->error);
}

/* The step that the stamp names is marked done first, so the copy needs no stamp. */
static uint128 unstamped(const struct copy *copy, const struct cell *cell, shared_word *word)
{
    uint128 tally = hold_load_tally(copy->from, cell, word);
    return tally_make(tally_value(tally), tally_label(tally), 0);
}

static bool copy_rings(struct copy *copy, enum tier tier, struct cell *old, struct cell *cell,
                       struct cell *made)
{
    for (unsigned level = 0; level < RING_LEVELS; level++) {
        unsigned kind = POOL_RINGS + level;
        const void *ring =
            worker_block(copy->from, old->window.rings[level], pool_block_bytes(kind));
        void *room = worker_block(copy->to, cell->window.rings[level], 1);
        uint64_t hash = worker_ref(copy->to, cell) * UINT64_C(0x9e3779b97f4a7c15);
        while (ring && !room && !(room = pool_claim(copy->to, tier, kind, hash, MARK_TAKEN, false)))
            if (!grow(copy, tier, kind))
                return false;
        if (ring)
            put(copy, room, ring, pool_block_bytes(kind));
        made->window.rings[level] = room ? worker_ref(copy->to, room) : 0;
    }
    return true;
}

static bool copy_cell(struct copy *copy, enum tier tier, struct cell *old, struct key_slot *slot)
{
    struct cell *cell = worker_cell(copy->to, *place_of(copy, old)), made;
    memcpy(&made, old, sizeof made);
    if (!cell && !pool_mark_of(copy->from, tier, POOL_CELLS, old))
        return true;
    if (cell && (cell->shape != made.shape || cell->owner != worker_ref(copy->to, slot)))
        return true; /* a corrupt list, which leads into another */
    while (!cell && !(cell = table_obtain_cell(copy->to, tier, slot, made.shape, 0)))
        if (!grow(copy, tier, POOL_CELLS))
            return false;
    *place_of(copy, old) = worker_ref(copy->to, cell);
    made.next = cell->next;
    made.owner = cell->owner;
    enum kind kind = shape_kind(made.shape);
    if (kind == KIND_QUOTA || kind == KIND_CONCURRENT) {
        made.word.bits = unstamped(copy, old, &old->word);
        made.quota.held.bits = unstamped(copy, old, &old->quota.held);
        made.quota.term = made.quota.term & TERM_FINISHED ? 0 : made.quota.term;
    } else if (kind == KIND_WINDOW && !copy_rings(copy, tier, old, cell, &made)) {
        return false;
    }
    put(copy, cell, &made, sizeof made);
    return true;
}

static bool copy_name(struct copy *copy, enum tier tier, struct key_slot *old,
                      struct key_slot *slot)
{
    struct key key;
    if (slot->name || !old->name || !table_read_key(copy->from, tier, old, &key))
        return true;
    copy->has_changed = true;
    while (!table_write_name(copy->to, tier, slot, &key.name, key.per_model ? &key.model : NULL))
        if (!grow(copy, tier, POOL_CELLS))
            return false;
    return true;
}

static bool copy_slot(struct copy *copy, enum tier tier, struct key_slot *old)
{
    uint64_t tag = old->tag, binding = old->binding, own_binding;
    if (!tag || (binding & (BINDING_LINKED | BINDING_DEAD)) != BINDING_LINKED)
        return true;
    struct key_slot *slot = worker_slot(copy->to, *place_of(copy, old));
    while (!slot && !(slot = table_obtain(copy->to, tier, tag, false, &own_binding)))
        if (!grow(copy, tier, POOL_KEYS))
            return false;
    *place_of(copy, old) = worker_ref(copy->to, slot);
    put(copy, &slot->rate, &old->rate, sizeof slot->rate);
    put(copy, &slot->rate_length, &old->rate_length, sizeof slot->rate_length);
    /* As after a reload, it is of an earlier revision. */
    slot->binding = (binding & ~(uint64_t)BINDING_CONDEMNED) | (slot->binding & BINDING_REMEMBERS);
    bool copied = copy_name(copy, tier, old, slot);
    unsigned steps = 0;
    for (struct cell *cell = NULL;
         copied && (cell = table_next_cell(copy->from, old, cell, &steps));)
        copied = copy_cell(copy, tier, cell, slot);
    return copied;
}

static void copy_marks(struct copy *copy, enum tier tier, const struct extent *extent)
{
    for (uint32_t index = 0; index < extent->count; index++) {
        struct pool_place old = pool_place_in(copy->from, extent, index, sizeof(struct cell));
        uint8_t mark = atomic_load_explicit(old.mark, memory_order_relaxed);
        struct cell *cell =
            mark > MARK_TAKEN ? worker_cell(copy->to, *place_of(copy, old.block)) : NULL;
        _Atomic uint8_t *own = cell ? pool_mark_of(copy->to, tier, POOL_CELLS, cell) : NULL;
        if (own)
            *own = mark == MARK_WANTED ? MARK_WANTED : MARK_CHANGED;
    }
}

/* Fetches the blocks of a slot that is yet to come: its own copy and its newest cell, or with
 * `is_near` that cell's copy. */
static void fetch_ahead(const struct copy *copy, const struct key_slot *old, bool is_near)
{
    segment_ref cell = atomic_load_explicit(&old->cells, memory_order_relaxed);
    __builtin_prefetch(
        worker_place(copy->to, translate(copy, is_near ? cell : worker_ref(copy->from, old))));
    __builtin_prefetch(worker_place(copy->from, cell));
    __builtin_prefetch(&copy->places[MIN(cell / BLOCK_REFS_LEAST, copy->place_count - 1)]);
}

/* Workers wait for as long as the heartbeat goes on. */
static bool copy_table(struct copy *copy, enum tier tier)
{
    const struct pool *pool = pool_of(copy->from, tier, POOL_KEYS);
    for (uint32_t i = 0; i < pool_extent_count(pool); i++) {
        const _Atomic uint8_t *marks = worker_place(copy->from, pool->extents[i].marks);
        struct key_slot *slots = worker_place(copy->from, pool->extents[i].blocks);
        for (uint32_t index = 0, count = pool->extents[i].count; index < count; index++) {
            if (index % SLOTS_A_BEAT == 0)
                copy->from->header->heartbeat_ns = worker_read_clock(copy->from);
            if (index + 2 * SLOTS_AHEAD < count && marks[index + 2 * SLOTS_AHEAD])
                fetch_ahead(copy, &slots[index + 2 * SLOTS_AHEAD], false);
            if (index + SLOTS_AHEAD < count && marks[index + SLOTS_AHEAD])
                fetch_ahead(copy, &slots[index + SLOTS_AHEAD], true);
            if (marks[index] != MARK_FREE && !copy_slot(copy, tier, &slots[index]))
                return false;
        }
    }
    return true;
}

static segment_ref translate_record(const struct copy *copy, segment_ref ref)
{
    const struct lease_record *old = worker_block(copy->from, ref, sizeof *old);
    uint64_t index = old ? lease_index_of(old->serial) : UINT64_MAX;
    return index < lease_room(copy->from) ? worker_ref(copy->to, lease_at(copy->to, index).record)
                                          : 0;
}

/* A free record keeps its count of uses, so that no serial comes twice. Its state shows each use.
 */
static void copy_lease(struct copy *copy, uint64_t index)
{
    struct lease old = lease_at(copy->from, index), lease = lease_at(copy->to, index);
    if (old.state.phase == PHASE_FREE && old.state.bits == lease.state.bits)
        return;
    struct lease_record made;
    memcpy(&made, old.record, sizeof made);
    made.more = translate_record(copy, made.more);
    for (size_t i = 0; i < G_N_ELEMENTS(made.keys); i++)
        made.keys[i] = translate(copy, made.keys[i]);
    for (size_t i = 0; i < LEASE_HOLDS; i++)
        made.holds[i].status.cell = translate(copy, made.holds[i].status.cell);
    put(copy, lease.record, &made, sizeof made);
    put(copy, lease.state_word, &old.state.bits, sizeof old.state.bits);
}

bool copy_pass(struct copy *copy, bool *has_changed, GError **error)
{
    copy->has_changed = false;
    copy->error = error;
    for (enum tier tier = 0; tier < TABLE_COUNT; tier++)
        if (room_size(copy->to, tier, POOL_KEYS) && !copy_table(copy, tier))
            return false;
    for (uint64_t index = 0, room = lease_room(copy->from); index < room; index++)
        copy_lease(copy, index);
    *has_changed = copy->has_changed;
    return true;
}

/* No call is under way in the new segment, so no hazard is set. */
static void copy_header(struct copy *copy)
{
    struct segment_header *old = copy->from->header, *header = copy->to->header;
    uint32_t count = segment_worker_count(old);
    header->worker_count = MAX(header->worker_count, count);
    for (uint32_t i = 0; i < count; i++) {
        struct worker_record *record = &header->workers[i];
        record->admitted = old->workers[i].admitted;
        record->leases_claimed = old->workers[i].leases_claimed;
        record->incarnation = old->workers[i].incarnation;
        record->attached = old->workers[i].attached && !old->workers[i].in_daemon;
        record->in_daemon = false;
    }
    memcpy(header->refusals, old->refusals, sizeof header->refusals);
    header->heartbeat_ns = old->heartbeat_ns;
    header->sample_interval_ns = old->sample_interval_ns;
    header->loans_until_ns = old->loans_until_ns;
    header->reserve_per_million = old->reserve_per_million;
    header->pool_per_million = old->pool_per_million;
    header->overdraft_per_million = old->overdraft_per_million;
    header->epoch = old->epoch;
    header->exchanges = old->exchanges;
}

/* Their calls are made again, and open others. */
static void abort_unopened_leases(struct copy *copy)
{
    struct lease lease;
    for (uint64_t index = 0; reap_next_lease(copy->to, &index, UINT64_MAX, &lease);)
        if (lease.state.phase == PHASE_CLAIMED || lease.state.phase == PHASE_OPENING)
            lease_abort(copy->to, &lease,
                        lease.state.phase == PHASE_OPENING ? lease.state.hold_count : 0);
}

/* A call that was stopped before it had marked its cell is made again, and marks it then. */
void copy_finish(struct copy *copy)
{
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        const struct pool *pool = pool_of(copy->from, tier, POOL_CELLS);
        for (uint32_t i = 0; i < pool_extent_count(pool); i++)
            copy_marks(copy, tier, &pool->extents[i]);
    }
    abort_unopened_leases(copy);
    copy_header(copy);
}
