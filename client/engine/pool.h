/* Hands out blocks of one size. Swapping a block's mark claims it, so there is no free list to
 * tear, and a block lies near the place that its hash names. Only the daemon frees, and it zeroes
 * first. */
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "client/engine/worker.h"

struct pool_place {
    _Atomic uint8_t *mark;
    char *block;
};

static inline const struct pool *pool_of(const struct worker *worker, enum tier tier, unsigned kind)
{
    return &worker->policy->geometry.tables[tier].pools[kind];
}

static inline uint32_t pool_extent_count(const struct pool *pool)
{
    return atomic_load_explicit(&pool->extent_count, memory_order_acquire);
}

static inline uint64_t pool_size(const struct pool *pool, uint32_t extent_count)
{
    uint64_t size = 0;
    for (uint32_t i = 0; i < extent_count; i++)
        size += pool->extents[i].count;
    return size;
}

static inline struct pool_place pool_place_in(const struct worker *worker,
                                              const struct extent *extent, uint64_t index,
                                              size_t block_bytes)
{
    return (struct pool_place){(_Atomic uint8_t *)worker_place(worker, extent->marks) + index,
                               (char *)worker_place(worker, extent->blocks) + index * block_bytes};
}

/* The extent that holds block `*index`, which becomes its index there. */
static inline const struct extent *pool_extent_of(const struct pool *pool, uint64_t *index)
{
    const struct extent *extent = pool->extents;
    for (; *index >= extent->count; extent++)
        *index -= extent->count;
    return extent;
}

static inline uint64_t pool_scale(uint64_t hash, uint64_t size)
{
    return (uint64_t)((uint128)hash * size >> 64);
}

/* A bit for each of the MARK_WINDOW marks from `marks` that equals `mark`. It is only a hint. */
static inline uint32_t pool_match(const _Atomic uint8_t *marks, uint8_t mark)
{
#if defined(__SSE2__) && !defined(__SANITIZE_THREAD__)
    __m128i window = _mm_loadu_si128((const void *)marks);
    return (uint32_t)_mm_movemask_epi8(_mm_cmpeq_epi8(window, _mm_set1_epi8((char)mark)));
#else
    uint32_t matches = 0;
    for (unsigned i = 0; i < MARK_WINDOW; i++)
        matches |= (uint32_t)(atomic_load_explicit(&marks[i], memory_order_relaxed) == mark) << i;
    return matches;
#endif
}

/* A zeroed block, or NULL. A kill before the caller links it loses that one block. A humble claim
 * leaves about the last tenth of the pool to others. */
void *pool_claim(const struct worker *worker, enum tier tier, unsigned kind, uint64_t hash,
                 uint8_t mark, bool is_humble);
/* That very block, if it is one of this pool and free; otherwise NULL. */
void *pool_claim_block(const struct worker *worker, enum tier tier, unsigned kind, void *block);
/* The mark of a block, or NULL if `block` is not one of this pool. */
_Atomic uint8_t *pool_mark_of(const struct worker *worker, enum tier tier, unsigned kind,
                              const void *block);
/* For a block that no one else can reach. */
void pool_free(const struct worker *worker, enum tier tier, unsigned kind, void *block);
