/* Claims and frees blocks. */
#include "client/engine/pool.h"

enum { PROBES_MAX = 52, CHOOSY_PROBES = 4, HUMBLE_VACANCIES = 5 };

/* A bit for each free block among the two windows from this one. */
static uint32_t vacancies(struct pool_place home, uint64_t blocks_from_here)
{
    uint32_t vacant = pool_match(home.mark, MARK_FREE) |
                      pool_match(home.mark + MARK_WINDOW, MARK_FREE) << MARK_WINDOW;
    return blocks_from_here < 2 * MARK_WINDOW ? vacant & ((1U << blocks_from_here) - 1) : vacant;
}

void *pool_claim(const struct worker *worker, enum tier tier, unsigned kind, uint64_t hash,
                 uint8_t mark, bool is_humble)
{
    const struct pool *pool = pool_of(worker, tier, kind);
    uint64_t size = pool_size(pool, pool_extent_count(pool));
    size_t block_bytes = pool_block_bytes(kind);
    for (unsigned probe = 0; size && probe < PROBES_MAX;
         probe++, hash += UINT64_C(0x9e3779b97f4a7c15)) {
        uint64_t index = pool_scale(hash, size);
        const struct extent *extent = pool_extent_of(pool, &index);
        struct pool_place home = pool_place_in(worker, extent, index, block_bytes);
        uint32_t vacant = vacancies(home, extent->count - index);
        if (is_humble && __builtin_popcount(vacant) < HUMBLE_VACANCIES)
            continue;
        /* A cell's key may need more, so it prefers the start of a gap with room for them. */
        uint32_t roomy = vacant & vacant >> 1 & vacant >> 2 & vacant >> 3;
        if (kind == POOL_CELLS && (roomy || probe < CHOOSY_PROBES))
            vacant = roomy;
        for (; vacant; vacant &= vacant - 1) {
            unsigned step = (unsigned)__builtin_ctz(vacant);
            uint8_t expected = MARK_FREE;
            if (atomic_compare_exchange_strong(&home.mark[step], &expected, mark))
                return home.block + step * block_bytes;
        }
    }
    return NULL;
}

_Atomic uint8_t *pool_mark_of(const struct worker *worker, enum tier tier, unsigned kind,
                              const void *block)
{
    const struct pool *pool = pool_of(worker, tier, kind);
    uint32_t ref = worker_ref(worker, block), refs = pool_block_bytes(kind) / SEGMENT_REF_BYTES;
    for (uint32_t i = 0; i < pool_extent_count(pool); i++) {
        const struct extent *extent = &pool->extents[i];
        uint32_t distance = ref - extent->blocks;
        if (ref >= extent->blocks && distance / refs < extent->count && distance % refs == 0)
            return pool_place_in(worker, extent, distance / refs, 0).mark;
    }
    return NULL;
}

void *pool_claim_block(const struct worker *worker, enum tier tier, unsigned kind, void *block)
{
    _Atomic uint8_t *mark = pool_mark_of(worker, tier, kind, block);
    uint8_t vacant = MARK_FREE;
    return mark && atomic_compare_exchange_strong(mark, &vacant, MARK_TAKEN) ? block : NULL;
}

void pool_free(const struct worker *worker, enum tier tier, unsigned kind, void *block)
{
    _Atomic uint8_t *mark = block ? pool_mark_of(worker, tier, kind, block) : NULL;
    if (!mark)
        return;
    word_clear(block, pool_block_bytes(kind)); /* table_confirm may be looking */
    atomic_store_explicit(mark, MARK_FREE, memory_order_release);
}
