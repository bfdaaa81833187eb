/* backup: takes a snapshot of the ledger and hands it out in parts. The caller writes the file, so
 * the daemon needs no right outside state_dir, and a slow caller holds no transaction open. */
#include "daemon/control/backup.h"

#include <errno.h>
#include <unistd.h>

#include "daemon/call/books.h"
#include "daemon/call/reply.h"
#include "daemon/control/handlers.h"
#include "daemon/ledger/snapshot.h"

enum { PART_BYTES = 512 << 10, KEPT_SECONDS = 60 };

struct backup {
    const atomic_bool *stopping;
    int file; /* -1 if there is no snapshot */
    uint32_t number;
    uint64_t size;
    _Atomic int64_t expires_us; /* monotonic; 0 if there is nothing to expire */
};

struct backup *backup_new(const atomic_bool *stopping)
{
    struct backup *backup = g_new0(struct backup, 1);
    backup->stopping = stopping;
    backup->file = -1;
    return backup;
}

static void drop_snapshot(struct backup *backup)
{
    if (backup->file >= 0)
        close(backup->file);
    backup->file = -1;
    backup->expires_us = 0;
}

static bool has_expired(const struct backup *backup)
{
    int64_t expires_us = backup->expires_us;
    return expires_us && expires_us < g_get_monotonic_time();
}

static void drop_if_expired(void *backup)
{
    if (has_expired(backup))
        drop_snapshot(backup);
}

/* Freeing a large file takes too long for the loop. */
void backup_expire(struct backup *backup, struct lane *lane)
{
    if (has_expired(backup) && !lane_length(lane))
        lane_post(lane, drop_if_expired, backup);
}

void backup_free(struct backup *backup)
{
    drop_snapshot(backup);
    g_free(backup);
}

static bool take_snapshot(const struct services *services, GError **error)
{
    struct backup *backup = services->backup;
    drop_snapshot(backup);
    /* If the writer is failing, what is on disk is still worth having. */
    books_ask(services, BOOKS_CATCH_UP, NULL, NULL, NULL, NULL);
    backup->file = snapshot_take(ledger_path(services->ledger), backup->stopping, error);
    if (backup->file < 0)
        return false;
    backup->number = g_random_int() | 1;
    backup->size = (uint64_t)lseek(backup->file, 0, SEEK_END);
    return true;
}

static bool send_part(struct call *call, uint64_t offset, GError **error)
{
    struct backup *backup = call->services->backup;
    backup->expires_us = g_get_monotonic_time() + (int64_t)KEPT_SECONDS * G_USEC_PER_SEC;
    if (offset >= backup->size)
        return CALL_FAIL(error, INVALID, "the offset is past the snapshot's end");
    g_autofree void *bytes = g_malloc(PART_BYTES);
    ssize_t size = pread(backup->file, bytes, PART_BYTES, (off_t)offset);
    if (size <= 0)
        return CALL_FAIL(error, FAILED, "cannot read the snapshot: %s", g_strerror(errno));
    Slotgate__BackupPart *part = REPLY_ANSWER(call, BACKUP, backup, backup_part);
    part->snapshot = backup->number;
    part->size = backup->size;
    part->data = reply_bytes(call, bytes, (size_t)size);
    if (offset + (uint64_t)size == backup->size)
        drop_snapshot(backup);
    return true;
}

bool handle_backup(struct call *call, GError **error)
{
    const Slotgate__Backup *given = call->request->backup;
    const struct backup *backup = call->services->backup;
    if (call->caller.over_http)
        return CALL_FAIL(error, DENIED,
                         "a backup holds the ledger's secret, so it goes only through the socket");
    if (!given->snapshot)
        return take_snapshot(call->services, error) && send_part(call, given->offset, error);
    if (backup->file < 0 || given->snapshot != backup->number)
        return CALL_FAIL(error, NOT_FOUND,
                         "the snapshot is gone, after a later backup, a restart or a pause of %d "
                         "seconds; back up again",
                         KEPT_SECONDS);
    return send_part(call, given->offset, error);
}
