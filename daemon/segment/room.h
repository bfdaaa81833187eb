/* Sizes the segment's pools, and adds to them while workers use them. */
#pragma once

#include "daemon/segment/state.h"

/* Raise it when the pools are to be sized or placed otherwise: a daemon moves a segment of another.
 */
enum { ROOM_LAYOUT = 1 };

/* Whether the segment can grow to these needs, and is within a factor of two of a new one. */
bool room_suits(const struct geometry *geometry, const struct segment_needs *needs);
/* Lays out a new segment, or extends a copy of the one in use, until it meets the needs. */
bool room_plan(struct geometry *geometry, const struct segment_needs *needs, GError **error);
/* Raises the needs by what live keys will take when they meet the new policy's limits. */
void room_allow_for_change(struct segment *segment, const struct policy *next,
                           struct segment_needs *needs);
/* Fills the pages from this offset on, so that workers' first touches are cheap. */
void room_warm(struct segment *segment, uint64_t from_bytes, uint64_t to_bytes);
/* Adds at least this many blocks to a pool, if that leaves /dev/shm room for a reload. */
bool room_grow(struct segment *segment, enum tier tier, unsigned kind, uint64_t blocks,
               GError **error);

uint64_t room_size(const struct worker *worker, enum tier tier, unsigned kind);
/* Exact up to two million blocks an extent, and beyond that an estimate. */
uint64_t room_used(const struct worker *worker, enum tier tier, unsigned kind);
/* The share in use, from a sample: blocks are spread by hash. */
double room_fill(const struct worker *worker, enum tier tier, unsigned kind);
/* How many keys the tier is sized for. */
uint64_t room_capacity(const struct worker *worker, enum tier tier);
