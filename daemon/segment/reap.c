/* Ends and frees what dead, stopped and finished workers have left. */
#include "daemon/segment/reap.h"

#include "client/engine/pool.h"

/* Holding a record's lock proves that its thread is gone, and keeps a new one out meanwhile. */
void reap_workers(struct segment *segment)
{
    for (uint32_t i = 0; i < segment_worker_count(segment->header); i++) {
        struct worker_record *record = &segment->header->workers[i];
        if (!record->attached || !attachment_lock_record(segment->workers_file, i, true))
            continue;
        record->hazard_mask = 0;
        record->lease_hazard = 0;
        record->attached = false;
        attachment_lock_record(segment->workers_file, i, false);
    }
}

static bool owner_is_gone(const struct worker *worker, const struct lease *lease)
{
    uint32_t index = lease->state.owner % WORKERS_MAX;
    struct worker_record *record = &worker->header->workers[index];
    return !record->attached || worker_identity(index, record->incarnation) != lease->state.owner;
}

/* A worker killed between a claim and its count goes unseen, so scan once a second anyway. */
bool reap_should_scan(const struct worker *worker, struct lease_watch *watch)
{
    uint64_t claimed = 0;
    for (uint32_t i = 0; i < segment_worker_count(worker->header); i++)
        claimed += worker->header->workers[i].leases_claimed;
    if (!watch->busy && claimed == watch->claimed && worker->now < watch->scan_by)
        return false;
    *watch = (struct lease_watch){claimed, worker->now + NS_PER_SECOND, false};
    return true;
}

GHashTable *reap_guarded_leases(const struct worker *worker)
{
    GHashTable *guarded = g_hash_table_new(NULL, NULL);
    atomic_thread_fence(memory_order_seq_cst);
    for (uint32_t i = 0; i < segment_worker_count(worker->header); i++) {
        segment_ref ref = worker->header->workers[i].lease_hazard;
        if (ref && worker->header->workers[i].attached)
            g_hash_table_add(guarded, worker_place(worker, ref));
    }
    return guarded;
}

static void free_if_orphaned_extension(const struct worker *worker, struct lease *extension)
{
    if (extension->state.phase != PHASE_EXTENSION)
        return;
    uint64_t serial = extension->record->requests;
    if (lease_index_of(serial) < lease_room(worker)) {
        struct lease parent = lease_at(worker, lease_index_of(serial));
        if (parent.state.phase != PHASE_FREE && parent.state.phase != PHASE_EXTENSION &&
            parent.state.generation == lease_generation_of(serial))
            return;
    }
    lease_change(extension, (union lease_state){.generation = extension->state.generation});
}

void reap_free(const struct worker *worker, struct lease *lease, GHashTable *guarded)
{
    if (g_hash_table_contains(guarded, lease->record))
        return;
    uint32_t extensions[LEASE_HOLDS_MAX / LEASE_HOLDS], count = 0;
    for (const struct lease_record *record = lease->record;
         count < G_N_ELEMENTS(extensions) &&
         (record = worker_block(worker, record->more, sizeof *record));)
        extensions[count++] = lease_index_of(record->serial);
    lease_free(worker, lease);
    while (count--) {
        if (!lease_exists(worker, extensions[count]))
            continue;
        struct lease extension = lease_at(worker, extensions[count]);
        free_if_orphaned_extension(worker, &extension);
    }
}

/* Returns whether the lease is only left to be freed. */
static bool reap_lease(struct segment *segment, const struct worker *worker, struct lease *lease)
{
    enum lease_phase phase = lease->state.phase;
    bool orphaned = phase <= PHASE_OPEN && owner_is_gone(worker, lease);
    bool is_over = orphaned || (phase != PHASE_CLAIMED && phase <= PHASE_OPEN &&
                                lease->record->expires_at_ns <= worker->now);
    if (phase == PHASE_CLAIMED && orphaned)
        lease_change(lease, (union lease_state){.generation = lease->state.generation});
    /* Whether its next hold was taken is in doubt, so all are taken, and all given back. */
    else if (phase == PHASE_OPENING && is_over)
        lease_abort(worker, lease, lease->state.hold_count);
    else if (phase == PHASE_OPEN && is_over && lease_end(worker, lease, NULL))
        ++*(orphaned ? &segment->leases_orphaned : &segment->leases_expired);
    else if (phase == PHASE_ENDED || phase == PHASE_ABORTED)
        lease_finish(worker, lease);
    else
        free_if_orphaned_extension(worker, lease);
    return phase == PHASE_ABORTED || phase == PHASE_BOOKED;
}

void reap_leases(struct segment *segment, struct worker *worker, struct lease_watch *watch)
{
    if (!reap_should_scan(worker, watch))
        return;
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&segment->reap_lock);
    g_autoptr(GArray) spent = g_array_new(false, false, sizeof(struct lease));
    struct lease lease;
    for (uint64_t index = 0; reap_next_lease(worker, &index, UINT64_MAX, &lease);) {
        watch->busy = true;
        if (reap_lease(segment, worker, &lease))
            g_array_append_val(spent, lease);
    }
    g_autoptr(GHashTable) guarded = reap_guarded_leases(worker);
    for (guint i = 0; i < spent->len; i++)
        reap_free(worker, &g_array_index(spent, struct lease, i), guarded);
}

bool reap_next_lease(const struct worker *worker, uint64_t *index, uint64_t end,
                     struct lease *lease)
{
    for (end = MIN(end, lease_room(worker)); *index < end;) {
        uint64_t at = *index;
        const struct extent *extent = pool_extent_of(&worker->policy->geometry.leases, &at);
        const _Atomic uint64_t *states = worker_place(worker, extent->marks);
        for (; at < extent->count && *index < end; at++) {
            union lease_state state = {atomic_load_explicit(&states[at], memory_order_relaxed)};
            ++*index;
            if (state.phase != PHASE_FREE && (*lease = lease_at(worker, *index - 1)).state.phase)
                return true;
        }
    }
    return false;
}
