/* One thread's view of the segment: its record there, its policy and its clock. */
#pragma once

#include "client/engine/clock.h"
#include "proto/policy.h"
#include "proto/segment.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Bounds every walk of a list in the segment, which the daemon must survive finding circular. */
enum { WALK_MAX = 4096 };

/* A thread that has gone this long without a sample takes one. */
enum { SAMPLE_PATIENCE_NS = 20000000 };

struct sampler {
    uint64_t recent_decisions, recent_ns; /* sums that fade, for the thread's mean pace */
    uint32_t countdown, weight, stride;
    uint64_t sampled_at, spent_ns;
};

/* What an express call needs of a tier's default. */
struct lane {
    const struct policy_limit *pace; /* or NULL */
    const struct policy_profile
        *profile; /* NULL unless the key has claims, or its lease is booked to it */
    uint64_t plain_binding;
    bool is_empty; /* the call has nothing to do with any key of the tier */
};

/* A model that the thread has lately named. */
struct known_model {
    uint64_t tag;
    const struct price *price;
    struct key_slot *slot;
};

enum { KNOWN_MODELS = 16 };

struct worker {
    struct segment_header *header; /* and the segment's base */
    struct worker_record *record;
    const struct policy *policy;
    const _Atomic uint64_t *backed_bytes;
    const _Atomic uint32_t *revision_in_force; /* the header's, or the daemon's own copy */
    uint64_t now;
    uint64_t trip_began;    /* in a cluster, once the call has waited for the daemon; else 0 */
    uint64_t plain_binding; /* of a live key with no entry and no memory; for the wary, of none */
    uint32_t revision;
    bool denies_unknown; /* in any tier */
    bool wary;           /* in the daemon, which takes nothing in the segment on trust */
    bool has_lanes;
    struct clock clock;
    struct key_slot *global_slot;     /* once found: it is never freed */
    struct lane lanes[2][TIER_COUNT]; /* for a check, and for an acquire */
    double downgrade_share;           /* of a quota, below which no rule applies; 0 with no rules */
    /* Apart, so that a few refusals among many admissions are all seen. */
    struct sampler plain_sampler, notable_sampler;
    uint64_t probe_at; /* when next to look for a new segment, if the daemon stays silent */
    uint64_t random;
    uint32_t identity;
    uint32_t lease_cursor;
    struct known_model models[KNOWN_MODELS];
};

/* The block at `ref`, or NULL for 0 or a place outside the segment. */
static inline void *worker_block(const struct worker *worker, segment_ref ref, size_t size)
{
    uint64_t offset = (uint64_t)ref * SEGMENT_REF_BYTES;
    uint64_t backed = atomic_load_explicit(worker->backed_bytes, memory_order_acquire);
    return ref && offset + size <= backed ? (char *)worker->header + offset : NULL;
}

/* For places that the policy gives, which are always right. */
static inline void *worker_place(const struct worker *worker, segment_ref ref)
{
    return (char *)worker->header + (uint64_t)ref * SEGMENT_REF_BYTES;
}

static inline segment_ref worker_ref(const struct worker *worker, const void *block)
{
    return (segment_ref)(((const char *)block - (char *)worker->header) / SEGMENT_REF_BYTES);
}

static inline struct cell *worker_cell(const struct worker *worker, segment_ref ref)
{
    return worker_block(worker, ref, sizeof(struct cell));
}

static inline struct key_slot *worker_slot(const struct worker *worker, segment_ref ref)
{
    return worker_block(worker, ref, sizeof(struct key_slot));
}

static inline uint64_t worker_read_clock(struct worker *worker)
{
    if (unlikely(!clock_extrapolate(&worker->clock, &worker->now)))
        worker->now = clock_renew(&worker->clock);
    return worker->now;
}

/* A daemon that has been silent for two seconds may have been restarted on a new segment. */
static inline bool worker_is_due_to_probe(const struct worker *worker)
{
    return worker->now >= worker->probe_at &&
           worker->now >= atomic_load(&worker->header->heartbeat_ns) + 2 * NS_PER_SECOND;
}

/* Whether a later policy has come into force since the call began. */
static inline bool worker_is_behind(const struct worker *worker)
{
    uint32_t ahead = (atomic_load(worker->revision_in_force) - worker->revision) & REVISION_MASK;
    return ahead && ahead < REVISION_MASK / 2;
}

/* After a call's last write: whether it may be missing from the segment that replaces this one. */
static inline bool worker_is_sealed_out(const struct worker *worker)
{
    return unlikely(atomic_load(&worker->header->move_stage) >= MOVE_SEALED) && !worker->wary;
}

static inline uint64_t worker_unix_ns(const struct worker *worker)
{
    return worker->now + worker->clock.unix_offset_ns;
}

static inline uint32_t worker_unix_seconds(const struct worker *worker)
{
    return (uint32_t)(worker_unix_ns(worker) / NS_PER_SECOND);
}

static inline double worker_unix_time_in(const struct worker *worker, uint64_t wait_ns)
{
    return (double)(int64_t)worker_unix_ns(worker) * 1e-9 + (double)(int64_t)wait_ns * 1e-9;
}

/* Uniform below `bound`. Not for secrets. */
static inline uint64_t worker_random(struct worker *worker, uint64_t bound)
{
    worker->random = worker->random * UINT64_C(6364136223846793005) + 1;
    return (uint64_t)((uint128)worker->random * bound >> 64);
}

/* For a counter that only this thread writes. */
static inline void worker_count(_Atomic uint64_t *counter)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + 1,
                          memory_order_release);
}

static inline struct refusal_counts *worker_refusals(const struct worker *worker)
{
    return &worker->header->refusals[worker->identity % STATISTICS_SHARDS];
}

static inline void worker_count_refusal(const struct worker *worker, unsigned tier, unsigned reason)
{
    atomic_fetch_add_explicit(&worker_refusals(worker)->refused[tier][reason], 1,
                              memory_order_relaxed);
}

/* Others may have charged at later times than the one we read, which makes a counter look fuller
 * than it is. So a refusal stands only if its wait outlasts the call. If not, `now` moves on. */
static inline bool worker_outlasts(struct worker *worker, uint64_t wait_ns)
{
    uint64_t judged_at = worker->now, passed = worker_read_clock(worker) - judged_at;
    bool outlasts = (int64_t)passed < 0 || passed < wait_ns;
    worker->now = outlasts ? judged_at : worker->now;
    return outlasts;
}

static inline bool sampler_is_due(const struct worker *worker, const struct sampler *sampler)
{
    return sampler->countdown == 0 || worker->now - sampler->sampled_at > SAMPLE_PATIENCE_NS;
}

/* Hazards keep the keeper from reusing a key, its chain or a lease under a call, however long that
 * call is stopped. Set them, publish them, and only then look. The keeper does the reverse: it
 * condemns, fences, and then reads the hazards, so one of the two sees the other. */
static inline void worker_set_hazard(struct worker *worker, unsigned index, uint64_t tag)
{
    atomic_store_explicit(&worker->record->hazards[index], tag, memory_order_relaxed);
}

static inline void worker_fence_after_swap(void)
{
#ifndef __x86_64__
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

static inline void worker_publish_hazards(struct worker *worker, uint32_t mask)
{
    atomic_exchange(&worker->record->hazard_mask, mask);
    worker_fence_after_swap();
}

static inline void worker_guard(struct worker *worker, unsigned index, uint64_t tag)
{
    worker_set_hazard(worker, index, tag);
    uint32_t mask = atomic_load_explicit(&worker->record->hazard_mask, memory_order_relaxed);
    worker_publish_hazards(worker, mask | 1U << index);
}

static inline void worker_leave(struct worker *worker)
{
    atomic_store_explicit(&worker->record->lease_hazard, 0, memory_order_release);
    atomic_store_explicit(&worker->record->hazard_mask, 0, memory_order_release);
}
