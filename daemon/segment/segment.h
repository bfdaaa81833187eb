/* The daemon's hold on the shared segment: it creates or adopts it, publishes policies, and runs a
 * keeper thread that reclaims idle keys, ends dead workers' leases and adds room. */
#pragma once

#include <glib.h>
#include <sys/types.h>

#include "client/slotgate.h"
#include "proto/policy.h"

struct segment;

struct segment_settings {
    const char *name;        /* "/slotgate", or NULL to derive it from the socket's path */
    const char *socket_path; /* absolute; workers find the segment through it; NULL if private */
    gid_t group;             /* or (gid_t)-1 for the daemon's own */
};

/* How much a tier must hold. */
struct tier_needs {
    uint32_t keys;
    uint64_t cells; /* counters and names, for all those keys */
    uint64_t windows;
};

struct segment_needs {
    struct tier_needs tiers[TABLE_COUNT];
    uint32_t leases;
};

/* The room for `capacity` keys a tier under this policy, whichever plans they are on. */
struct segment_needs segment_needs_of(const struct policy *policy,
                                      const uint32_t capacity[TIER_COUNT], uint32_t leases);
/* What a new segment for these needs takes in /dev/shm. */
uint64_t segment_bytes_for(const struct segment_needs *needs);

/* Takes the segment's lock, so a second daemon fails here, and adopts the segment if there is one.
 * With no socket path the segment is private: it has no name and ends with the process. */
struct segment *segment_open(const struct segment_settings *settings, GError **error);
/* The secret of an adopted segment, which the policy must keep. NULL if the segment is new. */
const struct key_secret *segment_adopted_secret(const struct segment *segment);
/* Adds room as needed and puts a copy of the policy in force. On failure nothing changes. */
bool segment_publish(struct segment *segment, const struct policy *policy,
                     const struct segment_needs *needs, GError **error);
/* After the first publish, and any restoring: lets workers find the segment, starts the keeper. */
bool segment_start(struct segment *segment, GError **error);
/* Stops the keeper. The segment stays, and workers go on. */
void segment_close(struct segment *segment);

/* The policy in force, to read or to append to on the thread that publishes. Valid until the next
 * publish. Calls begun after segment_revise returns see what was appended. */
struct policy *segment_policy(struct segment *segment);
void segment_revise(struct segment *segment);

/* The daemon's own gate, for the library's calls from any thread. */
slotgate *segment_gate(struct segment *segment);
/* Random, and new for each segment. A lease's serial is unique within it. */
uint64_t segment_id(const struct segment *segment);

/* What the ledger held at its last commit, or a little less if the daemon was killed just then. An
 * adopted segment gives it before the first publish; a new one gives zeros. */
struct ledger_progress segment_progress(struct segment *segment);
void segment_note_progress(struct segment *segment, struct ledger_progress progress);

/* Whether someone has removed the segment's file, so that no new worker can attach. */
bool segment_is_removed(const struct segment *segment);

/* For a private segment, which has no keeper, after a publish: sets this thread's clocks to a Unix
 * time, which must not go back, and does one round of the keeper's work when asked. */
void segment_set_time(struct segment *segment, uint64_t unix_ns);
void segment_tend(struct segment *segment);
