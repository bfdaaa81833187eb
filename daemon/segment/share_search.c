/* Finds the loans that need the daemon's attention. */
#include "daemon/segment/shares.h"

#include "client/engine/loan.h"
#include "client/engine/quota.h"
#include "daemon/segment/inspect.h"

struct search {
    struct segment *segment;
    GArray *found; /* struct share_place */
};

/* Visited afterwards, since a visit may bring this thread to another policy. */
static void visit_found(GArray *found, share_visitor *visit, void *context)
{
    for (guint i = 0; i < found->len; i++)
        visit(g_array_index(found, struct share_place, i), context);
}

/* A loan is watched before its mark goes, so the keeper leaves it alone throughout. */
static void take_marked(const struct worker *worker, enum tier tier, struct pool_place place,
                        GArray *found)
{
    struct cell *loan = (struct cell *)place.block;
    if (shape_kind(loan->shape) == (enum kind)SHAPE_LOAN) {
        uint128 word = word_load(&loan->word);
        uint64_t stamp = tally_stamp(word) | LOAN_WATCHED;
        word_store(&loan->word, tally_make(tally_value(word), tally_label(word), stamp));
        struct share_place where = {worker_ref(worker, loan), tier};
        g_array_append_val(found, where);
    }
    uint8_t wanted = MARK_WANTED;
    atomic_compare_exchange_strong(place.mark, &wanted, MARK_TAKEN);
}

static void search_marks(const struct worker *worker, enum tier tier, const struct extent *extent,
                         GArray *found)
{
    const char *marks = worker_place(worker, extent->marks), *end = marks + extent->count;
    for (const char *at = marks; (at = memchr(at, MARK_WANTED, (size_t)(end - at))); at++)
        take_marked(worker, tier,
                    pool_place_in(worker, extent, (uint64_t)(at - marks), sizeof(struct cell)),
                    found);
}

void shares_visit_wanted(struct segment *segment, bool thoroughly, share_visitor *visit,
                         void *context)
{
    const struct worker *worker = segment_worker(segment);
    if (!thoroughly && !worker->header->wanted_tiers)
        return;
    uint32_t tiers = atomic_exchange(&worker->header->wanted_tiers, 0);
    g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct share_place));
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        const struct pool *pool = pool_of(worker, tier, POOL_CELLS);
        for (uint32_t i = 0; (thoroughly || tiers >> tier & 1) && i < pool_extent_count(pool); i++)
            search_marks(worker, tier, &pool->extents[i], found);
    }
    visit_found(found, visit, context);
}

/* Usage counts for the cluster even with no limit here, since another host may know of a plan. */
static bool needs_loan(const struct worker *worker, const struct subject *subject,
                       struct cell *cell)
{
    uint32_t shape = *(volatile uint32_t *)&cell->shape;
    if (!subject_is_quota_shape(shape))
        return false;
    const struct policy_limit *limit = subject_limit_for(subject, shape);
    uint128 used = word_load(&cell->word);
    return (!limit || limit->flags & LIMIT_SHARED) &&
           (tally_value(used) || tally_value(word_load(&cell->quota.held))) &&
           quota_end_of(cell, tally_label(used)) > worker_unix_seconds(worker) &&
           !loan_find(worker, subject->party->slot, shape);
}

static void search_key(const struct key *key, void *context)
{
    struct search *search = context;
    struct worker *worker = segment_worker(search->segment);
    struct subject subject;
    subject_open(worker, key, false, &subject);
    struct key_slot *slot = subject.party->slot;
    unsigned steps = 0;
    for (struct cell *cell = NULL; slot && (cell = table_next_cell(worker, slot, cell, &steps));) {
        struct cell *loan = cell;
        if (needs_loan(worker, &subject, cell))
            loan = table_obtain_cell(worker, key->tier, slot, loan_shape_of(cell->shape), 0);
        if (!loan || shape_kind(loan->shape) != (enum kind)SHAPE_LOAN ||
            (shape_kind(loan_counter_shape(loan->shape)) != KIND_QUOTA &&
             !(tally_stamp(word_load(&loan->word)) & LOAN_WATCHED)))
            continue;
        struct share_place place = {worker_ref(worker, loan), key->tier};
        g_array_append_val(search->found, place);
    }
    worker_leave(worker);
}

bool shares_scan(struct segment *segment, struct share_cursor *cursor, size_t slots,
                 share_visitor *visit, void *context)
{
    g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct share_place));
    struct search search = {segment, found};
    if (cursor->tier < TIER_COUNT &&
        !inspect_keys(segment, cursor->tier, &cursor->slot, slots, search_key, &search))
        *cursor = (struct share_cursor){cursor->tier + 1, 0};
    visit_found(found, visit, context);
    return cursor->tier < TIER_COUNT;
}
