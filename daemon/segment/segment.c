/* Opens the segment, and puts policies in force. */
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/log.h"
#include "daemon/segment/carry.h"
#include "daemon/segment/files.h"
#include "daemon/segment/keeper.h"
#include "daemon/segment/move.h"
#include "daemon/segment/room.h"

enum { RETRY_US = 100000 };

static struct segment *new_segment(gid_t group)
{
    struct segment *segment = g_new0(struct segment, 1);
    segment->group = group;
    segment->lock_file = segment->file = segment->policy_file = segment->workers_file = -1;
    g_mutex_init(&segment->room_lock);
    g_mutex_init(&segment->reap_lock);
    segment->keeper = keeper_new(segment);
    return segment;
}

struct segment *segment_open(const struct segment_settings *settings, GError **error)
{
    struct segment *segment = new_segment(settings->socket_path ? settings->group : (gid_t)-1);
    if (files_name(segment, settings, error) && files_open(segment, error))
        return segment;
    segment_close(segment);
    return NULL;
}

struct segment *segment_open_next(const struct segment *segment, GError **error)
{
    struct segment *next = new_segment(segment->group);
    next->predecessor = segment;
    if (files_open_next(next, error))
        return next;
    segment_close(next);
    return NULL;
}

void segment_drop_retired(struct segment *segment)
{
    if (segment->retired_policy)
        munmap(segment->retired_policy, segment->retired_policy->size);
    segment->retired_policy = NULL;
}

void segment_close(struct segment *segment)
{
    if (!segment)
        return;
    keeper_free(segment->keeper);
    slotgate_close(segment->gate);
    if (segment->has_left_file)
        files_remove_next(segment);
    segment_drop_retired(segment);
    if (segment->policy)
        munmap(segment->policy, segment->policy->size);
    const int files[] = {segment->file, segment->policy_file, segment->workers_file,
                         segment->lock_file};
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
        if (files[i] >= 0)
            close(files[i]);
    g_mutex_clear(&segment->room_lock);
    g_mutex_clear(&segment->reap_lock);
    g_free(segment->name);
    g_free(segment->path);
    g_free(segment->signpost_path);
    g_free(segment);
}

const struct key_secret *segment_adopted_secret(const struct segment *segment)
{
    return segment->adopted ? &segment->policy->secret : NULL;
}

bool segment_open_gate(struct segment *segment, GError **error)
{
    g_autofree char *path = files_path_of(segment->file);
    g_autofree char *policy_path = files_path_of(segment->policy_file);
    g_autofree char *workers_path = files_path_of(segment->workers_file);
    if (gate_open_own(path, policy_path, workers_path, &segment->gate) < 0) {
        g_set_error_literal(error, SEGMENT_ERROR, 0, slotgate_last_error());
        return false;
    }
    segment->header = gate_attachment(segment->gate)->header;
    return true;
}

struct worker *segment_worker(struct segment *segment)
{
    struct worker *worker;
    for (bool logged = false; !(worker = gate_enter(segment->gate)); logged = true) {
        if (!logged)
            log_line("%s; trying again", slotgate_last_error());
        g_usleep(RETRY_US);
    }
    return worker;
}

/* 0 means "never bound". */
static uint32_t next_revision(uint32_t revision)
{
    return revision % REVISION_MASK + 1;
}

/* The serial goes first, so that whoever sees the revision finds its file. */
void segment_write_header(struct segment *segment)
{
    struct segment_header *header = segment->header;
    const struct policy *policy = segment->policy;
    if (header->signature != SEGMENT_SIGNATURE || header->file_id != policy->geometry.file_id) {
        header->signature = SEGMENT_SIGNATURE;
        header->file_id = policy->geometry.file_id;
    }
    if (header->move_stage != MOVE_NONE)
        header->move_stage = MOVE_NONE;
    /* Outside a cluster nothing lapses. On joining one, everything has. */
    if (policy->is_in_cluster == (header->loans_until_ns == UINT64_MAX))
        header->loans_until_ns = policy->is_in_cluster ? 0 : UINT64_MAX;
    gate_attachment(segment->gate)->policy_serial = policy->serial;
    gate_attachment(segment->gate)->revision = policy->revision;
    if (header->policy_serial != policy->serial || header->revision != policy->revision) {
        header->policy_serial = policy->serial;
        header->revision = policy->revision;
    }
}

static void start_geometry(const struct segment *segment, struct geometry *geometry)
{
    if (segment->policy) {
        memcpy(geometry, &segment->policy->geometry, sizeof *geometry);
        return;
    }
    memset(geometry, 0, sizeof *geometry);
    geometry->file_id = ((uint64_t)g_random_int() << 31 ^ g_random_int()) | 1;
    geometry->segment_id =
        segment->predecessor ? segment_id(segment->predecessor) : geometry->file_id;
    geometry->layout = ROOM_LAYOUT;
    geometry->ns_per_cycle = segment->path ? clock_calibrate() : 0;
}

static bool install(struct segment *segment, struct policy *next, int file,
                    const struct geometry *geometry, GError **error)
{
    struct policy *last = segment->policy;
    next->signature = SEGMENT_SIGNATURE;
    next->serial = last ? last->serial + 1 : 1;
    next->revision = next_revision(last ? last->revision : 0);
    next->revised_at = segment->gate ? segment_worker(segment)->now : 0;
    const struct policy *before = segment->predecessor ? segment->predecessor->policy : last;
    next->booked = before ? before->booked : (struct ledger_progress){0};
    memcpy(&next->geometry, geometry, sizeof *geometry);
    if (!files_back(segment, geometry->backed_bytes, 0, error))
        return false;
    if (segment->gate)
        gate_attachment(segment->gate)->backed_bytes = geometry->backed_bytes;
    if (!files_install_policy(segment, file, error))
        return false;
    segment->policy = next;
    return true;
}

static bool publish_in_place(struct segment *segment, const struct policy *policy,
                             const struct segment_needs *needs, GError **error)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&segment->room_lock);
    segment_drop_retired(segment);
    struct segment_needs wanted = *needs;
    if (segment->policy)
        room_allow_for_change(segment, policy, &wanted);
    struct geometry geometry;
    start_geometry(segment, &geometry);
    if (!room_plan(&geometry, &wanted, error))
        return false;

    int file;
    struct policy *last = segment->policy;
    struct policy *next = files_write_policy(segment, policy, &file, error);
    if (!next)
        return false;
    bool installed = install(segment, next, file, &geometry, error);
    close(file);
    if (!installed)
        munmap(next, policy->size);
    if (!installed || (!segment->gate && !segment_open_gate(segment, error)))
        return false;
    segment_write_header(segment);
    if (last) {
        carry_rates(segment_worker(segment), last);
        segment->retired_policy = last;
        segment->retired_at = segment_worker(segment)->now;
    } else {
        room_warm(segment, 0, geometry.backed_bytes);
    }
    return true;
}

/* Where there is no room for two segments, the old one may still serve. */
bool segment_publish(struct segment *segment, const struct policy *policy,
                     const struct segment_needs *needs, GError **error)
{
    if (!segment->adopted || segment->gate)
        return publish_in_place(segment, policy, needs, error);
    if (!segment_open_gate(segment, error))
        return false;
    g_autoptr(GError) unmoved = NULL;
    if (move_is_due(segment, needs) && move_segment(segment, policy, needs, &unmoved))
        return true;
    if (unmoved && (!segment->gate || segment->header->move_stage == MOVE_DONE)) {
        g_propagate_error(error, g_steal_pointer(&unmoved));
        return false;
    }
    if (unmoved)
        log_line("the segment keeps its layout, since it could not be moved: %s", unmoved->message);
    return publish_in_place(segment, policy, needs, error);
}

bool segment_start(struct segment *segment, GError **error)
{
    if (!segment->path)
        return true;
    if (!files_announce(segment, error))
        return false;
    keeper_start(segment->keeper);
    return true;
}

struct policy *segment_policy(struct segment *segment)
{
    return segment->policy;
}

void segment_revise(struct segment *segment)
{
    uint64_t now = segment_worker(segment)->now;
    g_mutex_lock(&segment->room_lock);
    segment->policy->revised_at = now;
    segment->policy->revision = next_revision(segment->policy->revision);
    segment_write_header(segment);
    g_mutex_unlock(&segment->room_lock);
}

slotgate *segment_gate(struct segment *segment)
{
    return segment->gate;
}

uint64_t segment_id(const struct segment *segment)
{
    return gate_attachment(segment->gate)->segment_id;
}

struct ledger_progress segment_progress(struct segment *segment)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&segment->room_lock);
    return segment->policy ? segment->policy->booked : (struct ledger_progress){0};
}

void segment_note_progress(struct segment *segment, struct ledger_progress progress)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&segment->room_lock);
    segment->policy->booked = progress;
}

bool segment_is_removed(const struct segment *segment)
{
    struct stat status;
    return segment->path && fstat(segment->file, &status) == 0 && status.st_nlink == 0;
}

/* The segment's clock starts near zero, as after a boot, and keeps step with whole seconds. */
void segment_set_time(struct segment *segment, uint64_t unix_ns)
{
    /* An odd second, since 0 means not yet set. It may wrap below zero. */
    if (!segment->virtual_epoch_ns)
        segment->virtual_epoch_ns = ((unix_ns / NS_PER_SECOND - 2) | 1) * NS_PER_SECOND;
    clock_set(&segment_worker(segment)->clock, unix_ns - segment->virtual_epoch_ns, unix_ns);
}

void segment_tend(struct segment *segment)
{
    keeper_round(segment->keeper);
}
