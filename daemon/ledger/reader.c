/* Runs queries, and keeps long reports while their pages are fetched. */
#include "daemon/ledger/reader.h"

#include <stdatomic.h>

#include "daemon/ledger/changes.h"
#include "daemon/ledger/report.h"

enum {
    KEPT_REPORTS = 4,
    KEPT_SECONDS = 60,
    STEPS_BETWEEN_STOP_CHECKS = 100000,
    AUDIT_CHUNK_BYTES = 4096,
    /* A report's cursor is its number and then a row. It stays exact as a JSON number. */
    CURSOR_ROW_BITS = 21,
};

struct kept_report {
    struct report *report;
    uint32_t number;
    int64_t used_us;
};

struct reader {
    struct database *database;
    struct segment *segment;
    struct job_outlet outlet;
    GThread *thread;
    GAsyncQueue *jobs; /* the reader itself marks the end */
    GBytes *zone;      /* under the queue's lock */
    atomic_bool stopping;
    struct kept_report kept[KEPT_REPORTS];
};

static void drop_report(struct kept_report *kept)
{
    report_free(kept->report);
    *kept = (struct kept_report){0};
}

static void drop_reports_used_before(struct reader *reader, int64_t before_us)
{
    for (int i = 0; i < KEPT_REPORTS; i++)
        if (reader->kept[i].used_us < before_us)
            drop_report(&reader->kept[i]);
}

static struct kept_report *make_report(struct reader *reader, struct job *job)
{
    g_async_queue_lock(reader->jobs);
    g_autoptr(GBytes) zone = g_bytes_ref(reader->zone);
    g_async_queue_unlock(reader->jobs);
    const struct zone *table = job->query->zone ? job->query->zone : g_bytes_get_data(zone, NULL);
    struct report *report =
        report_make(reader->database, reader->segment, job->query, table, &job->outcome);
    if (!report)
        return NULL;
    struct kept_report *oldest = reader->kept;
    for (int i = 1; i < KEPT_REPORTS; i++)
        if (reader->kept[i].used_us < oldest->used_us)
            oldest = &reader->kept[i];
    drop_report(oldest);
    *oldest = (struct kept_report){.report = report, .number = g_random_int() | 1};
    return oldest;
}

static struct kept_report *find_report(struct reader *reader, struct job *job)
{
    for (int i = 0; i < KEPT_REPORTS; i++)
        if (reader->kept[i].report &&
            reader->kept[i].number == job->query->page.cursor >> CURSOR_ROW_BITS)
            return &reader->kept[i];
    outcome_fail(&job->outcome, SLOTGATE_ERROR_INVALID,
                 "the rest of that report is no longer kept; ask for it again from the start");
    return NULL;
}

static void answer_report(struct reader *reader, struct job *job)
{
    const struct page_query *page = &job->query->page;
    struct kept_report *kept = page->cursor ? find_report(reader, job) : make_report(reader, job);
    if (!kept)
        return;
    size_t first = page->cursor & ((1 << CURSOR_ROW_BITS) - 1);
    job->answer.more = report_page(reader->database, kept->report, first, page->most, job->page);
    kept->used_us = g_get_monotonic_time();
    if (job->answer.more)
        job->answer.cursor = (uint64_t)kept->number << CURSOR_ROW_BITS | (first + job->page->len);
    else
        drop_report(kept);
}

static void answer_export(struct reader *reader, struct job *job)
{
    const struct page_query *page = &job->query->page;
    if (page->has_key && page->key.tier == TIER_IP) {
        outcome_fail(&job->outcome, SLOTGATE_ERROR_INVALID,
                     "line items hold no IP; name a token, user, pool, channel or model");
        return;
    }
    job->answer.rolled_up_through = (uint64_t)items_rolled_up_through(reader->database);
    job->answer.more = items_export(reader->database, page, job->page, &job->answer.cursor);
}

static void answer_audit(struct reader *reader, struct job *job)
{
    job->strings = g_string_chunk_new(AUDIT_CHUNK_BYTES);
    job->answer.more = changes_audit(reader->database, &job->query->page, job->page, job->strings,
                                     &job->answer.cursor);
}

static void answer(struct reader *reader, struct job *job)
{
    g_autoptr(GError) error = NULL;
    database_begin_reading(reader->database);
    if (job->kind == JOB_REPORT)
        answer_report(reader, job);
    else if (job->kind == JOB_EVENTS)
        job->answer.more =
            events_find(reader->database, job->event_query, job->page, &job->answer.cursor);
    else if (job->kind == JOB_EXPORT)
        answer_export(reader, job);
    else
        answer_audit(reader, job);
    if (!database_end(reader->database, &error))
        outcome_fail(&job->outcome, SLOTGATE_ERROR_SYSTEM, "%s", error->message);
}

static void *run(void *context)
{
    struct reader *reader = context;
    const int64_t kept_us = (int64_t)KEPT_SECONDS * G_USEC_PER_SEC;
    for (void *next; (next = g_async_queue_timeout_pop(reader->jobs, kept_us)) != reader;) {
        drop_reports_used_before(reader, g_get_monotonic_time() - kept_us);
        struct job *job = next;
        if (!job)
            continue;
        if (reader->stopping)
            outcome_fail(&job->outcome, SLOTGATE_ERROR_SYSTEM, "the daemon is stopping");
        else
            answer(reader, job);
        GQueue finished = G_QUEUE_INIT;
        g_queue_push_tail_link(&finished, &job->link);
        reader->outlet.take(&finished, reader->outlet.context);
    }
    return NULL;
}

static int is_stopping(void *context)
{
    struct reader *reader = context;
    return reader->stopping;
}

struct reader *reader_start(const char *path, struct segment *segment, GBytes *zone,
                            struct job_outlet outlet, GError **error)
{
    struct database *database = database_open(path, SQLITE_OPEN_READONLY, error);
    if (!database)
        return NULL;
    struct reader *reader = g_new0(struct reader, 1);
    reader->database = database;
    reader->segment = segment;
    reader->outlet = outlet;
    reader->jobs = g_async_queue_new();
    reader->zone = g_bytes_ref(zone);
    entry_define_visit(database);
    sqlite3_progress_handler(database_handle(database), STEPS_BETWEEN_STOP_CHECKS, is_stopping,
                             reader);
    reader->thread = g_thread_new("ledger-reader", run, reader);
    return reader;
}

void reader_set_zone(struct reader *reader, GBytes *zone)
{
    g_async_queue_lock(reader->jobs);
    g_bytes_unref(reader->zone);
    reader->zone = g_bytes_ref(zone);
    g_async_queue_unlock(reader->jobs);
}

void reader_submit(struct reader *reader, struct job *job)
{
    g_async_queue_push(reader->jobs, job);
}

void reader_stop(struct reader *reader)
{
    reader->stopping = true;
    g_async_queue_push(reader->jobs, reader);
    g_thread_join(reader->thread);
    drop_reports_used_before(reader, INT64_MAX);
    g_async_queue_unref(reader->jobs);
    g_bytes_unref(reader->zone);
    database_close(reader->database);
    g_free(reader);
}
