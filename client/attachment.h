/* A process's mapping of a segment, and a thread's place in it. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "client/engine/worker.h"

struct attachment {
    struct segment_header *header;
    uint64_t segment_id, file_id, mapped_bytes;
    _Atomic uint64_t backed_bytes; /* workers trust the segment's refs, so theirs is all of it */
    _Atomic uint32_t revision, policy_serial; /* the daemon believes these, and not the header's */
    ino_t inode;
    uid_t owner;
    bool in_daemon;
    struct attachment *older; /* a replaced segment stays mapped, for the calls still in it */
    char path[NAME_MAX + 32], policy_path[NAME_MAX + 48], workers_path[NAME_MAX + 48];
};

/* The segment and the policy are not a pair, as for a moment while they are replaced. */
enum { ATTACHMENT_IN_FLUX = -102 };

/* All return 0 or an error. */

/* Maps the segment that the daemon of this socket made. */
int attachment_open(const char *socket_path, struct attachment **attachment);
int attachment_open_own(const char *path, const char *policy_path, const char *workers_path,
                        struct attachment **attachment);
void attachment_close(struct attachment *attachment);
/* Whether the socket's daemon has since made another segment. */
bool attachment_is_replaced(const struct attachment *attachment, const char *socket_path);

/* Takes a worker record. `*lock` keeps it ours until it is given back or the process ends; a forked
 * child inherits neither it nor the policy. */
int attachment_join(struct attachment *attachment, struct worker *worker, void **lock);
/* Takes the same record in the segment that the worker's has moved to. */
int attachment_follow(struct attachment *attachment, struct worker *worker);
void attachment_leave(struct worker *worker, void *lock);
/* Brings the worker to the policy in force. */
int attachment_refresh(const struct attachment *attachment, struct worker *worker);
/* Tries for the lock of a worker record, which is free only if no live thread has the record. */
bool attachment_lock_record(int file, uint32_t index, bool lock);
