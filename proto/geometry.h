/* Where each pool lies in the segment. Pools grow by extents, so nothing in use ever moves. */
#pragma once

#include <stdatomic.h>

#include "proto/vocabulary.h"

/* A place in the segment, in units of 16 bytes. 0 is nowhere. */
typedef uint32_t segment_ref;

enum { SEGMENT_REF_BYTES = 16, EXTENTS_MAX = 24, RING_LEVELS = 4 };

enum pool_kind { POOL_KEYS, POOL_CELLS, POOL_RINGS, POOL_KINDS = POOL_RINGS + RING_LEVELS };

struct extent {
    segment_ref marks; /* a byte a block, 0 when free; for leases, a state word each */
    segment_ref blocks;
    uint32_t count;
};

struct pool {
    _Atomic uint32_t extent_count; /* raised (release) once the extent is written and backed */
    struct extent extents[EXTENTS_MAX];
};

/* One tier's room. */
struct table {
    segment_ref buckets;
    uint32_t bucket_count;
    struct pool pools[POOL_KINDS];
};

struct geometry {
    uint64_t segment_id; /* it stays when the contents move to another file */
    uint64_t file_id;
    uint64_t layout;       /* the version of the daemon's rules for sizing and placing the pools */
    uint64_t mapped_bytes; /* address space that every process sets aside for growth */
    _Atomic uint64_t backed_bytes;
    uint64_t ns_per_cycle; /* of the CPU's counter, times 2^32; 0 where it cannot be trusted */
    struct table tables[TABLE_COUNT];
    struct pool leases;
};
