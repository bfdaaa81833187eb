/* A refusal that is new goes to the ledger at the next tick. Its repeats are counted in a fold, and
 * follow when they pause or have gone on for a while. Each tier may open only so many folds for
 * single keys; past that, its keys share one a reason. So no flood makes the log grow fast. */
#include "daemon/defence/event_log.h"

#include "daemon/defence/figure.h"
#include "daemon/ledger/jobs.h"
#include "daemon/log.h"
#include "proto/hash.h"

#define TICK_SECONDS 0.25

enum {
    PAUSE_MS = 1000,
    FOLD_MS = 10000,
    TRIM_MS = 60000,
    FOLDS_A_TIER = 200,      /* at once, and opened in a burst */
    FOLDS_OPENED_A_TICK = 1, /* by a tier, after its burst */
};

/* What refusals must share to be folded. It is hashed and compared as bytes. */
struct likeness {
    uint32_t shape; /* 0 with EVENT_MANY_KEYS */
    uint8_t tier, reason, flags;
    struct event_name key;
};

struct fold {
    struct likeness likeness;
    struct event event; /* what is not yet written; with no count, nothing */
    uint64_t length_ns;
    int64_t seen_us, written_us; /* monotonic; `written_us` is 0 until the first time */
};

struct event_log {
    struct ev_loop *loop;
    struct rules *rules;
    struct ledger *ledger;
    struct samples *samples;
    ev_timer tick;
    struct config_events settings;
    GHashTable *folds;                                    /* struct fold, by its likeness */
    unsigned open[TIER_COUNT], lately_opened[TIER_COUNT]; /* folds for single keys */
    unsigned batches_out;
    int64_t trim_at_us;
    bool failing;
};

/* --- Folding --- */

static guint hash_likeness(const void *likeness)
{
    return (guint)XXH3_64bits(likeness, sizeof(struct likeness));
}

static gboolean equal_likenesses(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct likeness)) == 0;
}
G_STATIC_ASSERT(sizeof(struct likeness) == 7 + sizeof(struct event_name));

static struct fold *fold_for(struct event_log *log, struct likeness likeness)
{
    unsigned tier = likeness.tier;
    struct fold *fold = g_hash_table_lookup(log->folds, &likeness);
    if (fold)
        return fold;
    if (MAX(log->open[tier], log->lately_opened[tier]) < FOLDS_A_TIER) {
        log->open[tier]++;
        log->lately_opened[tier]++;
    } else {
        likeness =
            (struct likeness){0, tier, likeness.reason, likeness.flags | EVENT_MANY_KEYS, {0}};
        if ((fold = g_hash_table_lookup(log->folds, &likeness)))
            return fold;
    }
    fold = g_new0(struct fold, 1);
    fold->likeness = likeness;
    g_hash_table_add(log->folds, fold);
    return fold;
}

static void name_callers(const struct decision_sample *sample, struct event_name names[EVENT_ROLES])
{
    if (sample->has[TIER_IP])
        names[EVENT_IP] = event_name_of(&sample->names[TIER_IP]);
    if (sample->has[TIER_TOKEN])
        names[EVENT_TOKEN] = event_name_of(&sample->names[TIER_TOKEN]);
    if (sample->has[TIER_USER])
        names[EVENT_USER] = event_name_of(&sample->names[TIER_USER]);
    if (sample->model.size)
        names[EVENT_MODEL] = event_name_of(&sample->model);
}

static void take_figure(struct fold *fold, const struct decision_sample *sample)
{
    fold->event.demand = sample->demand;
    fold->event.capacity = sample->capacity;
    fold->length_ns = sample->length_ns;
    memcpy(fold->event.limit_name, sample->limit_name, sizeof fold->event.limit_name);
}

static void begin_event(struct fold *fold, const struct decision_sample *sample, int64_t now_ms)
{
    const struct likeness *likeness = &fold->likeness;
    fold->event = (struct event){.first_ms = now_ms,
                                 .flags = likeness->flags,
                                 .reason = likeness->reason,
                                 .tier = likeness->tier,
                                 .shape = sample->shape};
    fold->event.names[EVENT_KEY] = likeness->key;
    name_callers(sample, fold->event.names);
    take_figure(fold, sample);
}

/* An event says only what is true of all its refusals, but for the highest figure. */
static void merge(struct fold *fold, const struct decision_sample *sample)
{
    struct event *event = &fold->event;
    struct event_name names[EVENT_ROLES] = {0};
    name_callers(sample, names);
    for (int role = EVENT_IP; role < EVENT_ROLES; role++)
        if (memcmp(&names[role], &event->names[role], sizeof *names) != 0)
            event->names[role] = (struct event_name){0};
    if (sample->shape != event->shape)
        event->shape = 0;
    else if (sample->demand > event->demand)
        take_figure(fold, sample);
}

static void take_sample(const struct decision_sample *sample, void *context)
{
    struct event_log *log = context;
    if (!(sample->reason || sample->shadowed) || !log->settings.keep_ns)
        return;
    struct likeness likeness = {sample->shape,
                                sample->tier,
                                sample->reason ? sample->reason : sample->shadowed,
                                sample->reason ? 0 : EVENT_SHADOW,
                                {0}};
    if (sample->tier != TIER_GLOBAL)
        likeness.key = event_name_of(&sample->key);
    struct fold *fold = fold_for(log, likeness);
    int64_t now_ms = g_get_real_time() / 1000;
    if (fold->event.count)
        merge(fold, sample);
    else
        begin_event(fold, sample, now_ms);
    fold->event.count += sample->weight;
    fold->event.flags |= sample->weight > 1 ? EVENT_ESTIMATED : 0;
    fold->event.last_ms = now_ms;
    fold->seen_us = g_get_monotonic_time();
}

/* --- Writing --- */

int64_t event_log_kept_from_ms(struct config_events settings)
{
    return g_get_real_time() / 1000 - (int64_t)(settings.keep_ns / NS_PER_MS);
}

static void on_stored(const struct ledger_answer *answer, void *context)
{
    struct event_log *log = context;
    if (answer->result && !log->failing)
        log_line("events are being lost: %s", answer->message);
    log->failing = answer->result != 0;
    log->batches_out--;
}

static void take_due_events(struct event_log *log, bool all, GArray *events)
{
    int64_t now_us = g_get_monotonic_time();
    GHashTableIter folds;
    g_hash_table_iter_init(&folds, log->folds);
    for (void *next; g_hash_table_iter_next(&folds, &next, NULL);) {
        struct fold *fold = next;
        bool paused = now_us - fold->seen_us >= PAUSE_MS * G_TIME_SPAN_MILLISECOND;
        bool ripe =
            !fold->written_us || now_us - fold->written_us >= FOLD_MS * G_TIME_SPAN_MILLISECOND;
        if (fold->event.count && (all || paused || ripe)) {
            figure_write(rules_policy(log->rules), fold->length_ns, &fold->event);
            g_array_append_val(events, fold->event);
            fold->event.count = 0;
            fold->written_us = now_us;
        }
        if (paused) {
            log->open[fold->likeness.tier] -= !(fold->likeness.flags & EVENT_MANY_KEYS);
            g_hash_table_iter_remove(&folds);
        }
    }
}

static void store(struct event_log *log, bool all)
{
    g_autoptr(GArray) events = g_array_new(false, false, sizeof(struct event));
    take_due_events(log, all, events);
    if (!events->len && g_get_monotonic_time() < log->trim_at_us)
        return;
    struct event_batch batch = {(const void *)events->data, events->len,
                                event_log_kept_from_ms(log->settings), log->settings.most};
    log->trim_at_us = g_get_monotonic_time() + TRIM_MS * G_TIME_SPAN_MILLISECOND;
    log->batches_out++;
    ledger_store_events(log->ledger, &batch, on_stored, log);
}

void event_log_flush(void *event_log)
{
    struct event_log *log = event_log;
    log->settings = rules_defence(log->rules).events;
    samples_drain(log->samples);
    store(log, true);
}

/* Behind a slow disk the folds go on counting, and the ledger's queue stays free for usage. */
static void on_tick(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct event_log *log = timer->data;
    log->settings = rules_defence(log->rules).events;
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        log->lately_opened[tier] -= MIN(log->lately_opened[tier], FOLDS_OPENED_A_TICK);
    if (!log->batches_out)
        store(log, false);
}

struct event_log *event_log_open(struct ev_loop *loop, struct rules *rules, struct ledger *ledger,
                                 struct samples *samples)
{
    struct event_log *log = g_new(struct event_log, 1);
    *log = (struct event_log){
        .loop = loop,
        .rules = rules,
        .ledger = ledger,
        .samples = samples,
        .settings = rules_defence(rules).events,
        .folds = g_hash_table_new_full(hash_likeness, equal_likenesses, g_free, NULL),
    };
    samples_subscribe(samples, take_sample, log);
    ev_timer_init(&log->tick, on_tick, TICK_SECONDS, TICK_SECONDS);
    log->tick.data = log;
    ev_timer_start(loop, &log->tick);
    return log;
}

void event_log_close(struct event_log *log)
{
    if (!log)
        return;
    ev_timer_stop(log->loop, &log->tick);
    g_hash_table_unref(log->folds);
    g_free(log);
}
