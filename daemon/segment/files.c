/* Makes, adopts and replaces the segment's files. A file gets its name only once it is whole. */
#include "daemon/segment/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* A segment that is being filled, to replace the one without it; and then the one it replaced. */
#define NEXT_SUFFIX ".next"

enum { NAME_LENGTH_MAX = 200, DERIVED_DIGITS = 12, MIB = 1 << 20 };

static bool fail(GError **error, const char *what, const char *path)
{
    g_set_error(error, SEGMENT_ERROR, 0, "cannot %s %s: %s", what, path ? path : "the segment",
                g_strerror(errno));
    return false;
}

static char *derive_name(const char *socket_path)
{
    if (strcmp(socket_path, SLOTGATE_DEFAULT_SOCKET) == 0)
        return g_strdup("/slotgate");
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, socket_path, -1);
    return g_strdup_printf("/slotgate-%.*s", DERIVED_DIGITS, digest);
}

bool files_name(struct segment *segment, const struct segment_settings *settings, GError **error)
{
    if (!settings->socket_path)
        return true;
    segment->name = settings->name ? g_strdup(settings->name) : derive_name(settings->socket_path);
    segment->path = g_strconcat(SEGMENT_FOLDER, segment->name, NULL);
    segment->signpost_path = g_strconcat(settings->socket_path, SIGNPOST_SUFFIX, NULL);
    size_t length = strlen(segment->name);
    if (segment->name[0] == '/' && length > 1 && length <= NAME_LENGTH_MAX &&
        !strpbrk(segment->name + 1, "/\n"))
        return true;
    g_set_error(error, SEGMENT_ERROR, 0, "the segment's name must be like \"/slotgate\"");
    return false;
}

char *files_path_of(int file)
{
    return g_strdup_printf("/proc/self/fd/%d", file);
}

/* Anyone can make files in /dev/shm, so only this user's own are used. */
static int open_own(const char *path, int flags, GError **error)
{
    struct stat status;
    int file = open(path, flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (file < 0 || fstat(file, &status) != 0)
        fail(error, "open", path);
    else if (!S_ISREG(status.st_mode) || status.st_uid != geteuid())
        g_set_error(error, SEGMENT_ERROR, 0,
                    "%s belongs to user %u: run as that user, or choose another `segment`", path,
                    status.st_uid);
    else
        return file;
    if (file >= 0)
        close(file);
    return -1;
}

static bool share(const struct segment *segment, int file, mode_t mode, GError **error)
{
    gid_t group = segment->group == (gid_t)-1 ? getegid() : segment->group;
    return (fchown(file, (uid_t)-1, group) == 0 && fchmod(file, mode) == 0) ||
           fail(error, "give the workers' group access to", segment->path);
}

static int create_unnamed(const struct segment *segment, mode_t mode, GError **error)
{
    int file = segment->path ? open(SEGMENT_FOLDER, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)
                             : memfd_create("slotgate", MFD_CLOEXEC);
    if (file < 0) {
        fail(error, "create", segment->path);
    } else if (!share(segment, file, mode, error)) {
        close(file);
        return -1;
    }
    return file;
}

static bool take_lock(struct segment *segment, GError **error)
{
    g_autofree char *path = g_strconcat(segment->path, ".lock", NULL);
    if ((segment->lock_file = open_own(path, O_CREAT, error)) < 0)
        return false;
    if (flock(segment->lock_file, LOCK_EX | LOCK_NB) == 0)
        return true;
    g_set_error(error, SEGMENT_ERROR, 0, "another slotgated is already running on the segment %s",
                segment->name);
    return false;
}

static bool refuse_adoption(const struct segment *segment, const char *fault, GError **error)
{
    g_set_error(error, SEGMENT_ERROR, 0,
                "the segment %s %s. Run the slotgated that made it, so that its leases are booked; "
                "or remove the file, which keeps quotas and restarts rates",
                segment->path, fault);
    return false;
}

static bool rename_next(const struct segment *segment, const char *suffix, unsigned flags,
                        GError **error)
{
    g_autofree char *next = g_strconcat(segment->path, NEXT_SUFFIX, suffix, NULL);
    g_autofree char *path = g_strconcat(segment->path, suffix, NULL);
    return renameat2(AT_FDCWD, next, AT_FDCWD, path, flags) == 0 || (*suffix && errno == ENOENT) ||
           fail(error, "replace", path);
}

/* The segment goes last, so that it shows whether the policy has gone too. The old one keeps a
 * name, so that a later daemon can still empty it. */
bool files_promote_next(const struct segment *segment, GError **error)
{
    return rename_next(segment, POLICY_SUFFIX, 0, error) &&
           rename_next(segment, "", RENAME_EXCHANGE, error);
}

/* Workers keep an old segment mapped, so only a hole gives its memory back. Its first page says
 * that it has moved. */
void files_remove_next(struct segment *segment)
{
    g_autofree char *path = g_strconcat(segment->path, NEXT_SUFFIX, NULL);
    g_autofree char *policy_path = g_strconcat(path, POLICY_SUFFIX, NULL);
    int file = open_own(path, 0, NULL);
    if (file >= 0) {
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, sysconf(_SC_PAGESIZE),
                  lseek(file, 0, SEEK_END));
        close(file);
    }
    unlink(path);
    unlink(policy_path);
    segment->has_left_file = false;
}

/* Finishes or undoes the move of a daemon that was killed. */
static bool clear_up_move(struct segment *segment, GError **error)
{
    g_autofree char *next_path = g_strconcat(segment->path, NEXT_SUFFIX, NULL);
    uint32_t stage = MOVE_NONE;
    int file = open_own(segment->path, 0, NULL), next = open_own(next_path, 0, NULL);
    bool is_done =
        next >= 0 &&
        pread(file, &stage, sizeof stage, offsetof(struct segment_header, move_stage)) > 0 &&
        stage == MOVE_DONE;
    close(file);
    close(next);
    if (is_done && !files_promote_next(segment, error))
        return false;
    files_remove_next(segment);
    return true;
}

static bool adopt_workers(struct segment *segment, GError **error)
{
    g_autofree char *path = g_strconcat(segment->path, WORKERS_SUFFIX, NULL);
    if ((segment->workers_file = open_own(path, 0, NULL)) < 0)
        return refuse_adoption(segment, "has lost its workers' file", error);
    return share(segment, segment->workers_file, 0660, error);
}

static bool create_files(struct segment *segment, GError **error)
{
    static const uint64_t signature = SEGMENT_SIGNATURE;
    return (segment->file = create_unnamed(segment, 0660, error)) >= 0 &&
           (segment->workers_file = create_unnamed(segment, 0660, error)) >= 0 &&
           (write(segment->workers_file, &signature, sizeof signature) == sizeof signature ||
            fail(error, "create", segment->path));
}

static bool adopt(struct segment *segment, GError **error)
{
    g_autofree char *policy_path = g_strconcat(segment->path, POLICY_SUFFIX, NULL);
    uint64_t signature = 0;
    struct policy head;
    if ((segment->file = open_own(segment->path, 0, error)) < 0)
        return false;
    if (pread(segment->file, &signature, sizeof signature, 0) < 0 || signature != SEGMENT_SIGNATURE)
        return refuse_adoption(segment, "is of another version", error);
    if ((segment->policy_file = open_own(policy_path, 0, NULL)) < 0 ||
        pread(segment->policy_file, &head, sizeof head, 0) != sizeof head ||
        head.signature != SEGMENT_SIGNATURE ||
        lseek(segment->policy_file, 0, SEEK_END) != (off_t)head.size)
        return refuse_adoption(segment, "has lost its policy file", error);
    void *policy =
        mmap(NULL, head.size, PROT_READ | PROT_WRITE, MAP_SHARED, segment->policy_file, 0);
    if (policy == MAP_FAILED)
        return fail(error, "map", policy_path);
    segment->policy = policy;
    segment->adopted = true;
    return adopt_workers(segment, error) && share(segment, segment->file, 0660, error) &&
           files_back(segment, head.geometry.backed_bytes, 0, error);
}

bool files_open(struct segment *segment, GError **error)
{
    if (segment->path && !(take_lock(segment, error) && clear_up_move(segment, error)))
        return false;
    if (segment->path && access(segment->path, F_OK) == 0)
        return adopt(segment, error);
    return create_files(segment, error);
}

bool files_open_next(struct segment *next, GError **error)
{
    next->path = g_strconcat(next->predecessor->path, NEXT_SUFFIX, NULL);
    next->workers_file = fcntl(next->predecessor->workers_file, F_DUPFD_CLOEXEC, 0);
    return (next->workers_file >= 0 || fail(error, "create", next->path)) &&
           (next->file = create_unnamed(next, 0660, error)) >= 0;
}

static bool allocate(int file, uint64_t bytes, uint64_t bytes_to_leave, GError **error)
{
    struct stat status;
    struct statvfs room;
    if (fstat(file, &status) != 0 || fstatvfs(file, &room) != 0)
        return fail(error, "measure", SEGMENT_FOLDER);
    uint64_t more = bytes - MIN(bytes, (uint64_t)status.st_blocks * 512);
    uint64_t free_bytes = (uint64_t)room.f_bavail * room.f_frsize;
    free_bytes -= MIN(free_bytes, bytes_to_leave);
    /* Asking first spares the host a doomed attempt that fills its memory on the way. */
    int fault = room.f_blocks && more > free_bytes ? ENOSPC : EINTR;
    while (fault == EINTR)
        fault = posix_fallocate(file, 0, (off_t)bytes);
    if (fault)
        g_set_error(error, SEGMENT_ERROR, 0,
                    SEGMENT_FOLDER " is too small: %.1f MiB more is needed and %.1f MiB is free "
                                   "(%s). Enlarge it, or lower `capacity`",
                    (double)more / MIB, (double)free_bytes / MIB, g_strerror(fault));
    return !fault;
}

bool files_back(struct segment *segment, uint64_t bytes, uint64_t bytes_to_leave, GError **error)
{
    return allocate(segment->file, bytes, bytes_to_leave, error);
}

struct policy *files_write_policy(struct segment *segment, const struct policy *policy, int *file,
                                  GError **error)
{
    if ((*file = create_unnamed(segment, 0640, error)) < 0)
        return NULL;
    if (allocate(*file, policy->size, 0, error)) {
        void *copy = mmap(NULL, policy->size, PROT_READ | PROT_WRITE, MAP_SHARED, *file, 0);
        if (copy != MAP_FAILED)
            return memcpy(copy, policy, policy->used);
        fail(error, "map the policy of", segment->path);
    }
    close(*file);
    return NULL;
}

static bool give_name(int file, const char *path, GError **error)
{
    g_autofree char *unnamed = files_path_of(file);
    return linkat(AT_FDCWD, unnamed, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0 ||
           fail(error, "create", path);
}

bool files_install_policy(struct segment *segment, int file, GError **error)
{
    if (segment->path) {
        g_autofree char *path = g_strconcat(segment->path, POLICY_SUFFIX, NULL);
        g_autofree char *next_path = g_strconcat(path, ".new", NULL);
        unlink(next_path);
        if (!give_name(file, next_path, error))
            return false;
        if (rename(next_path, path) != 0)
            return fail(error, "replace", path);
    }
    /* The daemon's own threads open the policy by this descriptor's number. */
    if (segment->policy_file < 0)
        segment->policy_file = fcntl(file, F_DUPFD_CLOEXEC, 0);
    else
        dup3(file, segment->policy_file, O_CLOEXEC);
    return segment->policy_file >= 0 || fail(error, "keep the policy of", segment->path);
}

bool files_name_next(struct segment *next, GError **error)
{
    return give_name(next->file, next->path, error);
}

static bool name_files(const struct segment *segment, GError **error)
{
    g_autofree char *workers_path = g_strconcat(segment->path, WORKERS_SUFFIX, NULL);
    unlink(workers_path);
    return give_name(segment->workers_file, workers_path, error) &&
           give_name(segment->file, segment->path, error);
}

bool files_announce(struct segment *segment, GError **error)
{
    g_autofree char *line = g_strconcat(segment->name, "\n", NULL);
    if (!segment->adopted && !name_files(segment, error))
        return false;
    return g_file_set_contents_full(segment->signpost_path, line, -1,
                                    G_FILE_SET_CONTENTS_CONSISTENT, 0644, error) &&
           (chmod(segment->signpost_path, 0644) == 0 ||
            fail(error, "share", segment->signpost_path));
}
