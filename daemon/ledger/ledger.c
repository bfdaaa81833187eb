/* Opens the state directory, starts the ledger's threads, and carries jobs to and from them. */
#include "daemon/ledger/ledger.h"

#include <errno.h>
#include <ev.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>

#include "daemon/ledger/changes.h"
#include "daemon/ledger/progress.h"
#include "daemon/ledger/reader.h"
#include "daemon/ledger/schema.h"
#include "daemon/ledger/tiers.h"
#include "daemon/ledger/writer.h"

enum { JOBS_MAX = 8192, QUERIES_MAX = 64 };

struct ledger {
    char *path;
    int directory; /* holds the lock */
    struct database *database;
    struct key_secret secret;
    char id[LEDGER_ID_SIZE];

    struct ev_loop *loop;
    ev_async answers;
    struct writer *writer;
    struct reader *reader;
    struct feed *feed;
    atomic_size_t jobs, queries; /* not yet answered */
    GMutex lock;
    GQueue finished;
};

static bool fail_system(GError **error, const char *what, const char *path)
{
    g_set_error(error, LEDGER_ERROR, 0, "cannot %s %s: %s; set state_dir to a folder that is ours",
                what, path, g_strerror(errno));
    return false;
}

static bool lock_directory(struct ledger *ledger, const char *state_dir, GError **error)
{
    if (g_mkdir_with_parents(state_dir, 0700) != 0)
        return fail_system(error, "create", state_dir);
    ledger->directory = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (ledger->directory < 0)
        return fail_system(error, "open", state_dir);
    if (flock(ledger->directory, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno != EWOULDBLOCK)
        return fail_system(error, "lock", state_dir);
    g_set_error(error, LEDGER_ERROR, 0,
                "another slotgated is already running with state_dir %s; stop it, or give this "
                "one its own",
                state_dir);
    return false;
}

/* SQLite would create it readable by all. Its log and index files take this one's mode. */
static bool create_file(const struct ledger *ledger, GError **error)
{
    int file = open(ledger->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0)
        return fail_system(error, "write", ledger->path);
    close(file);
    return true;
}

static bool load_id(struct ledger *ledger, GError **error)
{
    struct database *database = ledger->database;
    database_begin_reading(database);
    sqlite3_stmt *row = database_query(
        database, "SELECT lower(hex(value)) FROM facts WHERE name = 'ledger_id'", NULL);
    if (database_next(database, row))
        database_copy(row, 0, ledger->id, sizeof ledger->id - 1);
    return database_end(database, error);
}

struct ledger *ledger_open(const char *state_dir, GError **error)
{
    struct ledger *ledger = g_new0(struct ledger, 1);
    g_mutex_init(&ledger->lock);
    ledger->directory = -1;
    ledger->path = g_build_filename(state_dir, "ledger.db", NULL);
    if (lock_directory(ledger, state_dir, error) && create_file(ledger, error))
        ledger->database = schema_open(ledger->path, error);
    if (ledger->database && load_id(ledger, error))
        return ledger;
    ledger_close(ledger);
    return NULL;
}

const char *ledger_id(const struct ledger *ledger)
{
    return ledger->id;
}

const char *ledger_path(const struct ledger *ledger)
{
    return ledger->path;
}

static bool load_secret(struct database *database, struct key_secret *secret)
{
    sqlite3_stmt *row =
        database_query(database, "SELECT value FROM facts WHERE name = 'key_secret'", NULL);
    return database_next(database, row) &&
           database_copy(row, 0, secret, sizeof *secret) == sizeof *secret;
}

bool ledger_secret(struct ledger *ledger, const struct key_secret *adopted,
                   struct key_secret *secret, GError **error)
{
    struct database *database = ledger->database;
    database_begin_reading(database);
    bool stored = load_secret(database, secret);
    if (!database_end(database, error))
        return false;
    if (adopted && stored && memcmp(adopted, secret, sizeof *secret) != 0) {
        g_set_error(error, LEDGER_ERROR, 0,
                    "the segment was made with another ledger; set state_dir back to that one, or "
                    "stop the workers and remove the segment's files from /dev/shm");
        return false;
    }
    if (adopted) {
        *secret = *adopted;
    } else if (!stored && getrandom(secret, sizeof *secret, 0) != sizeof *secret) {
        g_set_error(error, LEDGER_ERROR, 0, "cannot get random bytes: %s", g_strerror(errno));
        return false;
    }
    ledger->secret = *secret;
    if (stored)
        return true;
    database_begin_writing(database);
    database_change(database, "REPLACE INTO facts VALUES ('key_secret', ?)",
                    WITH(BLOB(secret, sizeof *secret)));
    return database_end(database, error);
}

bool ledger_check_progress(struct ledger *ledger, struct segment *segment, GError **error)
{
    return progress_check(ledger->database, segment, error);
}

bool ledger_load_overrides(struct ledger *ledger,
                           bool (*visit)(const struct ledger_override *, void *, GError **),
                           void *context, GError **error)
{
    return changes_load(ledger->database, visit, context, error);
}

bool ledger_load_tiers(struct ledger *ledger, struct ledger_tier tiers[EXTRA_TIERS], GError **error)
{
    database_begin_reading(ledger->database);
    tiers_load(ledger->database, tiers);
    return database_end(ledger->database, error);
}

bool ledger_assign_tier_now(struct ledger *ledger, struct segment *segment,
                            const struct ledger_tier *tier, GError **error)
{
    database_begin_writing(ledger->database);
    tiers_assign(ledger->database, segment, tier);
    return database_end(ledger->database, error);
}

bool ledger_restore(struct ledger *ledger, struct segment *segment, GError **error)
{
    return totals_restore(ledger->database, segment, g_get_real_time() / G_USEC_PER_SEC, error);
}

static void take_finished(GQueue *jobs, void *context)
{
    struct ledger *ledger = context;
    if (!jobs->head)
        return;
    g_mutex_lock(&ledger->lock);
    job_move_all(&ledger->finished, jobs);
    g_mutex_unlock(&ledger->lock);
    ev_async_send(ledger->loop, &ledger->answers);
}

static void take_from_writer(GQueue *jobs, void *context)
{
    struct ledger *ledger = context;
    for (GList *link = jobs->head, *next; link; link = next) {
        next = link->next;
        if (job_is_for_reader(link->data)) {
            g_queue_unlink(jobs, link);
            reader_submit(ledger->reader, link->data);
        }
    }
    take_finished(jobs, ledger);
}

static void answer_finished(struct ledger *ledger)
{
    g_mutex_lock(&ledger->lock);
    GQueue jobs = ledger->finished;
    g_queue_init(&ledger->finished);
    g_mutex_unlock(&ledger->lock);
    for (GList *link; (link = g_queue_pop_head_link(&jobs));) {
        ledger->jobs--;
        ledger->queries -= job_is_for_reader(link->data);
        job_finish(link->data);
    }
}

static void on_answers(G_GNUC_UNUSED struct ev_loop *loop, ev_async *watcher,
                       G_GNUC_UNUSED int events)
{
    answer_finished(watcher->data);
}

static void refuse(struct ledger *ledger, struct job *job, const char *why)
{
    GQueue refused = G_QUEUE_INIT;
    outcome_fail(&job->outcome,
                 job->outcome.in_segment ? SLOTGATE_ERROR_TIMEOUT : SLOTGATE_ERROR_SYSTEM,
                 "%s; send it again later", why);
    g_queue_push_tail_link(&refused, &job->link);
    take_finished(&refused, ledger);
}

/* A later page has no need of the writer, and no query waits behind a disk that has stalled. */
static bool skips_writer(struct ledger *ledger, const struct job *job)
{
    struct ledger_health health;
    if (!job_is_for_reader(job))
        return false;
    writer_health(ledger->writer, &health);
    return health.failing || (job->kind == JOB_REPORT && job->query->page.cursor);
}

void ledger_submit(struct ledger *ledger, struct job *job)
{
    bool full = ++ledger->jobs > JOBS_MAX;
    if (job_is_for_reader(job))
        full = ++ledger->queries > QUERIES_MAX;
    if (!ledger->writer)
        refuse(ledger, job, "the daemon is stopping");
    else if (full)
        refuse(ledger, job, "too many calls are waiting for the ledger's disk");
    else if (skips_writer(ledger, job))
        reader_submit(ledger->reader, job);
    else
        writer_submit(ledger->writer, job);
}

static GBytes *copy_zone(const struct zone *zone)
{
    return g_bytes_new(zone, sizeof *zone + zone->count * sizeof *zone->transitions);
}

bool ledger_start(struct ledger *ledger, struct segment *segment, struct ev_loop *loop,
                  const struct ledger_settings *settings, GError **error)
{
    g_autoptr(GBytes) zone = copy_zone(settings->zone);
    ledger->loop = loop;
    ev_async_init(&ledger->answers, on_answers);
    ledger->answers.data = ledger;
    ev_async_start(loop, &ledger->answers);
    ledger->feed = feed_new(loop, segment);

    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    ledger->reader = reader_start(ledger->path, segment, zone,
                                  (struct job_outlet){take_finished, ledger}, error);
    if (ledger->reader)
        ledger->writer = writer_start(ledger->database, segment, &ledger->secret,
                                      (struct writer_settings){zone, settings->detail_seconds},
                                      (struct job_outlet){take_from_writer, ledger}, ledger->feed);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return ledger->writer;
}

struct feed *ledger_feed(struct ledger *ledger)
{
    return ledger->feed;
}

struct spending *ledger_spending(struct ledger *ledger)
{
    return writer_spending(ledger->writer);
}

void ledger_configure(struct ledger *ledger, const struct ledger_settings *settings)
{
    g_autoptr(GBytes) zone = copy_zone(settings->zone);
    writer_configure(ledger->writer, (struct writer_settings){zone, settings->detail_seconds});
    reader_set_zone(ledger->reader, zone);
}

void ledger_health(struct ledger *ledger, struct ledger_health *health)
{
    *health = (struct ledger_health){0};
    if (ledger->writer)
        writer_health(ledger->writer, health);
    health->jobs_waiting = ledger->jobs;
}

void ledger_close(struct ledger *ledger)
{
    if (!ledger)
        return;
    g_clear_pointer(&ledger->writer, writer_stop);
    g_clear_pointer(&ledger->reader, reader_stop);
    while (ledger->finished.head)
        answer_finished(ledger);
    if (ledger->loop)
        ev_async_stop(ledger->loop, &ledger->answers);
    feed_free(ledger->feed);
    database_close(ledger->database);
    if (ledger->directory >= 0)
        close(ledger->directory);
    g_mutex_clear(&ledger->lock);
    g_free(ledger->path);
    g_free(ledger);
}
