/* Feeds the timelines from the segment's exact counts, and the rankings and baselines from samples.
 */
#include "daemon/insight/traffic.h"

#include <math.h>

#include "daemon/alerts/alerts.h"
#include "metrics/baselines.h"

enum {
    SECONDS_KEPT = 600,
    MINUTES_KEPT = 1440,
};

#define TICK_SECONDS 0.25

const enum tier caller_tiers[CALLER_TIER_COUNT] = {TIER_IP, TIER_TOKEN, TIER_USER};

struct traffic {
    struct ev_loop *loop;
    struct segment *segment;
    struct samples *samples;
    struct alerts *alerts;
    ev_timer tick;
    double now; /* Unix time at the last tick, which is near enough for samples */
    int64_t ticked_at_us;
    uint64_t counts[TRAFFIC_COUNTERS]; /* as of then */
    struct timeline *timelines[RESOLUTION_COUNT];
    struct hot_keys *rankings[RANKING_COUNT][TIER_COUNT];
    struct baselines *baselines;
    uint64_t surges[TIER_COUNT];
};

/* --- Samples --- */

static void raise_surge(struct traffic *traffic, const struct key *key, const struct surge *surge)
{
    g_autofree char *summary = g_strdup_printf(
        "made %.0f requests in a minute, %.0f times its usual %.0f", surge->last_minute,
        surge->last_minute / surge->usual_minute, surge->usual_minute);
    struct alert alert = {
        .kind = ALERT_ANOMALY,
        .severity = SEVERITY_WARNING,
        .key = key,
        .summary = summary,
        .figures = {{"requests_per_minute", round(surge->last_minute)},
                    {"usual_per_minute", round(surge->usual_minute)}},
        .once = "",
        .once_until = (uint32_t)traffic->now + SECONDS_PER_HOUR,
    };
    alerts_raise(traffic->alerts, &alert);
}

static void watch_for_surge(struct traffic *traffic, enum tier tier, const struct key_name *name,
                            uint32_t weight)
{
    struct surge surge;
    if (!baselines_count(traffic->baselines, tier, name, weight, traffic->now, &surge))
        return;
    traffic->surges[tier]++;
    raise_surge(traffic, &(struct key){.tier = tier, .name = *name}, &surge);
}

static bool is_listed(const struct policy *policy, enum tier tier, const struct key_name *name)
{
    policy_ref found = policy_find(policy, &policy->tiers[tier].entries, name->bytes, name->size);
    return found && ((const struct policy_entry *)policy_at(policy, found))->flags & ENTRY_LISTED;
}

static void count_key(struct traffic *traffic, enum tier tier, const struct decision_sample *sample)
{
    const struct key_name *name = &sample->names[tier];
    bool refused = sample->reason != REASON_NONE;
    hot_keys_count(traffic->rankings[RANKING_REQUESTED][tier], name, sample->weight, refused);
    if (refused)
        hot_keys_count(traffic->rankings[RANKING_REFUSED][tier], name, sample->weight, refused);
    if (is_listed(inspect_policy(traffic->segment), tier, name))
        hot_keys_count(traffic->rankings[RANKING_LISTED][tier], name, sample->weight, refused);
    watch_for_surge(traffic, tier, name, sample->weight);
}

static void count_sample(const struct decision_sample *sample, void *traffic)
{
    static const struct key_name everyone;
    watch_for_surge(traffic, TIER_GLOBAL, &everyone, sample->weight);
    for (int i = 0; i < CALLER_TIER_COUNT; i++)
        if (sample->has[caller_tiers[i]])
            count_key(traffic, caller_tiers[i], sample);
}

/* --- Time --- */

static void read_counts(struct segment *segment, uint64_t counts[TRAFFIC_COUNTERS])
{
    struct segment_statistics statistics;
    inspect_decisions(segment, &statistics);
    counts[TRAFFIC_ADMITTED] = statistics.admitted;
    counts[TRAFFIC_REFUSED] = counts[TRAFFIC_SHADOWED] = 0;
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        for (enum reason reason = 0; reason < REASON_COUNT; reason++) {
            counts[traffic_counter(tier, reason, false)] = statistics.refused[tier][reason];
            counts[traffic_counter(tier, reason, true)] = statistics.shadowed[tier][reason];
            counts[TRAFFIC_REFUSED] += statistics.refused[tier][reason];
            counts[TRAFFIC_SHADOWED] += statistics.shadowed[tier][reason];
        }
    }
}

static void extend_timelines(struct traffic *traffic, double seconds)
{
    uint64_t counts[TRAFFIC_COUNTERS];
    double rises[TRAFFIC_COUNTERS];
    read_counts(traffic->segment, counts);
    for (size_t i = 0; i < TRAFFIC_COUNTERS; i++) {
        rises[i] = (double)(counts[i] - MIN(counts[i], traffic->counts[i]));
        traffic->counts[i] = counts[i];
    }
    for (int resolution = 0; resolution < RESOLUTION_COUNT; resolution++)
        timeline_add(traffic->timelines[resolution], rises, seconds);
}

void traffic_catch_up(struct traffic *traffic)
{
    int64_t now_us = g_get_monotonic_time();
    double seconds = (double)(now_us - traffic->ticked_at_us) / G_USEC_PER_SEC;
    traffic->now = ev_time();
    samples_drain(traffic->samples);
    if (seconds <= 0)
        return;
    traffic->ticked_at_us = now_us;
    extend_timelines(traffic, seconds);
    for (int ranking = 0; ranking < RANKING_COUNT; ranking++)
        for (int i = 0; i < CALLER_TIER_COUNT; i++)
            hot_keys_age(traffic->rankings[ranking][caller_tiers[i]], seconds);
}

static void on_tick(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    traffic_catch_up(timer->data);
}

/* --- Reading --- */

const struct hot_keys *traffic_ranking(const struct traffic *traffic, enum ranking ranking,
                                       enum tier tier)
{
    return traffic->rankings[ranking][tier];
}

bool traffic_is_surging(const struct traffic *traffic, enum tier tier, const struct key_name *name)
{
    return baselines_is_surging(traffic->baselines, tier, name, traffic->now);
}

uint64_t traffic_surges(const struct traffic *traffic, enum tier tier)
{
    return traffic->surges[tier];
}

const struct timeline *traffic_timeline(const struct traffic *traffic, enum resolution resolution)
{
    return traffic->timelines[resolution];
}

/* --- Opening --- */

struct traffic *traffic_open(struct ev_loop *loop, struct segment *segment, struct samples *samples,
                             struct alerts *alerts)
{
    uint64_t seed = (uint64_t)g_random_int() << 32 | g_random_int();
    struct traffic *traffic = g_new(struct traffic, 1);
    *traffic = (struct traffic){
        .loop = loop,
        .segment = segment,
        .samples = samples,
        .alerts = alerts,
        .now = ev_time(),
        .ticked_at_us = g_get_monotonic_time(),
        .timelines = {[RESOLUTION_SECONDS] = timeline_new(TRAFFIC_COUNTERS, SECONDS_KEPT, 1),
                      [RESOLUTION_MINUTES] = timeline_new(TRAFFIC_COUNTERS, MINUTES_KEPT, 60)},
        .baselines = baselines_new(seed),
    };
    for (int ranking = 0; ranking < RANKING_COUNT; ranking++)
        for (int i = 0; i < CALLER_TIER_COUNT; i++)
            traffic->rankings[ranking][caller_tiers[i]] = hot_keys_new(seed);
    read_counts(segment, traffic->counts);
    samples_subscribe(samples, count_sample, traffic);
    ev_timer_init(&traffic->tick, on_tick, TICK_SECONDS, TICK_SECONDS);
    traffic->tick.data = traffic;
    ev_timer_start(loop, &traffic->tick);
    return traffic;
}

void traffic_close(struct traffic *traffic)
{
    if (!traffic)
        return;
    ev_timer_stop(traffic->loop, &traffic->tick);
    for (int resolution = 0; resolution < RESOLUTION_COUNT; resolution++)
        timeline_free(traffic->timelines[resolution]);
    for (int ranking = 0; ranking < RANKING_COUNT; ranking++)
        for (int i = 0; i < CALLER_TIER_COUNT; i++)
            hot_keys_free(traffic->rankings[ranking][caller_tiers[i]]);
    baselines_free(traffic->baselines);
    g_free(traffic);
}
