/* Counts the open leases of each model and channel. */
#include "daemon/segment/inspect.h"

#include "client/engine/table.h"
#include "daemon/segment/reap.h"

/* Each lease read is a cache miss, so past this many only every so many are. */
enum { LEASES_READ_MAX = 8192 };

struct holder {
    segment_ref slot;
    uint64_t leases;
};

static int by_leases(const void *one, const void *other)
{
    const struct holder *a = one, *b = other;
    return (a->leases < b->leases) - (a->leases > b->leases);
}

static void count_lease(GArray *holders, GHashTable *places, segment_ref slot, uint64_t weight)
{
    guint place = GPOINTER_TO_UINT(g_hash_table_lookup(places, GSIZE_TO_POINTER(slot)));
    if (place == 0) {
        struct holder holder = {slot, 0};
        place = g_array_append_val(holders, holder)->len;
        g_hash_table_insert(places, GSIZE_TO_POINTER(slot), GUINT_TO_POINTER(place));
    }
    g_array_index(holders, struct holder, place - 1).leases += weight;
}

void inspect_concurrency(struct segment *segment, enum tier tier, uint64_t leases_open, size_t most,
                         concurrency_visitor *visit, void *context)
{
    const struct worker *worker = segment_worker(segment);
    g_autoptr(GArray) holders = g_array_new(false, false, sizeof(struct holder));
    g_autoptr(GHashTable) places = g_hash_table_new(NULL, NULL);
    uint64_t stride = 1 + leases_open / LEASES_READ_MAX, index = 0, to_pass = 0;
    struct lease lease;
    while (leases_open && reap_next_lease(worker, &index, UINT64_MAX, &lease)) {
        if (lease.state.phase != PHASE_OPEN)
            continue;
        leases_open--;
        if (to_pass-- > 0)
            continue;
        /* At random, as leases may take turns among the models. */
        to_pass = stride > 1 ? g_random_int() % (2 * stride - 1) : 0;
        segment_ref slot = *lease_key(lease.record, tier);
        if (slot)
            count_lease(holders, places, slot, stride);
    }
    g_array_sort(holders, by_leases);
    for (guint i = 0; i < MIN(holders->len, most); i++) {
        const struct holder *holder = &g_array_index(holders, struct holder, i);
        struct key key;
        if (table_read_key(worker, tier, worker_slot(worker, holder->slot), &key))
            visit(tier, &key.name, holder->leases, context);
    }
}
