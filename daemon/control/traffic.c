/* traffic: the rates of decisions now and lately, the busiest keys, and the quotas most spent. */
#include <math.h>

#include "daemon/call/reply.h"
#include "daemon/call/subject.h"
#include "daemon/cluster/survey/survey.h"
#include "daemon/control/handlers.h"
#include "daemon/control/usage.h"
#include "daemon/insight/forecasts.h"
#include "daemon/insight/traffic.h"
#include "daemon/tiers.h"

enum { LIST_DEFAULT = 10, LIST_MAX = 50, PRESENT_SECONDS = 5 };

static double rounded(double figure)
{
    return round(figure * 1000) / 1000;
}

/* --- Now --- */

static double present_rate(const struct timeline *seconds, size_t counter)
{
    size_t length = timeline_length(seconds), count = MIN(length, PRESENT_SECONDS);
    double sum = 0;
    for (size_t step = length - count; step < length; step++)
        sum += timeline_rate(seconds, counter, step);
    return count ? rounded(sum / (double)count) : 0;
}

static int descending(double one, double other)
{
    return (one < other) - (one > other);
}

static int by_refusals(const void *one, const void *other)
{
    const Slotgate__RefusalRate *a = *(void *const *)one, *b = *(void *const *)other;
    return descending(a->refused_per_second + a->shadowed_per_second,
                      b->refused_per_second + b->shadowed_per_second);
}

static void describe_refusals(struct call *call, const struct timeline *seconds,
                              Slotgate__TrafficReport *report)
{
    report->refusals = reply_list(call, (size_t)TIER_COUNT * REASON_COUNT);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        for (enum reason reason = REASON_RATE; reason < REASON_COUNT; reason++) {
            double refused = present_rate(seconds, traffic_counter(tier, reason, false));
            double shadowed = present_rate(seconds, traffic_counter(tier, reason, true));
            if (refused + shadowed == 0)
                continue;
            Slotgate__RefusalRate *rate = REPLY_NEW(call, refusal_rate);
            rate->tier = reply_string(call, tier_name(tier));
            rate->reason = reply_string(call, reason_names[reason]);
            rate->refused_per_second = refused;
            rate->shadowed_per_second = shadowed;
            report->refusals[report->n_refusals++] = rate;
        }
    }
    qsort(report->refusals, report->n_refusals, sizeof(void *), by_refusals);
}

static void describe_present(struct call *call, Slotgate__TrafficReport *report)
{
    const struct timeline *seconds = traffic_timeline(call->services->traffic, RESOLUTION_SECONDS);
    struct segment_statistics statistics;
    inspect_statistics(call->services->segment, &statistics);
    report->leases_open = statistics.leases_open;
    report->admitted_per_second = present_rate(seconds, TRAFFIC_ADMITTED);
    report->refused_per_second = present_rate(seconds, TRAFFIC_REFUSED);
    report->shadowed_per_second = present_rate(seconds, TRAFFIC_SHADOWED);
    describe_refusals(call, seconds, report);
}

/* --- Keys --- */

static size_t list_hot_keys(struct call *call, enum tier tier, size_t most,
                            Slotgate__HotKey ***list)
{
    const struct traffic *traffic = call->services->traffic;
    const struct policy *policy = inspect_policy(call->services->segment);
    struct hot_key top[LIST_MAX];
    size_t count = hot_keys_top(traffic_ranking(traffic, RANKING_REQUESTED, tier), top, most);
    *list = reply_list(call, count);
    for (size_t i = 0; i < count; i++) {
        Slotgate__HotKey *key = (*list)[i] = REPLY_NEW(call, hot_key);
        key->key = reply_key(call, tier, &top[i].name);
        key->name = reply_label(call, policy, tier, &top[i].name);
        key->per_second = rounded(top[i].per_second);
        key->refused_per_second = rounded(top[i].refused_per_second);
        key->surging = traffic_is_surging(traffic, tier, &top[i].name);
    }
    return count;
}

static void add_quota(const struct key *key, const struct key_state *state,
                      const struct limit_state *quota, void *context)
{
    struct call *call = context;
    Slotgate__TrafficReport *report = call->response.traffic;
    Slotgate__NearQuota *near = report->quotas[report->n_quotas++] = REPLY_NEW(call, near_quota);
    near->tier = reply_string(call, tier_name(key->tier));
    near->key = reply_key(call, key->tier, &key->name);
    near->name = reply_label(call, state->policy, key->tier, &key->name);
    if (key->per_model)
        near->model = reply_key(call, TIER_MODEL, &key->model);
    near->used_share = quota_used_share(quota);
    near->quota = usage_describe_limit(call, key, state->policy, quota);
}

static int by_share(const void *one, const void *other)
{
    const Slotgate__NearQuota *a = *(void *const *)one, *b = *(void *const *)other;
    return descending(a->used_share, b->used_share);
}

static void describe_keys(struct call *call, size_t most, Slotgate__TrafficReport *report)
{
    report->n_hot_tokens = list_hot_keys(call, TIER_TOKEN, most, &report->hot_tokens);
    report->n_hot_users = list_hot_keys(call, TIER_USER, most, &report->hot_users);
    report->n_hot_ips = list_hot_keys(call, TIER_IP, most, &report->hot_ips);
    report->quotas = reply_list(call, most);
    forecasts_visit_nearest(call->services->forecasts, most, 0, add_quota, call);
    qsort(report->quotas, report->n_quotas, sizeof(void *), by_share);
}

/* --- Lately --- */

static size_t list_rates(struct call *call, const struct timeline *timeline, size_t counter,
                         double **rates)
{
    size_t length = timeline_length(timeline);
    *rates = reply_numbers(call, length);
    for (size_t step = 0; step < length; step++)
        (*rates)[step] = rounded(timeline_rate(timeline, counter, step));
    return length;
}

static bool has_any(const struct timeline *timeline, size_t counter)
{
    for (size_t step = 0; step < timeline_length(timeline); step++)
        if (timeline_rate(timeline, counter, step) > 0)
            return true;
    return false;
}

static void describe_refusal_history(struct call *call, const struct timeline *timeline,
                                     Slotgate__TrafficHistory *history)
{
    history->refusals = reply_list(call, (size_t)TIER_COUNT * REASON_COUNT);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        for (enum reason reason = REASON_RATE; reason < REASON_COUNT; reason++) {
            size_t counter = traffic_counter(tier, reason, false);
            if (!has_any(timeline, counter))
                continue;
            Slotgate__RefusalHistory *cause = REPLY_NEW(call, refusal_history);
            cause->tier = reply_string(call, tier_name(tier));
            cause->reason = reply_string(call, reason_names[reason]);
            cause->n_refused = list_rates(call, timeline, counter, &cause->refused);
            history->refusals[history->n_refusals++] = cause;
        }
    }
}

static Slotgate__TrafficHistory *describe_history(struct call *call, enum resolution resolution,
                                                  double now)
{
    const struct timeline *timeline = traffic_timeline(call->services->traffic, resolution);
    Slotgate__TrafficHistory *history = REPLY_NEW(call, traffic_history);
    history->starts_at = rounded(now - timeline_span_seconds(timeline));
    history->step_seconds = timeline_step_seconds(timeline);
    history->n_admitted = list_rates(call, timeline, TRAFFIC_ADMITTED, &history->admitted);
    history->n_refused = list_rates(call, timeline, TRAFFIC_REFUSED, &history->refused);
    history->n_shadowed = list_rates(call, timeline, TRAFFIC_SHADOWED, &history->shadowed);
    describe_refusal_history(call, timeline, history);
    return history;
}

bool handle_traffic(struct call *call, GError **error)
{
    static const char *const resolutions[RESOLUTION_COUNT] = {"seconds", "minutes"};
    const Slotgate__Traffic *asked = call->request->traffic;
    int resolution = subject_find_name(asked->history, resolutions, RESOLUTION_COUNT);
    if (*asked->history && resolution < 0)
        return CALL_FAIL(error, INVALID, "history is seconds or minutes, or is left out");
    if (asked->most > LIST_MAX)
        return CALL_FAIL(error, INVALID, "most is at most %d", LIST_MAX);

    Slotgate__TrafficReport *report = REPLY_ANSWER(call, TRAFFIC, traffic, traffic_report);
    report->cluster = survey_coverage(call, true);
    traffic_catch_up(call->services->traffic);
    report->taken_at = rounded(ev_time());
    describe_present(call, report);
    describe_keys(call, asked->most ? asked->most : LIST_DEFAULT, report);
    if (resolution >= 0)
        report->history = describe_history(call, resolution, report->taken_at);
    return true;
}
