/* The copy is made while workers go on. They are then stopped for as long as it takes to bring it
 * up to date, and sent across. A call that outlasts that finds the old segment sealed when it ends,
 * and is made again in the new one. */
#include "daemon/segment/move.h"

#include "client/engine/lease.h"
#include "daemon/log.h"
#include "daemon/segment/carry.h"
#include "daemon/segment/copy.h"
#include "daemon/segment/files.h"
#include "daemon/segment/room.h"

enum { CALLS_END_WITHIN_US = 1000, PASSES_MAX = 64 };

/* No key is left behind, whatever the new capacity. */
static struct segment_needs needs_with_live(struct segment *segment,
                                            const struct segment_needs *needs)
{
    const struct worker *worker = segment_worker(segment);
    struct segment_needs all = *needs;
    all.leases = MAX(all.leases, (uint32_t)lease_room(worker));
    for (enum tier tier = 0; tier < TABLE_COUNT; tier++) {
        all.tiers[tier].keys =
            MAX(all.tiers[tier].keys, (uint32_t)room_used(worker, tier, POOL_KEYS));
        all.tiers[tier].cells = MAX(all.tiers[tier].cells, room_used(worker, tier, POOL_CELLS));
    }
    return all;
}

bool move_is_due(struct segment *segment, const struct segment_needs *needs)
{
    const struct geometry *geometry = &segment->policy->geometry;
    if (geometry->layout != ROOM_LAYOUT)
        return true;
    if (room_suits(geometry, needs))
        return false;
    struct segment_needs all = needs_with_live(segment, needs);
    return !room_suits(geometry, &all);
}

/* Fails if a worker has given up waiting, and so has opened the segment again. */
static bool advance(struct segment *segment, enum move_stage from, enum move_stage to,
                    GError **error)
{
    uint32_t stage = from;
    if (atomic_compare_exchange_strong(&segment->header->move_stage, &stage, to))
        return true;
    g_set_error(error, SEGMENT_ERROR, 0, "the daemon was held up, and the workers went on");
    return false;
}

static bool settle_copy(struct copy *copy, GError **error)
{
    bool has_changed = true;
    for (unsigned passes = 0; has_changed && passes < PASSES_MAX; passes++)
        if (!copy_pass(copy, &has_changed, error))
            return false;
    if (has_changed)
        g_set_error(error, SEGMENT_ERROR, 0, "something goes on writing to the segment");
    return !has_changed;
}

/* No worker has revision 0, so each looks at the stage before its next call. */
static bool stop_and_copy(struct segment *segment, struct segment *next, struct copy *copy,
                          GError **error)
{
    segment->header->move_stage = MOVE_STOPPING;
    segment->header->revision = 0;
    g_usleep(CALLS_END_WITHIN_US);
    if (!advance(segment, MOVE_STOPPING, MOVE_SEALED, error) || !settle_copy(copy, error))
        return false;
    copy_finish(copy);
    segment_write_header(next);
    return advance(segment, MOVE_SEALED, MOVE_DONE, error);
}

/* The second pass leaves less for the pause. */
static bool fill(struct segment *segment, struct segment *next, GError **error)
{
    next->policy->revision = segment->policy->revision;
    segment_revise(next);
    struct copy *copy = copy_new(segment, next);
    bool has_changed;
    bool filled = copy_pass(copy, &has_changed, error) && files_name_next(next, error) &&
                  copy_pass(copy, &has_changed, error);
    gint64 stopped_at = g_get_monotonic_time();
    filled =
        filled && stop_and_copy(segment, next, copy, error) && files_promote_next(segment, error);
    if (filled)
        log_line("moved to a segment of %.1f MiB; workers paused for %.1f ms",
                 (double)next->policy->geometry.backed_bytes / (1 << 20),
                 (double)(g_get_monotonic_time() - stopped_at) / 1000);
    copy_free(copy);
    return filled;
}

#define EXCHANGE(type, field)                                                                      \
    do {                                                                                           \
        type kept = segment->field;                                                                \
        segment->field = next->field;                                                              \
        next->field = kept;                                                                        \
    } while (0)

/* The daemon's own threads take records anew, among those that have been copied. */
static bool take_over(struct segment *segment, struct segment *next, GError **error)
{
    g_clear_pointer(&segment->gate, slotgate_close);
    g_clear_pointer(&next->gate, slotgate_close);
    EXCHANGE(struct policy *, policy);
    EXCHANGE(int, policy_file);
    EXCHANGE(int, file);
    if (!segment_open_gate(segment, error))
        return false;
    carry_rates(segment_worker(segment), next->policy);
    segment->has_left_file = true;
    segment->left_at = segment_worker(segment)->now;
    return true;
}

bool move_segment(struct segment *segment, const struct policy *policy,
                  const struct segment_needs *needs, GError **error)
{
    struct segment_needs all = needs_with_live(segment, needs);
    struct segment *next = segment_open_next(segment, error);
    bool moved = next && segment_publish(next, policy, &all, error) && fill(segment, next, error);
    /* Once workers have been sent across, only the next start can finish the move. */
    bool is_given_up = !moved && segment->header->move_stage != MOVE_DONE;
    if (is_given_up)
        segment_write_header(segment);
    moved = moved && take_over(segment, next, error);
    segment_close(next);
    if (is_given_up)
        files_remove_next(segment);
    return moved;
}
