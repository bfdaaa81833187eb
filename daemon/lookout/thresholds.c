/* A quota has one mark a period, whose level is the highest threshold alerted. The level falls only
 * when the quota itself has changed, by a reset, a top-up or a new amount, or is empty: use that
 * wavers about a threshold, as estimates are corrected, raises nothing more. */
#include "daemon/lookout/thresholds.h"

#include "daemon/alerts/audience.h"
#include "daemon/alerts/marks.h"
#include "daemon/alerts/notice.h"
#include "daemon/insight/forecasts.h"
#include "daemon/policy/profile.h"
#include "proto/amount.h"
#include "proto/hash.h"

enum { CRITICAL_PER_MILLION = 950000 };

/* One quota's thresholds, in any order. */
struct ladder {
    bool own;
    size_t count;
    uint32_t per_million[ALERT_RULES_MAX];
};

static struct ladder ladder_of(const struct config_notify *notify, enum tier tier,
                               const struct thresholds *own)
{
    struct ladder ladder = {.own = own->own, .count = own->count};
    memcpy(ladder.per_million, own->per_million, sizeof own->per_million);
    for (size_t i = 0; !own->own && i < notify->rule_count; i++) {
        if (notify->rules[i].at_per_million && audience_has_tier(&notify->rules[i], tier))
            ladder.per_million[ladder.count++] = notify->rules[i].at_per_million;
    }
    return ladder;
}

/* The lowest threshold above `level` and up to `share`, or 0. */
static uint32_t next_rung(const struct ladder *ladder, uint32_t level, uint32_t share)
{
    uint32_t next = 0;
    for (size_t i = 0; i < ladder->count; i++) {
        uint32_t rung = ladder->per_million[i];
        if (rung > level && rung <= share && (!next || rung < next))
            next = rung;
    }
    return next;
}

void thresholds_add_forecast(struct forecasts *forecasts, struct alert *alert)
{
    struct quota_forecast forecast;
    bool known = forecasts_predict(forecasts, alert->key, alert->quota, &forecast);
    alert->runs_out_at = forecast.runs_out_at;
    alert->lasts = known && !forecast.runs_out_at && quota_used_share(alert->quota) < 1;
}

static bool raise_rung(struct alerts *alerts, struct alert alert, uint32_t rung, bool own)
{
    char percent[AMOUNT_TEXT_MAX];
    g_autofree char *quota = notice_name_quota(alert.quota);
    g_autofree char *summary = g_strdup_printf("has reached %s%% of its %s",
                                               amount_format_decimal(rung, 4, percent), quota);
    alert.severity = rung >= CRITICAL_PER_MILLION ? SEVERITY_CRITICAL : SEVERITY_WARNING;
    alert.summary = summary;
    alert.figures[0] = (struct alert_figure){"threshold_percent", rung / (PER_MILLION / 100.0)};
    alert.rules_at_per_million = own ? 0 : rung;
    alert.once = NULL;
    return alerts_raise(alerts, &alert);
}

static uint32_t basis_of(const struct limit_state *quota)
{
    uint64_t parts[] = {quota->own.limit, quota->forgiven};
    return (uint32_t)XXH3_64bits(parts, sizeof parts);
}

/* A forgotten key's usage still counts on hosts that have yet to clear it. An alert about that
 * would bring the name back. */
static bool is_left_over(const struct marks *marks, const struct key *key,
                         const struct limit_state *quota)
{
    return quota->own.used && !quota->own.own_used && marks_was_forgotten(marks, key);
}

static bool check_quota(struct alerts *alerts, struct forecasts *forecasts, const struct key *key,
                        const struct limit_state *quota, const struct ladder *ladder)
{
    struct marks *marks = alerts_marks(alerts);
    struct alert alert = {ALERT_THRESHOLD, .key = key, .quota = quota, .once = ""};
    struct mark mark = marks_make(marks, &alert);
    const struct mark *known = marks_find(marks, mark.identity);
    uint32_t share = (uint32_t)((uint128)MIN(quota->own.used, quota->own.limit) * PER_MILLION /
                                quota->own.limit);
    mark.basis = basis_of(quota);
    mark.level = known ? known->level : 0;
    if (known && (known->basis != mark.basis || !quota->own.used))
        mark.level = next_rung(ladder, 0, share) ? MIN(mark.level, share) : 0;

    uint32_t rung;
    while ((rung = next_rung(ladder, mark.level, share))) {
        thresholds_add_forecast(forecasts, &alert);
        if ((!known && !marks_ask_room(marks, key)) ||
            !raise_rung(alerts, alert, rung, ladder->own))
            break;
        mark.level = rung;
    }
    if (known && !mark.level)
        marks_remove(marks, mark.identity);
    else if (known ? known->level != mark.level || known->basis != mark.basis : mark.level != 0)
        marks_put(marks, &mark);
    return !rung;
}

bool thresholds_check(struct alerts *alerts, struct forecasts *forecasts,
                      const struct config_notify *notify, const struct key *key,
                      const struct key_state *state)
{
    bool done = true;
    for (const struct limit_state *each = state->limits; each < state->limits + state->limit_count;
         each++) {
        if (each->limit->kind != KIND_QUOTA || !each->own.limit ||
            is_left_over(alerts_marks(alerts), key, each))
            continue;
        struct ladder ladder =
            ladder_of(notify, key->tier, profile_thresholds(state->profile, each->limit));
        if (ladder.count)
            done &= check_quota(alerts, forecasts, key, each, &ladder);
    }
    return done;
}
