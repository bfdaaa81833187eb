/* What the files of this folder share about an open segment. */
#pragma once

#include "client/gate.h"
#include "daemon/segment/segment.h"

#define SEGMENT_ERROR g_quark_from_static_string("slotgate-segment")

/* Saves a scan of the leases while none is in use. */
struct lease_watch {
    uint64_t claimed, scan_by;
    bool busy;
};

struct call;
struct keeper;

struct segment {
    char *name, *path, *signpost_path; /* all NULL if private */
    gid_t group;
    int lock_file, file, policy_file, workers_file;
    bool adopted;
    const struct segment *predecessor; /* while it is being filled from that one */
    bool has_left_file;                /* that it was moved out of, until the keeper removes it */
    uint64_t left_at;
    slotgate *gate;
    struct segment_header *header;
    struct keeper *keeper;

    GMutex room_lock; /* guards the policy's replacement, its geometry and its revision */
    struct policy *policy;
    /* Whoever unmaps a replaced policy last pays for freeing its pages. It stays mapped here, under
     * room_lock, until busy workers and the loop have moved on. */
    struct policy *retired_policy;
    uint64_t retired_at;

    GMutex reap_lock; /* only its holder frees leases, or finishes ones that may be freed */
    struct lease_watch harvest_watch;
    uint64_t harvest_cursor, sample_cursor, virtual_epoch_ns;
    _Atomic uint64_t keys_reclaimed[TABLE_COUNT], leases_expired, leases_orphaned;
};

/* An empty segment to move this one's contents to. */
struct segment *segment_open_next(const struct segment *segment, GError **error);
bool segment_open_gate(struct segment *segment, GError **error);

/* This thread's worker, with no hazard set. It waits out a lack of descriptors or memory. */
struct worker *segment_worker(struct segment *segment);

/* As call_decide, but it starts over if the policy changes under the call. */
int segment_decide(struct segment *segment, struct call *call);

/* Writes what the header says of the policy, if that differs. The caller has the room lock. */
void segment_write_header(struct segment *segment);
void segment_drop_retired(struct segment *segment);

/* The records that threads have used, whatever the header says. */
static inline uint32_t segment_worker_count(const struct segment_header *header)
{
    return MIN(atomic_load(&header->worker_count), WORKERS_MAX);
}
