/* Runs rounds: take the waiting jobs, book them with the ended leases, commit once, answer. Jobs
 * that arrive during one round's sync share the next. */
#include "daemon/ledger/writer.h"

#include "daemon/ledger/changes.h"
#include "daemon/ledger/consume.h"
#include "daemon/ledger/late.h"
#include "daemon/ledger/prune.h"
#include "daemon/ledger/rollup.h"
#include "daemon/ledger/tiers.h"
#include "daemon/ledger/time_slice.h"
#include "daemon/log.h"

enum {
    POLL_US = 20000,
    COUNTS_US = 500000,
    RETRY_US = 250000, /* after a failed commit */
    STALL_US = 3000000,
    /* A worker can find its lease ended a moment before the keeper has finished ending it. */
    LATE_PATIENCE_US = 100000,
    GATHER_US_MOST = 5000,
    CALLER_US = 10, /* about what it takes to answer a busy caller and read its next call */
    SHARE_LEAST = 32,
    MERGE_US_A_COUNTER = 100, /* some fifty times what merging it takes */
    MERGE_PAUSE_US_MOST = 2000000,
    ROUND_LEASES = 32768,
    BACKLOG_LEASES = 2048, /* after a round with this many, the next begins at once */
    ROUND_JOBS = 1024,     /* each consume holds a lease until its round ends */
    FINAL_ROUNDS = 64,
};

struct writer {
    GThread *thread;
    struct job_outlet outlet;

    GMutex lock; /* never held across a call to SQLite */
    GCond wake;
    GQueue waiting;
    guint expected; /* jobs that the next round waits a moment for */
    bool stopping;
    struct writer_settings settings;
    struct ledger_health health;
    int64_t round_ended_us, caught_up_us;

    /* The thread's own. */
    struct books *books;
    struct key_secret secret;
    GQueue patient; /* late settles whose estimate has not appeared yet */
    struct pruning pruning;
    int64_t next_round_us, next_counts_us, next_merge_us, gather_until_us;
    guint share; /* jobs that make a round worth its cost */
    bool has_upkeep;
};

struct round {
    GQueue jobs;
    struct writer_settings settings;
    int64_t began_us, jobs_us, commit_us;
    bool last;       /* the daemon is stopping */
    bool only_jobs;  /* leave the leases for the next */
    bool all_counts; /* take the counts although they are not due */
    size_t leases;
};

static void find_token(struct database *database, struct job *job)
{
    struct key token;
    job->answer.count = names_find_token(database, job->hex_prefix, &token);
    job->answer.token = job->answer.count ? job_keep(job, &token, sizeof token) : NULL;
}

static void await_lease(struct books *books, struct job *job)
{
    if (job->segment == segment_id(books->segment))
        books_take_lease(books, job->serial, 0);
    else
        outcome_fail(&job->outcome, SLOTGATE_ERROR_CLOSED,
                     "the lease's segment has been replaced, so it may not have been booked");
}

static void assign_tier(struct books *books, const struct job *job)
{
    tiers_assign(books->database, books->segment, job->tier);
    name_cache_clear(books->names);
}

static void do_job(struct writer *writer, struct job *job)
{
    struct books *books = writer->books;
    if (job->kind == JOB_CONSUME)
        consume_book(books, &writer->secret, &job->request, job->token, &job->usage, &job->outcome);
    else if (job->kind == JOB_RUN)
        job->work(books->database, job->context);
    else if (job->kind == JOB_AWAIT_LEASE)
        await_lease(books, job);
    else if (job->kind == JOB_SETTLE_LATE)
        late_settle(books, job->segment, job->serial, &job->usage, &job->outcome);
    else if (job->kind == JOB_STORE_CHANGE)
        changes_store(books, &job->change, &job->outcome);
    else if (job->kind == JOB_FORGET)
        changes_forget(books, &job->change, &job->outcome);
    else if (job->kind == JOB_ASSIGN_TIER)
        assign_tier(books, job);
    else if (job->kind == JOB_STORE_EVENTS)
        events_store(books->database, &job->batch);
    else if (job->kind == JOB_FIND_TOKEN)
        find_token(books->database, job);
}

static void fail_jobs(GQueue *jobs, const char *cause)
{
    for (GList *link = jobs->head; link; link = link->next) {
        struct job *job = link->data;
        if (job->outcome.in_segment)
            outcome_fail(&job->outcome, SLOTGATE_ERROR_TIMEOUT,
                         "the usage counts, but is not on disk yet (%s)", cause);
        else if (!job_is_for_reader(job))
            outcome_fail(&job->outcome, SLOTGATE_ERROR_SYSTEM,
                         "the ledger cannot be written (%s); send it again later", cause);
    }
}

/* Returns whether there is more to do. Sealing keeps pace with booking; folding takes its turn. */
static bool keep_up(struct writer *writer, const struct round *round)
{
    struct books *books = writer->books;
    while (rollup_seal(books->database, books->now_ms))
        continue;
    int64_t detail_ms = (int64_t)round->settings.detail_seconds * MS_PER_SECOND;
    int64_t before_ms = books->now_ms - detail_ms;
    bool folded = rollup_fold(books->database, books->segment, books->zone, before_ms);
    return prune_step(books, &writer->pruning, before_ms / MS_PER_SECOND) || folded;
}

/* With thousands of busy counters, fewer merges each update about as many rows. */
static void merge_totals(struct writer *writer, const struct round *round)
{
    int64_t counters = (int64_t)totals_merge(writer->books->totals);
    writer->next_merge_us =
        round->began_us + MIN(counters * MERGE_US_A_COUNTER, MERGE_PAUSE_US_MOST);
}

static void take_from_segment(struct writer *writer, struct round *round)
{
    struct books *books = writer->books;
    bool due = round->began_us >= writer->next_counts_us;
    round->leases = books_take_leases(books, ROUND_LEASES);
    bool wanted = round->all_counts || round->last;
    if (wanted || due)
        books_take_counts(books);
    if (wanted || (due && round->began_us >= writer->next_merge_us))
        merge_totals(writer, round);
    if (due) {
        writer->next_counts_us = round->began_us + COUNTS_US;
        ids_keep_up(books->ids, books->now_ms);
    }
    if (due || writer->has_upkeep)
        writer->has_upkeep = keep_up(writer, round);
}

static void add_counts(struct ledger_health *health, const struct batch_counts *counts)
{
    health->commits += counts->wrote;
    health->items += counts->items;
    health->estimated_items += counts->estimated_items;
    health->late_settles += counts->late_settles;
    health->repeated_ids += counts->repeated_ids;
    health->input_tokens += counts->input_tokens;
    health->output_tokens += counts->output_tokens;
    health->cost_nanodollars += counts->cost_nanodollars;
}

/* Busy callers come back as soon as they are answered. On a slow disk, starting without them would
 * split them into two groups that each pay for a sync, so the next round waits for them, about as
 * long as this commit took. On a fast disk two groups are better: one is booked while the other is
 * answered. Call it with the lock held. */
static void plan_next_round(struct writer *writer, const struct round *round)
{
    int64_t cost_us = writer->round_ended_us - round->began_us - round->jobs_us;
    writer->share = (guint)CLAMP(cost_us / CALLER_US, SHARE_LEAST, ROUND_JOBS);
    writer->expected = MIN(round->jobs.length + writer->waiting.length, writer->share);
    int64_t wait_us = MAX(round->commit_us, (int64_t)writer->expected * CALLER_US);
    writer->gather_until_us = writer->round_ended_us + MIN(wait_us, GATHER_US_MOST);
}

static void note_round(struct writer *writer, const struct round *round, const GError *error)
{
    struct ledger_health *health = &writer->health;
    if (error && !health->failing)
        log_line("the ledger cannot be written, so usage waits in the segment: %s", error->message);
    if (!error && health->failing)
        log_line("the ledger is being written again");

    g_mutex_lock(&writer->lock);
    writer->round_ended_us = g_get_monotonic_time();
    plan_next_round(writer, round);
    health->failing = error;
    if (error) {
        health->failed_commits++;
        g_strlcpy(health->last_error, error->message, sizeof health->last_error);
    } else {
        add_counts(health, &writer->books->counts);
        if (!round->only_jobs && round->leases < ROUND_LEASES)
            writer->caught_up_us = round->began_us;
    }
    g_mutex_unlock(&writer->lock);

    writer->next_round_us = error                             ? writer->round_ended_us + RETRY_US
                            : round->leases >= BACKLOG_LEASES ? 0
                                                              : round->began_us + POLL_US;
}

static void run_round(struct writer *writer, struct round *round)
{
    struct books *books = writer->books;
    g_autoptr(GError) error = NULL;
    round->began_us = g_get_monotonic_time();
    books_begin(books, g_get_real_time() / 1000, g_bytes_get_data(round->settings.zone, NULL));
    if (!round->only_jobs)
        take_from_segment(writer, round);
    int64_t working_us = g_get_monotonic_time();
    for (GList *link = round->jobs.head; link; link = link->next)
        do_job(writer, link->data);
    int64_t committing_us = g_get_monotonic_time();
    if (!books_commit(books, &error)) {
        fail_jobs(&round->jobs, error->message);
        writer->pruning = (struct pruning){0};
    }
    round->jobs_us = committing_us - working_us;
    round->commit_us = g_get_monotonic_time() - committing_us;
    note_round(writer, round, error);
}

/* Forgetting needs the key's leases released first, and its name out of the log afterwards. */
static void run_forgetting(struct writer *writer, struct round *round)
{
    sqlite3 *handle = database_handle(writer->books->database);
    run_round(writer, &(struct round){.settings = round->settings, .all_counts = true});
    round->only_jobs = true;
    sqlite3_exec(handle, "PRAGMA secure_delete = ON", NULL, NULL, NULL);
    run_round(writer, round);
    sqlite3_exec(handle, "PRAGMA secure_delete = FAST", NULL, NULL, NULL);
    sqlite3_wal_checkpoint_v2(handle, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
}

static bool begins_with_forget(const GQueue *jobs)
{
    return jobs->head && ((struct job *)jobs->head->data)->kind == JOB_FORGET;
}

/* A forget has a round to itself. */
static void take_jobs(struct writer *writer, struct round *round)
{
    if (begins_with_forget(&writer->waiting)) {
        g_queue_push_tail_link(&round->jobs, g_queue_pop_head_link(&writer->waiting));
        return;
    }
    job_move_all(&round->jobs, &writer->patient);
    guint most = CLAMP(writer->waiting.length / 2, writer->share, ROUND_JOBS);
    while (most-- && writer->waiting.head && !begins_with_forget(&writer->waiting)) {
        GList *link = g_queue_pop_head_link(&writer->waiting);
        const struct job *job = link->data;
        round->all_counts |=
            job->kind == JOB_CATCH_UP || (job->kind == JOB_REPORT && !job->query->page.cursor);
        g_queue_push_tail_link(&round->jobs, link);
    }
}

static void gather_jobs(struct writer *writer)
{
    while (writer->waiting.head && writer->waiting.length < writer->expected && !writer->stopping &&
           g_cond_wait_until(&writer->wake, &writer->lock, writer->gather_until_us))
        continue;
}

static struct round await_round(struct writer *writer)
{
    struct round round = {0};
    g_mutex_lock(&writer->lock);
    while (!writer->waiting.head && !writer->stopping &&
           g_cond_wait_until(&writer->wake, &writer->lock, writer->next_round_us))
        continue;
    gather_jobs(writer);
    take_jobs(writer, &round);
    round.last = writer->stopping && !writer->waiting.head;
    round.settings = writer->settings;
    g_bytes_ref(round.settings.zone);
    g_mutex_unlock(&writer->lock);
    return round;
}

static void hold_back_early_settles(struct writer *writer, struct round *round)
{
    for (GList *link = round->jobs.head, *next; link && !round->last; link = next) {
        struct job *job = link->data;
        next = link->next;
        if (job->kind != JOB_SETTLE_LATE || job->outcome.result != SLOTGATE_ERROR_CLOSED ||
            round->began_us - job->submitted_us > LATE_PATIENCE_US)
            continue;
        job->outcome = (struct outcome){0};
        g_queue_unlink(&round->jobs, link);
        g_queue_push_tail_link(&writer->patient, link);
    }
}

/* While the disk fails, jobs are refused untried, so that they leave nothing in the segment. */
static void serve(struct writer *writer, struct round *round)
{
    if (writer->health.failing && (g_get_monotonic_time() >= writer->next_round_us || round->last))
        run_round(writer, &(struct round){.settings = round->settings});
    if (writer->health.failing)
        fail_jobs(&round->jobs, writer->health.last_error);
    else if (begins_with_forget(&round->jobs))
        run_forgetting(writer, round);
    else
        run_round(writer, round);
    hold_back_early_settles(writer, round);
    writer->outlet.take(&round->jobs, writer->outlet.context);
    feed_flush(writer->books->feed);
}

static void *run(void *context)
{
    struct writer *writer = context;
    time_slice_shorten();
    for (int final_rounds = 0;;) {
        struct round round = await_round(writer);
        serve(writer, &round);
        g_bytes_unref(round.settings.zone);
        bool unfinished = writer->patient.head || round.only_jobs ||
                          (round.leases == ROUND_LEASES && !writer->health.failing);
        if (round.last && (!unfinished || ++final_rounds == FINAL_ROUNDS))
            return NULL;
    }
}

struct writer *writer_start(struct database *database, struct segment *segment,
                            const struct key_secret *secret, struct writer_settings settings,
                            struct job_outlet outlet, struct feed *feed)
{
    struct writer *writer = g_new0(struct writer, 1);
    g_mutex_init(&writer->lock);
    g_cond_init(&writer->wake);
    writer->outlet = outlet;
    writer->books = books_new(database, segment);
    writer->books->feed = feed;
    writer->secret = *secret;
    writer->share = ROUND_JOBS;
    writer->round_ended_us = writer->caught_up_us = g_get_monotonic_time();
    writer_configure(writer, settings);
    writer->thread = g_thread_new("ledger-writer", run, writer);
    return writer;
}

void writer_configure(struct writer *writer, struct writer_settings settings)
{
    g_bytes_ref(settings.zone);
    g_mutex_lock(&writer->lock);
    g_bytes_unref(writer->settings.zone);
    writer->settings = settings;
    g_mutex_unlock(&writer->lock);
}

void writer_submit(struct writer *writer, struct job *job)
{
    g_mutex_lock(&writer->lock);
    g_queue_push_tail_link(&writer->waiting, &job->link);
    bool wakes = writer->waiting.length == 1 || writer->waiting.length == writer->expected;
    g_mutex_unlock(&writer->lock);
    if (wakes)
        g_cond_signal(&writer->wake);
}

struct spending *writer_spending(struct writer *writer)
{
    return writer->books->spending;
}

void writer_health(struct writer *writer, struct ledger_health *health)
{
    g_mutex_lock(&writer->lock);
    int64_t now_us = g_get_monotonic_time(), stalled_us = now_us - writer->round_ended_us;
    *health = writer->health;
    health->lag_seconds = (double)(now_us - writer->caught_up_us) / G_USEC_PER_SEC;
    g_mutex_unlock(&writer->lock);
    if (!health->failing && stalled_us > STALL_US) {
        health->failing = true;
        g_snprintf(health->last_error, sizeof health->last_error,
                   "the disk has not finished a write for %d seconds",
                   (int)(stalled_us / G_USEC_PER_SEC));
    }
}

void writer_stop(struct writer *writer)
{
    g_mutex_lock(&writer->lock);
    writer->stopping = true;
    g_cond_signal(&writer->wake);
    g_mutex_unlock(&writer->lock);
    g_thread_join(writer->thread);

    books_free(writer->books);
    g_bytes_unref(writer->settings.zone);
    g_cond_clear(&writer->wake);
    g_mutex_clear(&writer->lock);
    g_free(writer);
}
