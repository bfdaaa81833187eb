/* A slot is condemned, then made dead if no call or lease has it and it is still idle, then
 * unlinked, and freed once no call is in its bucket. A new daemon picks up from any of those steps.
 */
#include "daemon/segment/sweep.h"

#include "client/engine/bucket.h"
#include "client/engine/quota.h"
#include "daemon/segment/reap.h"
#include "proto/hash.h"
#include "proto/loan.h"

/* A wall clock that steps back a little must still find the closed period's counter. */
enum { CLOSED_PERIOD_GRACE_SECONDS = 60 };

struct sweep {
    const struct worker *worker;
    enum tier tier;
    bool pressed;
    GHashTable *tags, *buckets; /* under hazard */
};

static bool cell_is_idle(const struct sweep *sweep, struct cell *cell)
{
    const struct worker *worker = sweep->worker;
    _Atomic uint8_t *mark = pool_mark_of(worker, sweep->tier, POOL_CELLS, cell);
    uint128 word = word_load(&cell->word);
    if (mark && (*mark == MARK_CHANGED || *mark == MARK_SAVING))
        return false;
    switch ((unsigned)shape_kind(cell->shape)) {
    case KIND_RATE:
        return bucket_is_full(word, cell->rate.length_ns, worker->now);
    case KIND_WINDOW:
        return window_empty_at(word) <= worker->now;
    case KIND_QUOTA:
        return tally_value(word) == 0 ||
               (uint64_t)quota_end_of(cell, tally_label(word)) +
                       (sweep->pressed ? 0 : CLOSED_PERIOD_GRACE_SECONDS) <=
                   worker_unix_seconds(worker);
    case SHAPE_MEMORY:
        return cell->memory.cooldown_until_ns <= worker->now &&
               (sweep->pressed || !(cell->memory.plan_id || cell->memory.first_use_at));
    case SHAPE_LOAN:
        return !worker->policy->is_in_cluster ||
               !((mark && *mark == MARK_WANTED) ||
                 tally_stamp(word_load(&cell->word)) & LOAN_WATCHED);
    default: /* seats, which their leases keep */
        return true;
    }
}

static bool is_idle(const struct sweep *sweep, struct key_slot *slot)
{
    uint64_t tag = slot->tag;
    /* With no tag yet, a worker is still making it. */
    if (tag == 0 ||
        (sweep->tier == TIER_GLOBAL && tag == GLOBAL_TAG && slot->binding & BINDING_LINKED) ||
        !bucket_is_full(word_load(&slot->rate), rate_decode(slot->rate_length), sweep->worker->now))
        return false;
    unsigned steps = 0;
    for (struct cell *cell = NULL; (cell = table_next_cell(sweep->worker, slot, cell, &steps));)
        if (!cell_is_idle(sweep, cell))
            return false;
    return true;
}

static void *bucket_of(const struct sweep *sweep, uint64_t tag)
{
    return (void *)table_bucket(sweep->worker, sweep->tier, tag);
}

static void read_hazards(struct sweep *sweep)
{
    struct segment_header *header = sweep->worker->header;
    g_hash_table_remove_all(sweep->tags);
    g_hash_table_remove_all(sweep->buckets);
    atomic_thread_fence(memory_order_seq_cst);
    for (uint32_t i = 0; i < segment_worker_count(header); i++) {
        struct worker_record *record = &header->workers[i];
        uint32_t mask = record->attached ? record->hazard_mask & ((1U << HAZARDS_MAX) - 1) : 0;
        for (; mask; mask &= mask - 1) {
            uint64_t tag = record->hazards[__builtin_ctz(mask)];
            g_hash_table_add(sweep->tags, g_memdup2(&tag, sizeof tag));
            g_hash_table_add(sweep->buckets, bucket_of(sweep, tag));
        }
    }
}

void sweep_each_leased(const struct worker *worker, void (*visit)(struct key_slot *, void *),
                       void *context)
{
    struct lease lease;
    for (uint64_t index = 0; reap_next_lease(worker, &index, UINT64_MAX, &lease);) {
        /* A record being written is covered by its writer's hazards. */
        if (lease.state.phase == PHASE_CLAIMED || lease.state.phase == PHASE_EXTENSION)
            continue;
        struct key_slot *slot;
        for (enum tier tier = TIER_TOKEN; tier < TABLE_COUNT; tier++)
            if ((slot = worker_slot(worker, *lease_key(lease.record, tier))))
                visit(slot, context);
        struct hold_cursor cursor = lease_holds(&lease);
        for (struct hold *hold; (hold = lease_next_hold(worker, &cursor));) {
            struct cell *cell = worker_cell(worker, hold->status.cell);
            if (cell && (slot = worker_slot(worker, cell->owner)))
                visit(slot, context);
        }
    }
}

static void pardon(struct key_slot *slot, void *context)
{
    (void)context;
    if (atomic_load_explicit(&slot->binding, memory_order_relaxed) & BINDING_CONDEMNED)
        atomic_fetch_and(&slot->binding, ~(uint64_t)BINDING_CONDEMNED);
}

/* A call that began before the slot was condemned shows in the hazards, or else has ended, and what
 * it did shows in the leases and the counters. One that began later has cleared the flag. */
static void execute(struct sweep *sweep, GPtrArray *condemned, GPtrArray *dead)
{
    read_hazards(sweep);
    sweep_each_leased(sweep->worker, pardon, NULL);
    for (guint i = 0; i < condemned->len; i++) {
        struct key_slot *slot = condemned->pdata[i];
        uint64_t binding = slot->binding, tag = slot->tag;
        if (binding & BINDING_CONDEMNED && !g_hash_table_contains(sweep->tags, &tag) &&
            is_idle(sweep, slot) &&
            atomic_compare_exchange_strong(&slot->binding, &binding, BINDING_DEAD))
            g_ptr_array_add(dead, slot);
    }
}

/* Workers change only a bucket's head, so the swap can fail only there, and the walk starts over.
 */
static void unlink_slot(const struct sweep *sweep, struct key_slot *dead)
{
    _Atomic segment_ref *bucket = table_bucket(sweep->worker, sweep->tier, dead->tag),
                        *link = bucket;
    for (unsigned steps = 0; steps < WALK_MAX; steps++) {
        segment_ref ref = *link;
        struct key_slot *slot = worker_slot(sweep->worker, ref);
        if (!slot || (slot == dead && atomic_compare_exchange_strong(link, &ref, dead->chain)))
            return;
        link = slot == dead ? bucket : &slot->chain;
    }
}

/* Each part is cut off before it is freed, so a kill here can lose blocks but free none twice. */
static void free_slot(const struct sweep *sweep, struct key_slot *slot)
{
    const struct worker *worker = sweep->worker;
    table_free_name(worker, sweep->tier, atomic_exchange(&slot->name, 0));
    struct cell *cell = worker_cell(worker, atomic_exchange(&slot->cells, 0));
    for (unsigned steps = 0; cell && steps < WALK_MAX; steps++) {
        struct cell *next = worker_cell(worker, cell->next);
        for (unsigned level = 0; shape_kind(cell->shape) == KIND_WINDOW && level < RING_LEVELS;
             level++)
            pool_free(worker, sweep->tier, POOL_RINGS + level,
                      worker_block(worker, cell->window.rings[level], 1));
        pool_free(worker, sweep->tier, POOL_CELLS, cell);
        cell = next;
    }
    /* The tag goes first: see table_confirm. */
    slot->tag = 0;
    pool_free(worker, sweep->tier, POOL_KEYS, slot);
}

static uint64_t bury(struct sweep *sweep, GPtrArray *dead)
{
    uint64_t freed = 0;
    for (guint i = 0; i < dead->len; i++)
        unlink_slot(sweep, dead->pdata[i]);
    read_hazards(sweep);
    for (guint i = 0; i < dead->len; i++) {
        struct key_slot *slot = dead->pdata[i];
        if (!g_hash_table_contains(sweep->buckets, bucket_of(sweep, slot->tag))) {
            free_slot(sweep, slot);
            freed++;
        }
    }
    return freed;
}

static void examine(const struct sweep *sweep, struct key_slot *slot, GPtrArray *condemned,
                    GPtrArray *dead)
{
    uint64_t binding = slot->binding;
    if (binding & BINDING_DEAD)
        g_ptr_array_add(dead, slot);
    else if (binding & BINDING_CONDEMNED ||
             (is_idle(sweep, slot) &&
              atomic_compare_exchange_strong(&slot->binding, &binding,
                                             binding | BINDING_CONDEMNED) &&
              sweep->pressed))
        g_ptr_array_add(condemned, slot);
}

uint64_t sweep_slots(const struct worker *worker, enum tier tier, uint64_t *cursor, uint64_t slots,
                     bool pressed)
{
    struct sweep sweep = {worker, tier, pressed, NULL, NULL};
    g_autoptr(GPtrArray) condemned = g_ptr_array_new();
    g_autoptr(GPtrArray) dead = g_ptr_array_new();
    const struct pool *pool = pool_of(worker, tier, POOL_KEYS);
    uint64_t size = pool_size(pool, pool_extent_count(pool));
    for (slots = MIN(slots, size); slots; slots--) {
        uint64_t index = *cursor = *cursor + 1 < size ? *cursor + 1 : 0;
        const struct extent *extent = pool_extent_of(pool, &index);
        struct pool_place place = pool_place_in(worker, extent, index, sizeof(struct key_slot));
        if (atomic_load_explicit(place.mark, memory_order_acquire) != MARK_FREE)
            examine(&sweep, (struct key_slot *)place.block, condemned, dead);
    }
    if (condemned->len + dead->len == 0)
        return 0;
    g_autoptr(GHashTable) tags = sweep.tags =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    g_autoptr(GHashTable) buckets = sweep.buckets = g_hash_table_new(NULL, NULL);
    if (condemned->len)
        execute(&sweep, condemned, dead);
    return dead->len ? bury(&sweep, dead) : 0;
}
