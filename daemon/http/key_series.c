/* Chooses the keys that get series of their own, and labels them. */
#include "daemon/http/key_series.h"

#include <math.h>

#include "daemon/insight/forecasts.h"
#include "daemon/insight/traffic.h"
#include "daemon/ledger/spending.h"
#include "daemon/tiers.h"

enum {
    HOT_KEYS_SHOWN = 10, /* of each tier */
    LISTED_KEYS_SHOWN = 50,
    QUOTAS_SHOWN = 20,
    LISTED_QUOTAS_SHOWN = 100,
    CONCURRENCY_SHOWN = 50,
};

static struct label label_of_name(const struct key_name *name)
{
    return (struct label){name->bytes, name->size};
}

static struct label show_key(const struct policy *policy, enum tier tier,
                             const struct key_name *name, char shown[KEY_SHOWN_MAX])
{
    policy_ref found = policy_find(policy, &policy->tiers[tier].entries, name->bytes, name->size);
    const struct policy_entry *entry = policy_at(policy, found);
    if (tier == TIER_TOKEN && found && entry->label.size)
        return (struct label){policy_at(policy, entry->label.bytes), entry->label.size};
    return (struct label){shown, key_show(tier, name, shown)};
}

static double in_dollars(uint64_t nanodollars)
{
    return (double)nanodollars / NANODOLLARS_PER_DOLLAR;
}

/* --- Requests --- */

static const struct rate_series {
    enum metric metric;
    enum ranking ranking;
    size_t most;
    bool of_refusals;
} rate_series[] = {
    {METRIC_HOT_REQUESTS, RANKING_REQUESTED, HOT_KEYS_SHOWN, false},
    {METRIC_HOT_REJECTIONS, RANKING_REFUSED, HOT_KEYS_SHOWN, true},
    {METRIC_LISTED_REQUESTS, RANKING_LISTED, LISTED_KEYS_SHOWN, false},
    {METRIC_LISTED_REJECTIONS, RANKING_LISTED, LISTED_KEYS_SHOWN, true},
};

static void add_rates(struct exposition *page, const struct rate_series *series,
                      const struct hot_keys *keys, enum tier tier, const struct policy *policy)
{
    struct hot_key top[MAX(HOT_KEYS_SHOWN, LISTED_KEYS_SHOWN)];
    size_t count = hot_keys_top(keys, top, series->most);
    for (const struct hot_key *key = top; key < top + count; key++) {
        char shown[KEY_SHOWN_MAX];
        struct label labels[] = {label_of(tier_name(tier)),
                                 show_key(policy, tier, &key->name, shown)};
        double rate = series->of_refusals ? key->refused_per_second : key->per_second;
        exposition_add(page, series->metric, labels, round(rate * 1000) / 1000);
    }
}

static void add_surges(struct exposition *page, const struct traffic *traffic, enum tier tier)
{
    exposition_add(page, METRIC_SURGES, (struct label[]){label_of(tier_name(tier))},
                   (double)traffic_surges(traffic, tier));
}

void key_series_add_traffic(struct exposition *page, const struct traffic *traffic,
                            const struct policy *policy)
{
    add_surges(page, traffic, TIER_GLOBAL);
    for (const enum tier *tier = caller_tiers; tier < caller_tiers + CALLER_TIER_COUNT; tier++) {
        add_surges(page, traffic, *tier);
        for (size_t i = 0; i < G_N_ELEMENTS(rate_series); i++)
            add_rates(page, &rate_series[i],
                      traffic_ranking(traffic, rate_series[i].ranking, *tier), *tier, policy);
    }
}

/* --- Quotas --- */

struct quota_page {
    struct exposition *page;
    struct forecasts *forecasts;
};

static void add_forecast(const struct quota_page *to, const struct label *labels,
                         const struct key *key, const struct limit_state *quota)
{
    struct quota_forecast forecast;
    if (!forecasts_predict(to->forecasts, key, quota, &forecast))
        return;
    if (quota->period.ends_at != FOREVER && quota->own.limit)
        exposition_add(to->page, METRIC_QUOTA_FORECAST_SHARE, labels,
                       (double)forecast.used_at_end / (double)quota->own.limit);
    if (forecast.runs_out_at)
        exposition_add(to->page, METRIC_QUOTA_RUNS_OUT, labels, forecast.runs_out_at);
}

static void add_quota(const struct key *key, const struct key_state *state,
                      const struct limit_state *quota, void *context)
{
    const struct quota_page *to = context;
    const struct policy_limit *limit = quota->limit;
    char shown[KEY_SHOWN_MAX];
    struct label glob = {policy_at(state->policy, limit->model.bytes), limit->model.size};
    struct label labels[] = {
        label_of(tier_name(key->tier)),
        show_key(state->policy, key->tier, &key->name, shown),
        label_of(*limit->name ? limit->name : period_names[shape_period(limit->shape)]),
        label_of(unit_names[limit->unit]),
        key->per_model ? label_of_name(&key->model) : glob,
    };
    /* Shares and times cannot be summed, so of two that show alike the more spent one stands. */
    if (exposition_has(to->page, METRIC_QUOTA_SHARE, labels))
        return;
    exposition_add(to->page, METRIC_QUOTA_SHARE, labels, quota_used_share(quota));
    exposition_add(to->page, METRIC_QUOTA_LIMIT, labels,
                   limit->unit == UNIT_MONEY ? in_dollars(quota->own.limit)
                                             : (double)quota->own.limit);
    if (quota->period.ends_at != FOREVER)
        exposition_add(to->page, METRIC_QUOTA_RESET, labels, quota->period.ends_at);
    add_forecast(to, labels, key, quota);
}

void key_series_add_quotas(struct exposition *page, struct forecasts *forecasts)
{
    forecasts_visit_nearest(forecasts, QUOTAS_SHOWN, LISTED_QUOTAS_SHOWN, add_quota,
                            &(struct quota_page){page, forecasts});
    exposition_add(page, METRIC_QUOTA_HISTORIES, NULL, (double)forecasts_count(forecasts));
}

/* --- Models and channels --- */

static void add_leases(enum tier tier, const struct key_name *name, uint64_t leases, void *page)
{
    exposition_add(page, tier == TIER_MODEL ? METRIC_MODEL_LEASES : METRIC_CHANNEL_LEASES,
                   (struct label[]){label_of_name(name)}, (double)leases);
}

void key_series_add_concurrency(struct exposition *page, struct segment *segment,
                                uint64_t leases_open)
{
    inspect_concurrency(segment, TIER_MODEL, leases_open, CONCURRENCY_SHOWN, add_leases, page);
    inspect_concurrency(segment, TIER_CHANNEL, leases_open, CONCURRENCY_SHOWN, add_leases, page);
}

static void add_spent(enum tier tier, const struct key_name *name, const struct spent *spent,
                      void *page)
{
    struct label key = name ? label_of_name(name) : label_of("(other)");
    enum metric tokens = tier == TIER_MODEL ? METRIC_MODEL_TOKENS : METRIC_CHANNEL_TOKENS;
    enum metric dollars = tier == TIER_MODEL ? METRIC_MODEL_DOLLARS : METRIC_CHANNEL_DOLLARS;
    exposition_add(page, tokens, (struct label[]){key, label_of("input")},
                   (double)spent->input_tokens);
    exposition_add(page, tokens, (struct label[]){key, label_of("output")},
                   (double)spent->output_tokens);
    exposition_add(page, dollars, &key, in_dollars(spent->cost_nanodollars));
}

void key_series_add_spending(struct exposition *page, struct ledger *ledger)
{
    spending_visit(ledger_spending(ledger), add_spent, page);
}
