/* Keys are looked at as their quotas change. All are gone over, in slices, when that may have
 * missed some: at the start, under a new policy, and after a flood has had alerts held back. */
#include "daemon/lookout/lookout.h"

#include "daemon/alerts/audience.h"
#include "daemon/insight/samples.h"
#include "daemon/ledger/feed.h"
#include "daemon/lookout/downgrades.h"
#include "daemon/lookout/statements.h"
#include "daemon/lookout/thresholds.h"
#include "daemon/rules/rules.h"
#include "daemon/tiers.h"

enum { STEP_SLOTS = 64, SLICE_US = 1000, FULL_PERCENT = 80, TICKS_PER_SECOND = 4 };
#define ROUND_PAUSE_SECONDS 0.005
#define FLOOD_PAUSE_SECONDS 0.2

struct lookout {
    struct ev_loop *loop;
    struct alerts *alerts;
    struct lookout_sources sources;
    struct downgrades *downgrades;
    struct statements *statements;
    struct config *config;
    uint32_t policy_serial;
    ev_timer tick;
    unsigned ticks;

    /* The round of all keys. */
    ev_timer round;
    bool round_wanted, held_back;
    int tiers_done;
    uint64_t cursor;
};

static bool look_at(struct lookout *lookout, const struct key *key, const struct key_state *state)
{
    if (key->tier == TIER_TOKEN && !key->per_model && state->policy->downgrades.count)
        downgrades_learn_token(lookout->downgrades, key);
    return thresholds_check(lookout->alerts, lookout->sources.forecasts, &lookout->config->notify,
                            key, state);
}

static void on_changed(const struct key *key, const struct key_state *state, void *context)
{
    struct lookout *lookout = context;
    lookout->round_wanted |= !look_at(lookout, key, state);
}

static void on_sample(const struct decision_sample *sample, void *context)
{
    if (sample->downgraded && !sample->reason)
        downgrades_take_sample(((struct lookout *)context)->downgrades, sample);
}

static void visit_key(const struct key *key, void *context)
{
    struct lookout *lookout = context;
    struct key_state state;
    if (lookout->held_back)
        return;
    inspect_key(lookout->sources.segment, key, &state);
    lookout->held_back = !look_at(lookout, key, &state);
}

/* A step in which an alert was held back is taken again. So the global tier comes first, and then
 * the rest from the last, which puts channels and pools ahead of any flood of callers. */
static void take_step(struct lookout *lookout)
{
    uint64_t cursor = lookout->cursor;
    enum tier tier = lookout->tiers_done ? TIER_COUNT - lookout->tiers_done : TIER_GLOBAL;
    bool more =
        inspect_keys(lookout->sources.segment, tier, &cursor, STEP_SLOTS, visit_key, lookout);
    if (lookout->held_back)
        return;
    lookout->cursor = more ? cursor : 0;
    lookout->tiers_done += !more;
}

static void on_round(struct ev_loop *loop, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct lookout *lookout = timer->data;
    int64_t until_us = g_get_monotonic_time() + SLICE_US;
    lookout->held_back = false;
    while (lookout->tiers_done < TIER_COUNT && !lookout->held_back &&
           g_get_monotonic_time() < until_us)
        take_step(lookout);
    timer->repeat = lookout->tiers_done == TIER_COUNT ? 0
                    : lookout->held_back              ? FLOOD_PAUSE_SECONDS
                                                      : ROUND_PAUSE_SECONDS;
    ev_timer_again(loop, timer);
}

static void check_room(struct lookout *lookout, const char *table, struct room_use use)
{
    if (!use.room || use.used * 100 < use.room * FULL_PERCENT)
        return;
    g_autofree char *summary = g_strdup_printf("The table for %s is %" G_GUINT64_FORMAT "%% full",
                                               table, MIN(use.used * 100 / use.room, 100));
    alerts_raise(
        lookout->alerts,
        &(struct alert){ALERT_TABLE_FULL, SEVERITY_CRITICAL, .summary = summary,
                        .figures = {{"used", (double)use.used}, {"room", (double)use.room}},
                        .once = table, .once_until = (uint32_t)ev_time() + SECONDS_PER_HOUR});
}

static void check_tables(struct lookout *lookout)
{
    struct segment_statistics statistics;
    inspect_statistics(lookout->sources.segment, &statistics);
    for (int tier = 0; tier < TIER_COUNT; tier++) {
        g_autofree char *table = g_strconcat(tier_name(tier), " keys", NULL);
        check_room(lookout, table, statistics.keys[tier]);
    }
    check_room(lookout, "leases",
               (struct room_use){statistics.leases_open + statistics.leases_unbooked,
                                 statistics.lease_room});
}

/* A reload publishes its policy a moment before its config, so either starts a round. */
static void follow_rules(struct lookout *lookout)
{
    struct config *config = rules_hold_config(lookout->sources.rules);
    uint32_t serial = inspect_policy(lookout->sources.segment)->serial;
    lookout->round_wanted |= config != lookout->config || serial != lookout->policy_serial;
    config_unref(lookout->config);
    lookout->config = config;
    lookout->policy_serial = serial;
}

static void on_tick(struct ev_loop *loop, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct lookout *lookout = timer->data;
    follow_rules(lookout);
    if (lookout->round_wanted && !ev_is_active(&lookout->round)) {
        lookout->round_wanted = false;
        lookout->tiers_done = 0;
        on_round(loop, &lookout->round, EV_TIMER);
    }
    if (++lookout->ticks % TICKS_PER_SECOND)
        return;
    check_tables(lookout);
    if (audience_wants(&lookout->config->notify, ALERT_PERIOD_REPORT))
        statements_report_periods(lookout->statements);
}

struct lookout *lookout_open(struct ev_loop *loop, struct alerts *alerts,
                             const struct lookout_sources *sources)
{
    struct lookout *lookout = g_new(struct lookout, 1);
    *lookout = (struct lookout){loop, alerts, *sources,
                                downgrades_new(alerts, sources->forecasts, sources->segment),
                                .statements = statements_open(loop, alerts, sources)};
    follow_rules(lookout);
    feed_follow(ledger_feed(sources->ledger), on_changed, lookout);
    samples_subscribe(sources->samples, on_sample, lookout);
    ev_init(&lookout->round, on_round);
    ev_timer_init(&lookout->tick, on_tick, 0, 1.0 / TICKS_PER_SECOND);
    lookout->round.data = lookout->tick.data = lookout;
    ev_timer_start(loop, &lookout->tick);
    return lookout;
}

void lookout_close(struct lookout *lookout)
{
    if (!lookout)
        return;
    feed_unfollow(ledger_feed(lookout->sources.ledger), lookout);
    ev_timer_stop(lookout->loop, &lookout->tick);
    ev_timer_stop(lookout->loop, &lookout->round);
    statements_close(lookout->statements);
    g_free(lookout->downgrades);
    config_unref(lookout->config);
    g_free(lookout);
}

void lookout_review(struct lookout *lookout, const struct key *key, bool limits_changed)
{
    struct key_state state;
    if (limits_changed)
        statements_report_limits(lookout->statements, key);
    if (!key->tag)
        return;
    inspect_key(lookout->sources.segment, key, &state);
    on_changed(key, &state, lookout);
    /* Its per-model counters cannot be found from it. */
    for (size_t i = 0; i < state.limit_count; i++)
        lookout->round_wanted |= (state.limits[i].limit->flags & LIMIT_EACH_MODEL) != 0;
}
