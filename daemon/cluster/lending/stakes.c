/* Schedules the stakes. Only counters in use have one; the rest lie in the segment. */
#include "daemon/cluster/lending/stakes.h"

#include "daemon/segment/inspect.h"

enum { VISITS_MAX = 1024, SCAN_SLOTS = 2048, BACKLOG_MAX = 4 * ASKS_MAX };
/* A scan finds what a kill or a change of policy has left untold. A report keeps keys from
 * expiring. */
#define SCAN_INTERVAL_NS (60 * NS_PER_SECOND)
#define REPORT_INTERVAL_NS (86400 * NS_PER_SECOND)

struct entry {
    struct share_place place;
    struct stake stake;
    struct counter_name listed_as;
    uint64_t due;
    GSequenceIter *turn;
    GList link;
    enum urgency queued;
    bool is_out;
};

struct stakes {
    struct segment *segment;
    struct stake_terms *terms;
    void (*changed)(const struct key *, void *);
    void *context;

    GHashTable *by_cell, *by_name;
    GSequence *schedule;
    GQueue queues[URGENCY_TRIP + 1];
    struct entry *out[ASKS_MAX];

    struct share_cursor cursor;
    bool is_scanning, scan_reports;
    uint32_t scanned_revision;
    uint64_t scan_at, slice_at, report_at, thorough_at;
    size_t unreported;
    struct stakes_counts counts;
};

static guint hash_name(const void *name)
{
    guint hash;
    memcpy(&hash, name, sizeof hash);
    return hash;
}

static gboolean names_match(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct counter_name)) == 0;
}

static int compare_due(const void *a, const void *b, void *context G_GNUC_UNUSED)
{
    uint64_t first = ((const struct entry *)a)->due, second = ((const struct entry *)b)->due;
    return (first > second) - (first < second);
}

static void schedule(struct stakes *stakes, struct entry *entry, uint64_t due)
{
    entry->due = due;
    if (entry->turn)
        g_sequence_sort_changed(entry->turn, compare_due, NULL);
    else
        entry->turn = g_sequence_insert_sorted(stakes->schedule, entry, compare_due, NULL);
}

static void enqueue(struct stakes *stakes, struct entry *entry, enum urgency urgency)
{
    if (entry->queued)
        g_queue_unlink(&stakes->queues[entry->queued], &entry->link);
    if ((entry->queued = urgency))
        g_queue_push_tail_link(&stakes->queues[urgency], &entry->link);
}

static void unlist(struct stakes *stakes, struct entry *entry)
{
    if (g_hash_table_lookup(stakes->by_name, &entry->listed_as) == entry)
        g_hash_table_remove(stakes->by_name, &entry->listed_as);
}

static void list_by_name(struct stakes *stakes, struct entry *entry)
{
    if (names_match(&entry->listed_as, &entry->stake.name))
        return;
    unlist(stakes, entry);
    entry->listed_as = entry->stake.name;
    g_hash_table_replace(stakes->by_name, &entry->listed_as, entry);
}

static void remove_entry(struct stakes *stakes, struct entry *entry)
{
    stakes->unreported -= entry->stake.owes_report;
    enqueue(stakes, entry, URGENCY_NONE);
    if (entry->turn)
        g_sequence_remove(entry->turn);
    unlist(stakes, entry);
    g_hash_table_remove(stakes->by_cell, GUINT_TO_POINTER(entry->place.cell));
}

static bool open_share(struct stakes *stakes, struct share_place place, struct share *share)
{
    bool opened = share_open(stakes->segment, place, share);
    stakes->terms->now = share->worker->now;
    stakes->terms->unix_seconds = worker_unix_seconds(share->worker);
    return opened;
}

static void look(struct stakes *stakes, struct entry *entry, struct share *share)
{
    bool was_on_trip = entry->stake.trip_began;
    stake_look(&entry->stake, share, stakes->terms);
    stakes->counts.trips += !was_on_trip && entry->stake.trip_began;
    list_by_name(stakes, entry);
}

/* A loan is let go only if workers were marking it already when its counter was read. Looks fall on
 * whole ticks, so that they come together. */
static void plan(struct stakes *stakes, struct entry *entry, struct share *share)
{
    const struct stake_terms *terms = stakes->terms;
    if (!entry->is_out && !share->is_polled && stake_is_settled(&entry->stake, share, terms) &&
        share_unwatch(share)) {
        remove_entry(stakes, entry);
        return;
    }
    enum urgency urgency =
        entry->is_out ? URGENCY_NONE : stake_urgency(&entry->stake, share, terms);
    if (urgency > entry->queued)
        enqueue(stakes, entry, urgency);
    uint64_t pause_ns = stake_pause_ns(&entry->stake, share, terms), due = terms->now + pause_ns;
    share_watch(share, pause_ns <= TICK_NS);
    schedule(stakes, entry, pause_ns < TICK_NS ? due : due - due % TICK_NS);
}

static void visit(struct stakes *stakes, struct entry *entry)
{
    struct share share;
    if (open_share(stakes, entry->place, &share)) {
        look(stakes, entry, &share);
        plan(stakes, entry, &share);
        share_close(&share);
    } else if (entry->is_out) {
        schedule(stakes, entry, stakes->terms->now + TICK_NS);
    } else {
        remove_entry(stakes, entry);
    }
}

static struct entry *obtain_entry(struct stakes *stakes, struct share_place place,
                                  const struct share *share)
{
    struct entry *entry = g_hash_table_lookup(stakes->by_cell, GUINT_TO_POINTER(place.cell));
    if (entry)
        return entry;
    entry = g_new0(struct entry, 1);
    entry->place = place;
    entry->link.data = entry;
    stake_start(&entry->stake, share, stakes->terms);
    g_hash_table_insert(stakes->by_cell, GUINT_TO_POINTER(place.cell), entry);
    return entry;
}

static void on_wanted(struct share_place place, void *context)
{
    struct stakes *stakes = context;
    struct share share;
    if (!open_share(stakes, place, &share))
        return;
    struct entry *entry = obtain_entry(stakes, place, &share);
    entry->stake.demand.last_at = stakes->terms->now;
    look(stakes, entry, &share);
    plan(stakes, entry, &share);
    share_close(&share);
}

static void owe_report(struct stakes *stakes, struct entry *entry)
{
    stakes->unreported += !entry->stake.owes_report;
    entry->stake.owes_report = entry->stake.must_tell = true;
    entry->stake.agrees_on_first_use = false;
}

static void on_scanned(struct share_place place, void *context)
{
    struct stakes *stakes = context;
    struct share share;
    if (!open_share(stakes, place, &share))
        return;
    bool reports =
        stakes->scan_reports && (share.is_watched || share.taken || share.used_elsewhere);
    if (reports || share.is_watched || !share.is_at_rest) {
        struct entry *entry = obtain_entry(stakes, place, &share);
        if (reports)
            owe_report(stakes, entry);
        look(stakes, entry, &share);
        plan(stakes, entry, &share);
    }
    share_close(&share);
}

static void on_adopted(struct share_place place, void *context)
{
    struct stakes *stakes = context;
    if (share_is_watched(stakes->segment, place))
        on_scanned(place, stakes);
}

struct stakes *stakes_new(struct segment *segment, struct stake_terms *terms,
                          void (*changed)(const struct key *, void *), void *context)
{
    struct stakes *stakes = g_new(struct stakes, 1);
    *stakes = (struct stakes){
        .segment = segment,
        .terms = terms,
        .changed = changed,
        .context = context,
        .by_cell = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .by_name = g_hash_table_new(hash_name, names_match),
        .schedule = g_sequence_new(NULL),
        .report_at = segment_worker(segment)->now + REPORT_INTERVAL_NS,
    };
    for (struct share_cursor cursor = {0};
         shares_scan(segment, &cursor, SCAN_SLOTS, on_adopted, stakes);)
        continue;
    return stakes;
}

void stakes_free(struct stakes *stakes)
{
    g_sequence_free(stakes->schedule);
    g_hash_table_unref(stakes->by_name);
    g_hash_table_unref(stakes->by_cell);
    g_free(stakes);
}

static void begin_scan(struct stakes *stakes, bool reports)
{
    const struct worker *worker = segment_worker(stakes->segment);
    stakes->cursor = (struct share_cursor){0};
    stakes->is_scanning = true;
    stakes->scan_reports = reports;
    stakes->scanned_revision = worker->revision;
    stakes->report_at = reports ? worker->now + REPORT_INTERVAL_NS : stakes->report_at;
}

void stakes_begin_report(struct stakes *stakes)
{
    begin_scan(stakes, true);
}

bool stakes_are_reporting(const struct stakes *stakes)
{
    return stakes->unreported || (stakes->is_scanning && stakes->scan_reports);
}

/* A report goes as fast as Redis takes it, and any other scan a slice a tick. Returns whether it
 * could go on at once. */
static bool scan(struct stakes *stakes, const struct worker *worker)
{
    uint64_t now = worker->now;
    if (!stakes->is_scanning &&
        (now >= stakes->scan_at || worker->revision != stakes->scanned_revision))
        begin_scan(stakes, now >= stakes->report_at);
    if (!stakes->is_scanning || stakes->queues[URGENCY_ROUTINE].length > BACKLOG_MAX ||
        (!stakes->scan_reports && now < stakes->slice_at))
        return false;
    stakes->slice_at = now + TICK_NS / 2;
    stakes->scan_at = now + SCAN_INTERVAL_NS;
    stakes->is_scanning =
        shares_scan(stakes->segment, &stakes->cursor, 4 * SCAN_SLOTS, on_scanned, stakes);
    return stakes->is_scanning && stakes->scan_reports;
}

static struct entry *first_due(const struct stakes *stakes)
{
    GSequenceIter *first = g_sequence_get_begin_iter(stakes->schedule);
    return g_sequence_iter_is_end(first) ? NULL : g_sequence_get(first);
}

uint64_t stakes_tend(struct stakes *stakes)
{
    uint64_t now = stakes->terms->now = segment_worker(stakes->segment)->now;
    bool thoroughly = now >= stakes->thorough_at;
    stakes->thorough_at = thoroughly ? now + NS_PER_SECOND : stakes->thorough_at;
    shares_visit_wanted(stakes->segment, thoroughly, on_wanted, stakes);
    struct entry *entry;
    for (unsigned visits = 0;
         visits < VISITS_MAX && (entry = first_due(stakes)) && entry->due <= now; visits++)
        visit(stakes, entry);
    if (scan(stakes, segment_worker(stakes->segment)))
        return now;
    entry = first_due(stakes);
    return MIN(entry ? entry->due : UINT64_MAX, now - now % TICK_NS + TICK_NS);
}

void stakes_hear(struct stakes *stakes, const struct counter_name *name,
                 const struct notice *notice)
{
    struct entry *entry = g_hash_table_lookup(stakes->by_name, name);
    stakes->terms->now = segment_worker(stakes->segment)->now;
    uint64_t due = entry ? stake_hear(&entry->stake, notice, stakes->terms) : UINT64_MAX;
    if (entry && due < entry->due)
        schedule(stakes, entry, due);
    stakes->counts.recalls += due != UINT64_MAX && notice->need > 0;
}

void stakes_cut_back(struct stakes *stakes, enum cut cut)
{
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, stakes->by_cell);
    for (struct entry *entry; g_hash_table_iter_next(&entries, NULL, (void **)&entry);) {
        struct share share;
        if (!open_share(stakes, entry->place, &share))
            continue;
        look(stakes, entry, &share);
        if (cut == CUT_QUIET) {
            demand_end_if_quiet(&entry->stake.demand, stakes->terms->now);
            entry->stake.must_tell = true;
        } else {
            stake_cut_back(&entry->stake, &share, cut == CUT_LAPSED);
        }
        share_close(&share);
        schedule(stakes, entry, stakes->terms->now);
    }
}

void stakes_ask(struct stakes *stakes, struct batch *batch)
{
    for (enum urgency urgency = URGENCY_TRIP; urgency; urgency--) {
        for (struct entry *entry;
             batch->count < ASKS_MAX && (entry = g_queue_peek_head(&stakes->queues[urgency]));) {
            struct share share;
            enqueue(stakes, entry, URGENCY_NONE);
            if (!open_share(stakes, entry->place, &share))
                continue;
            look(stakes, entry, &share);
            stake_ask(&entry->stake, &share, stakes->terms, &batch->names[batch->count],
                      &batch->asks[batch->count]);
            share_close(&share);
            entry->is_out = true;
            stakes->out[batch->count++] = entry;
        }
    }
}

/* An answer for a period that has ended meanwhile is of no use. */
static void answer_one(struct stakes *stakes, struct entry *entry, const struct counter_name *name,
                       const struct ask *ask, const struct answer *answer, bool has_lapsed)
{
    struct stake *stake = &entry->stake;
    struct share share;
    if (!open_share(stakes, entry->place, &share))
        return;
    look(stakes, entry, &share);
    uint64_t used_elsewhere = share.used_elsewhere;
    stakes->unreported -= stake->owes_report;
    if (answer && (ask->kind == KIND_FIRST_USE || names_match(name, &stake->name)))
        stake_answer(stake, &share, stakes->terms, ask, answer, has_lapsed);
    else
        stake->must_tell = true;
    stakes->unreported += stake->owes_report;
    if (ask->kind == KIND_QUOTA && share.used_elsewhere != used_elsewhere)
        stakes->changed(&share.key, stakes->context);
    look(stakes, entry, &share);
    plan(stakes, entry, &share);
    share_close(&share);
}

void stakes_answer(struct stakes *stakes, const struct batch *batch, const struct answer *answers,
                   bool has_lapsed)
{
    for (size_t i = 0; i < batch->count; i++) {
        stakes->out[i]->is_out = false;
        answer_one(stakes, stakes->out[i], &batch->names[i], &batch->asks[i],
                   answers ? &answers[i] : NULL, has_lapsed);
    }
}

struct stakes_counts stakes_count(const struct stakes *stakes)
{
    struct stakes_counts counts = stakes->counts;
    counts.watched = g_hash_table_size(stakes->by_cell);
    return counts;
}
