/* Finds, checks and maps the segment and its policy. */
#include "client/attachment.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/engine/express.h"
#include "client/error.h"
#include "client/slotgate.h"

enum {
    HUGE_PAGE_BYTES = 2 << 20,
    DAEMON_RECORDS = 32, /* workers leave these, or a daemon could not start among a full crowd */
    USED_RECORD_STRIDE = 64,
};

static int cannot(const char *what, const char *path)
{
    const char *advice = errno == EACCES ? " (is this user in the daemon's `group`?)" : "";
    return error_set(SLOTGATE_ERROR_NO_SEGMENT, "cannot %s %s: %m%s", what, path, advice);
}

static int read_signpost(const char *socket_path, struct attachment *found)
{
    char path[PATH_MAX], name[NAME_MAX + 1];
    (void)snprintf(path, sizeof path, "%s" SIGNPOST_SUFFIX, socket_path);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0 && errno == ENOENT)
        return error_set(SLOTGATE_ERROR_NO_SEGMENT,
                         "no segment: slotgated has not run with the socket %s", socket_path);
    if (file < 0)
        return cannot("open", path);
    struct stat status;
    ssize_t size = fstat(file, &status) ? -1 : read(file, name, sizeof name - 1);
    close(file);
    if (size < 0)
        return cannot("read", path);
    name[size] = '\0';
    name[strcspn(name, "\n")] = '\0';
    found->owner = status.st_uid;
    (void)snprintf(found->path, sizeof found->path, SEGMENT_FOLDER "%s", name);
    (void)snprintf(found->policy_path, sizeof found->policy_path, "%s" POLICY_SUFFIX, found->path);
    (void)snprintf(found->workers_path, sizeof found->workers_path, "%s" WORKERS_SUFFIX,
                   found->path);
    return 0;
}

/* Anyone can make files in /dev/shm, so only the daemon's own are believed. */
static int open_checked(const struct attachment *attachment, const char *path, int access,
                        struct stat *status)
{
    int file = open(path, access | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return cannot("open", path);
    uint64_t signature = 0;
    int result = file;
    if (fstat(file, status) != 0 || pread(file, &signature, sizeof signature, 0) < 0)
        result = cannot("read", path);
    else if (status->st_uid != attachment->owner)
        result = error_set(SLOTGATE_ERROR_NO_SEGMENT, "%s is not the daemon's: user %u owns it",
                           path, status->st_uid);
    else if (signature != SEGMENT_SIGNATURE && !(attachment->in_daemon && access == O_RDWR))
        result = error_set(SLOTGATE_ERROR_NO_SEGMENT,
                           "%s is of another version: use the libslotgate that came with the "
                           "running slotgated",
                           path);
    if (result < 0)
        close(file);
    return result;
}

static const struct policy *map_policy(const struct attachment *attachment)
{
    struct stat status = {0};
    int file = open_checked(attachment, attachment->policy_path, O_RDONLY, &status);
    if (file < 0)
        return NULL;
    void *policy = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, file, 0);
    if (policy == MAP_FAILED)
        cannot("map", attachment->policy_path);
    else
        madvise(policy, (size_t)status.st_size, MADV_DONTFORK);
    close(file);
    return policy == MAP_FAILED ? NULL : policy;
}

static void unmap_policy(const struct policy *policy)
{
    if (policy)
        munmap((void *)policy, policy->size);
}

/* On a huge page's boundary, so that the kernel can use the huge pages that the daemon asks for. */
static void *map_aligned(int file, size_t size)
{
    char *room = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    size_t before = -(uintptr_t)room % HUGE_PAGE_BYTES;
    if (mmap(room + before, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) ==
        MAP_FAILED) {
        munmap(room, size + HUGE_PAGE_BYTES);
        return NULL;
    }
    munmap(room, before);
    munmap(room + before + size, HUGE_PAGE_BYTES - before);
    madvise(room + before, size, MADV_DONTDUMP);
    return room + before;
}

static int map_segment(struct attachment *attachment)
{
    struct stat status = {0};
    int file = open_checked(attachment, attachment->path, O_RDWR, &status);
    if (file < 0)
        return file;
    const struct policy *policy = map_policy(attachment);
    int result = policy ? 0 : SLOTGATE_ERROR_NO_SEGMENT;
    if (policy) {
        const struct geometry *geometry = &policy->geometry;
        attachment->inode = status.st_ino;
        attachment->segment_id = geometry->segment_id;
        attachment->file_id = geometry->file_id;
        attachment->mapped_bytes = geometry->mapped_bytes;
        attachment->backed_bytes =
            attachment->in_daemon ? geometry->backed_bytes : geometry->mapped_bytes;
        if (!(attachment->header = map_aligned(file, geometry->mapped_bytes)))
            result = cannot("map", attachment->path);
    }
    unmap_policy(policy);
    close(file);
    return result;
}

static int finish_opening(const struct attachment *found, struct attachment **attachment)
{
    if (!(*attachment = malloc(sizeof *found)))
        return error_set(SLOTGATE_ERROR_SYSTEM, "out of memory");
    **attachment = *found;
    int result = map_segment(*attachment);
    if (result == 0 && !found->in_daemon &&
        (*attachment)->header->file_id != (*attachment)->file_id)
        result = error_set(ATTACHMENT_IN_FLUX, "%s is being replaced", found->path);
    if (result < 0) {
        attachment_close(*attachment);
        *attachment = NULL;
    }
    return result;
}

int attachment_open(const char *socket_path, struct attachment **attachment)
{
    struct attachment found = {0};
    int result = read_signpost(socket_path, &found);
    return result < 0 ? result : finish_opening(&found, attachment);
}

int attachment_open_own(const char *path, const char *policy_path, const char *workers_path,
                        struct attachment **attachment)
{
    struct attachment found = {.owner = geteuid(), .in_daemon = true};
    (void)snprintf(found.path, sizeof found.path, "%s", path);
    (void)snprintf(found.policy_path, sizeof found.policy_path, "%s", policy_path);
    (void)snprintf(found.workers_path, sizeof found.workers_path, "%s", workers_path);
    return finish_opening(&found, attachment);
}

void attachment_close(struct attachment *attachment)
{
    if (attachment->header)
        munmap(attachment->header, attachment->mapped_bytes);
    free(attachment);
}

bool attachment_is_replaced(const struct attachment *attachment, const char *socket_path)
{
    struct attachment found;
    struct stat status;
    return !attachment->in_daemon && read_signpost(socket_path, &found) == 0 &&
           stat(found.path, &status) == 0 && status.st_ino != attachment->inode;
}

int attachment_refresh(const struct attachment *attachment, struct worker *worker)
{
    uint32_t serial = atomic_load(attachment->in_daemon ? &attachment->policy_serial
                                                        : &attachment->header->policy_serial);
    if (!worker->policy || (int32_t)(serial - worker->policy->serial) > 0) {
        const struct policy *policy = map_policy(attachment);
        if (policy && policy->geometry.file_id != attachment->file_id) {
            unmap_policy(policy);
            return error_set(SLOTGATE_ERROR_NO_SEGMENT, "%s is being replaced", attachment->path);
        }
        if (!policy)
            return SLOTGATE_ERROR_NO_SEGMENT;
        unmap_policy(worker->policy);
        worker->policy = policy;
    } else if (worker->revision == atomic_load(&worker->policy->revision)) {
        return 0;
    }
    /* The file's own, so that a revision never stands for two files. */
    worker->revision = atomic_load(&worker->policy->revision);
    worker->denies_unknown = false;
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        worker->denies_unknown |= worker->policy->tiers[tier].deny_unknown;
    worker->wary = attachment->in_daemon;
    worker->plain_binding =
        worker->wary ? UINT64_MAX : worker->revision << BINDING_FLAG_BITS | BINDING_LINKED;
    express_prepare(worker);
    return 0;
}

bool attachment_lock_record(int file, uint32_t index, bool lock)
{
    struct flock byte = {.l_type = lock ? F_WRLCK : F_UNLCK, .l_start = index, .l_len = 1};
    return fcntl(file, F_OFD_SETLK, &byte) == 0;
}

/* Records in use are tried last: they are free only if their thread has died unnoticed. A try walks
 * the kernel's list of locks, so a worker makes only a few, spread out and different each time. */
static int lock_any_record(const struct attachment *attachment, int file)
{
    static _Atomic uint32_t searches;
    uint32_t room = attachment->in_daemon ? WORKERS_MAX : WORKERS_MAX - DAEMON_RECORDS;
    for (uint32_t index = 0; index < room; index++)
        if (!atomic_load(&attachment->header->workers[index].attached) &&
            attachment_lock_record(file, index, true))
            return (int)index;
    uint32_t stride = attachment->in_daemon ? 1 : USED_RECORD_STRIDE;
    for (uint32_t index = ((uint32_t)getpid() + searches++) % stride; index < room; index += stride)
        if (attachment_lock_record(file, index, true))
            return (int)index;
    return error_set(SLOTGATE_ERROR_SYSTEM,
                     "%u threads are attached, which is the most there can be", room);
}

static void sit_at(struct attachment *attachment, struct worker *worker, uint32_t index)
{
    struct segment_header *header = attachment->header;
    for (uint32_t count = atomic_load(&header->worker_count);
         count <= index && !atomic_compare_exchange_weak(&header->worker_count, &count, index + 1);)
        continue;
    worker->header = header;
    worker->record = &header->workers[index];
    worker->backed_bytes = &attachment->backed_bytes;
    worker->revision_in_force = attachment->in_daemon ? &attachment->revision : &header->revision;
    worker_leave(worker);
    atomic_store(&worker->record->in_daemon, attachment->in_daemon);
}

/* The copy of the record is out of date only if the thread attached as the segment was moving. */
int attachment_follow(struct attachment *attachment, struct worker *worker)
{
    struct worker moved = *worker;
    moved.policy = NULL;
    int result = attachment_refresh(attachment, &moved);
    if (result < 0)
        return result;
    sit_at(attachment, &moved, worker->identity % WORKERS_MAX);
    atomic_store(&moved.record->incarnation, worker->identity / WORKERS_MAX);
    atomic_store(&moved.record->attached, true);
    unmap_policy(worker->policy);
    *worker = moved;
    return 0;
}

static void take_record(struct attachment *attachment, struct worker *worker, uint32_t index)
{
    sit_at(attachment, worker, index);
    worker->identity =
        worker_identity(index, atomic_fetch_add(&worker->record->incarnation, 1) + 1);
    atomic_store(&worker->record->attached, true);
    clock_start(&worker->clock, worker->policy->geometry.ns_per_cycle);
    /* A simulation must come out the same each time. */
    worker->random = attachment->in_daemon ? index : worker_read_clock(worker) + index;
    worker->lease_cursor = UINT32_MAX;
}

/* The lock belongs to an open file, which a mapping keeps open after its descriptor is closed. So
 * no child inherits it, and no stray close drops it. */
int attachment_join(struct attachment *attachment, struct worker *worker, void **lock)
{
    struct stat status = {0};
    *worker = (struct worker){0};
    int file = open_checked(attachment, attachment->workers_path, O_RDWR, &status);
    if (file < 0)
        return file;
    int index = stat(attachment->path, &status) != 0 ? cannot("open", attachment->path)
                : status.st_ino != attachment->inode
                    ? error_set(SLOTGATE_ERROR_NO_SEGMENT, "%s was replaced", attachment->path)
                    : attachment_refresh(attachment, worker);
    if (index == 0)
        index = lock_any_record(attachment, file);
    if (index >= 0 && (*lock = mmap(NULL, 1, PROT_NONE, MAP_SHARED, file, 0)) == MAP_FAILED)
        index = cannot("map", attachment->workers_path);
    if (index >= 0) {
        madvise(*lock, 1, MADV_DONTFORK);
        take_record(attachment, worker, (uint32_t)index);
    } else {
        unmap_policy(worker->policy);
    }
    close(file);
    return index < 0 ? index : 0;
}

void attachment_leave(struct worker *worker, void *lock)
{
    atomic_store(&worker->record->attached, false);
    munmap(lock, 1);
    unmap_policy(worker->policy);
}
