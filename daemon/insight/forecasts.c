/* Follows quotas' totals into their histories, and raises an alert when one will run out.
 *
 * The ledger's feed brings each key whose use changes. A slow round over the histories sees the
 * rest: resets, top-ups, new periods and new limits. One walk over the segment at the start finds
 * the keys of the histories that were saved. */
#include "daemon/insight/forecasts.h"

#include <math.h>

#include "daemon/alerts/alerts.h"
#include "daemon/insight/histories.h"
#include "daemon/lane.h"
#include "daemon/ledger/feed.h"
#include "daemon/ledger/totals.h"

enum {
    ROUND_HISTORIES = 128, /* at a time, so that all take half a minute */
    WALK_SLOTS = 256,
    WALK_SLICE_US = 2000,
    SAVE_INTERVAL_SECONDS = 300,
    JUDGE_INTERVAL_SECONDS = 5,
    ALERT_WATCHED_SECONDS = 600,
    ALERT_HELD_SECONDS = 300,
    LIFETIME_NOTICE_SECONDS = 7 * SECONDS_PER_DAY,
};

#define ROUND_REST_SECONDS 0.25
#define WALK_REST_SECONDS 0.01
/* The last of a token or money quota is too little for most requests. */
#define CAPPED_SHARE 0.99
/* An alert waits for this much use, and for a forecast that is not a near thing. */
#define ALERT_USED_SHARE 0.25
#define ALERT_END_SHARE 1.1

struct forecasts {
    struct ev_loop *loop;
    struct segment *segment;
    struct feed *feed;
    struct alerts *alerts;
    struct histories *histories;
    struct lane *saver;
    bool in_cluster;
    ev_timer round, walk, save;
    size_t round_place;
    enum tier walk_tier;
    uint64_t walk_cursor;
};

static double unix_now(void)
{
    return (double)g_get_real_time() / G_USEC_PER_SEC;
}

/* --- Predicting --- */

static uint64_t used_of(const struct limit_state *quota)
{
    return quota->own.used + (quota->limit->spill == SPILL_OVERAGE ? quota->spill.used : 0);
}

static uint64_t total_of(const struct limit_state *quota)
{
    return used_of(quota) + quota->forgiven;
}

/* A host hears of others' usage only while it uses the key itself. So in a cluster a total that
 * stands still teaches nothing yet, and the next rise is spread over all the time since the last.
 */
static bool may_have_missed_use(const struct forecasts *forecasts,
                                const struct quota_record *record, const struct limit_state *quota)
{
    return forecasts->in_cluster && record->ends_at == quota->period.ends_at && !record->capped &&
           !(quota->limit->flags & LIMIT_HOST_SCOPE);
}

double quota_used_share(const struct limit_state *quota)
{
    return quota->own.limit ? (double)used_of(quota) / (double)quota->own.limit : 1;
}

static struct budget budget_of(const struct limit_state *quota)
{
    return (struct budget){quota->period.starts_at,
                           quota->period.ends_at == FOREVER ? INFINITY
                                                            : (double)quota->period.ends_at,
                           (double)used_of(quota), (double)quota->own.limit};
}

/* A key's `each_model` quotas are counted under its per-model keys. */
static bool is_counted_quota(const struct key *key, const struct limit_state *state)
{
    return state->limit->kind == KIND_QUOTA &&
           (key->per_model || !(state->limit->flags & LIMIT_EACH_MODEL));
}

/* To four digits, which is more than a forecast deserves, but never below what is used. */
static uint64_t round_amount(double amount, uint64_t used)
{
    if (amount == 0)
        return 0;
    double step = fmax(1, pow(10, floor(log10(amount)) - 3));
    return MAX((uint64_t)fmin(round(amount / step) * step, 0x1p62), used);
}

bool forecasts_predict(struct forecasts *forecasts, const struct key *key,
                       const struct limit_state *state, struct quota_forecast *forecast)
{
    *forecast = (struct quota_forecast){0};
    if (!is_counted_quota(key, state))
        return false;
    struct quota_record record;
    histories_lock(forecasts->histories);
    const struct history *history =
        histories_find(forecasts->histories, history_id(key, state->limit->shape));
    if (history)
        record = history->record;
    histories_unlock(forecasts->histories);
    if (history && may_have_missed_use(forecasts, &record, state) && total_of(state) > record.total)
        forecast_learn(&record.burn, unix_now(), (double)(total_of(state) - record.total));

    struct budget budget = budget_of(state);
    struct forecast made;
    if (!history || !forecast_make(&record.burn, &budget, unix_now(), &made))
        return false;
    *forecast = (struct quota_forecast){round(made.runs_out_at),
                                        round_amount(made.used_at_end, used_of(state))};
    return true;
}

/* --- Alerting --- */

static void raise_alert(struct alerts *alerts, const struct key *key,
                        const struct limit_state *quota, const struct forecast *forecast,
                        double now)
{
    bool resets = quota->period.ends_at != FOREVER;
    double end_share = forecast->used_at_end / (double)quota->own.limit;
    struct alert alert = {
        .kind = ALERT_FORECAST,
        .severity = SEVERITY_WARNING,
        .key = key,
        .summary = resets ? "is on course to spend a quota before it resets"
                          : "is on course to spend a lifetime quota within a week",
        .figures = {{resets ? "forecast_used_percent" : NULL, round(100 * end_share)}},
        .quota = quota,
        .runs_out_at = round(forecast->runs_out_at),
        .once = "",
        .once_until = resets ? 0 : (uint32_t)now + LIFETIME_NOTICE_SECONDS,
    };
    alerts_raise(alerts, &alert);
}

static bool is_alarming(const struct budget *budget, const struct forecast *forecast, double now)
{
    return forecast->runs_out_at &&
           (isinf(budget->ends_at) ? forecast->runs_out_at - now <= LIFETIME_NOTICE_SECONDS
                                   : forecast->used_at_end >= ALERT_END_SHARE * budget->limit);
}

/* One large call lifts the mean for hours, so the use since the forecast became alarming must bear
 * it out by itself. */
static bool is_borne_out(const struct history *history, const struct budget *budget, double now)
{
    double rate = ((double)history->record.total - (double)history->total_then) /
                  (now - history->alarming_since);
    double seconds = isinf(budget->ends_at) ? LIFETIME_NOTICE_SECONDS : budget->ends_at - now;
    return budget->used + rate * seconds > budget->limit;
}

static void judge(struct forecasts *forecasts, struct history *history,
                  const struct limit_state *quota, double now)
{
    if (fabs(now - history->judged_at) < JUDGE_INTERVAL_SECONDS)
        return;
    history->judged_at = now;
    const struct quota_record *record = &history->record;
    struct budget budget = budget_of(quota);
    struct forecast forecast;
    if (record->share < ALERT_USED_SHARE || quota->limit->flags & LIMIT_SHADOW ||
        !forecast_make(&record->burn, &budget, now, &forecast) ||
        !is_alarming(&budget, &forecast, now)) {
        history->alarming_since = 0;
        return;
    }
    if (history->alarming_since && history->alarming_since <= now) {
        if (now - history->alarming_since < ALERT_HELD_SECONDS ||
            record->burn.watched_seconds < ALERT_WATCHED_SECONDS)
            return;
        if (is_borne_out(history, &budget, now))
            raise_alert(forecasts->alerts, &history->key, quota, &forecast, now);
    }
    history->alarming_since = now;
    history->total_then = record->total;
}

/* --- Learning --- */

/* Nothing is known of the demand while a quota refused, or of a period's end that was not seen. */
static void learn(struct quota_record *record, const struct limit_state *quota, double now)
{
    uint64_t total = total_of(quota);
    if (record->ends_at != quota->period.ends_at) {
        record->former_share = record->share;
        record->burn.seen_at = fmax(record->burn.seen_at, quota->period.starts_at);
        record->total = 0;
    } else if (record->capped) {
        record->burn.seen_at = now;
    } else if (total == 0 && record->total > 0) { /* the key was forgotten */
        record->burn = (struct burn_history){.seen_at = now};
    }
    forecast_learn(&record->burn, now, total > record->total ? (double)(total - record->total) : 0);
}

static void note_standing(struct quota_record *record, const struct limit_state *quota)
{
    bool counts_on = quota->limit->spill == SPILL_OVERAGE || quota->limit->flags & LIMIT_SHADOW;
    record->total = total_of(quota);
    record->ends_at = quota->period.ends_at;
    record->share = (float)quota_used_share(quota);
    record->capped = !counts_on && record->share >= CAPPED_SHARE;
}

/* Under the lock. Returns NULL if the quota gets no history. */
static struct history *observe(struct forecasts *forecasts, const struct key *key, bool listed,
                               const struct limit_state *quota, double now)
{
    struct histories *histories = forecasts->histories;
    uint64_t id = history_id(key, quota->limit->shape);
    struct history *history = histories_find(histories, id);
    if (history) {
        if (total_of(quota) != history->record.total ||
            !may_have_missed_use(forecasts, &history->record, quota))
            learn(&history->record, quota, now);
    } else if ((listed || total_of(quota)) &&
               (history = histories_add(histories, id, listed, quota_used_share(quota), now))) {
        history->record.burn.seen_at = now;
    } else {
        return NULL;
    }
    note_standing(&history->record, quota);
    history->listed = listed;
    if (!history->has_key) {
        history->has_key = true;
        history->key = *key;
        history->shape = quota->limit->shape;
    }
    return history;
}

static void on_change(const struct key *key, const struct key_state *state, void *context)
{
    struct forecasts *forecasts = context;
    bool listed = key->tier == TIER_GLOBAL || (state->entry && state->entry->flags & ENTRY_LISTED);
    double now = unix_now();
    for (size_t i = 0; i < state->limit_count; i++) {
        const struct limit_state *quota = &state->limits[i];
        if (!is_counted_quota(key, quota))
            continue;
        /* Callers choose model names, so those of a listed key get no room for being so. */
        histories_lock(forecasts->histories);
        struct history *history = observe(forecasts, key, listed && !key->per_model, quota, now);
        histories_unlock(forecasts->histories);
        if (history)
            judge(forecasts, history, quota, now);
    }
}

static void refresh(struct forecasts *forecasts, const struct history *history)
{
    struct key key = history->key;
    struct key_state state;
    inspect_key(forecasts->segment, &key, &state);
    if (totals_limit_of(&state, history->shape)) {
        on_change(&key, &state, forecasts);
        return;
    }
    histories_lock(forecasts->histories);
    histories_remove(forecasts->histories, history->record.id);
    histories_unlock(forecasts->histories);
}

static void on_round(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct forecasts *forecasts = timer->data;
    size_t places = histories_count(forecasts->histories) ? HISTORIES_MAX : 0;
    for (size_t seen = 0, refreshed = 0; seen < places && refreshed < ROUND_HISTORIES; seen++) {
        forecasts->round_place = (forecasts->round_place + 1) % HISTORIES_MAX;
        const struct history *history = histories_at(forecasts->histories, forecasts->round_place);
        if (history && history->has_key) {
            refresh(forecasts, history);
            refreshed++;
        }
    }
}

static void meet_key(const struct key *key, void *context)
{
    struct forecasts *forecasts = context;
    struct key_state state;
    inspect_key(forecasts->segment, key, &state);
    on_change(key, &state, forecasts);
}

static void on_walk(struct ev_loop *loop, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct forecasts *forecasts = timer->data;
    int64_t until_us = g_get_monotonic_time() + WALK_SLICE_US;
    while (forecasts->walk_tier < TIER_COUNT && g_get_monotonic_time() < until_us) {
        if (!inspect_keys(forecasts->segment, forecasts->walk_tier, &forecasts->walk_cursor,
                          WALK_SLOTS, meet_key, forecasts)) {
            forecasts->walk_tier++;
            forecasts->walk_cursor = 0;
        }
    }
    if (forecasts->walk_tier == TIER_COUNT)
        ev_timer_stop(loop, timer);
}

/* --- Listing --- */

struct ranked {
    double share;
    const struct history *history;
};

/* `ranking` has up to `most`, the most spent first. */
static void rank(GArray *ranking, size_t most, struct ranked entrant)
{
    guint place = ranking->len;
    while (place > 0 && g_array_index(ranking, struct ranked, place - 1).share < entrant.share)
        place--;
    if (place < most)
        g_array_insert_val(ranking, place, entrant);
    if (ranking->len > most)
        g_array_set_size(ranking, most);
}

static void visit_ranking(struct forecasts *forecasts, const GArray *ranking, GHashTable *visited,
                          quota_visitor *visit, void *context)
{
    for (guint i = 0; i < ranking->len; i++) {
        const struct history *history = g_array_index(ranking, struct ranked, i).history;
        struct key_state state;
        if (!g_hash_table_add(visited, (void *)history))
            continue;
        inspect_key(forecasts->segment, &history->key, &state);
        const struct limit_state *quota = totals_limit_of(&state, history->shape);
        if (quota && (history->listed || used_of(quota)))
            visit(&history->key, &state, quota, context);
    }
}

void forecasts_visit_nearest(struct forecasts *forecasts, size_t most, size_t most_listed,
                             quota_visitor *visit, void *context)
{
    g_autoptr(GArray) any = g_array_new(false, false, sizeof(struct ranked));
    g_autoptr(GArray) listed = g_array_new(false, false, sizeof(struct ranked));
    g_autoptr(GHashTable) visited = g_hash_table_new(NULL, NULL);
    double now = unix_now();
    for (size_t place = 0; place < HISTORIES_MAX; place++) {
        const struct history *history = histories_at(forecasts->histories, place);
        if (!history || !history->has_key)
            continue;
        struct ranked entrant = {history_share(history, now), history};
        if (entrant.share > 0)
            rank(any, most, entrant);
        if (history->listed)
            rank(listed, most_listed, entrant);
    }
    visit_ranking(forecasts, any, visited, visit, context);
    visit_ranking(forecasts, listed, visited, visit, context);
}

size_t forecasts_count(const struct forecasts *forecasts)
{
    return histories_count(forecasts->histories);
}

/* --- Opening --- */

static void save(void *histories)
{
    histories_save(histories);
}

static void on_save(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct forecasts *forecasts = timer->data;
    if (lane_length(forecasts->saver) == 0)
        lane_post(forecasts->saver, save, forecasts->histories);
}

struct forecasts *forecasts_open(struct ev_loop *loop, struct segment *segment,
                                 const char *state_dir, bool in_cluster)
{
    struct forecasts *forecasts = g_new(struct forecasts, 1);
    *forecasts = (struct forecasts){.loop = loop,
                                    .segment = segment,
                                    .histories = histories_open(state_dir),
                                    .in_cluster = in_cluster,
                                    .saver = lane_open_thread("forecasts")};
    ev_timer_init(&forecasts->round, on_round, ROUND_REST_SECONDS, ROUND_REST_SECONDS);
    ev_timer_init(&forecasts->walk, on_walk, 0, WALK_REST_SECONDS);
    ev_timer_init(&forecasts->save, on_save, SAVE_INTERVAL_SECONDS, SAVE_INTERVAL_SECONDS);
    forecasts->round.data = forecasts->walk.data = forecasts->save.data = forecasts;
    return forecasts;
}

void forecasts_start(struct forecasts *forecasts, struct feed *feed, struct alerts *alerts)
{
    forecasts->feed = feed;
    forecasts->alerts = alerts;
    feed_follow(feed, on_change, forecasts);
    ev_timer_start(forecasts->loop, &forecasts->round);
    ev_timer_start(forecasts->loop, &forecasts->walk);
    ev_timer_start(forecasts->loop, &forecasts->save);
}

void forecasts_close(struct forecasts *forecasts)
{
    if (!forecasts)
        return;
    if (forecasts->feed)
        feed_unfollow(forecasts->feed, forecasts);
    ev_timer_stop(forecasts->loop, &forecasts->round);
    ev_timer_stop(forecasts->loop, &forecasts->walk);
    ev_timer_stop(forecasts->loop, &forecasts->save);
    lane_close(forecasts->saver);
    histories_save(forecasts->histories);
    histories_free(forecasts->histories);
    g_free(forecasts);
}
