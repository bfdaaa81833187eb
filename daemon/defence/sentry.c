/* Decides on bans and on attack mode. One order at a time is out with the thread of changes. */
#include "daemon/defence/sentry.h"

#include <inttypes.h>

#include "daemon/defence/measures.h"
#include "daemon/defence/strikes.h"
#include "proto/address_set.h"
#include "proto/amount.h"

#define TICK_SECONDS 0.25
#define SAMPLE_AGE_SECONDS 1 /* at most, while the loop runs */
#define ALERT_ROUND_US G_TIME_SPAN_MINUTE

enum {
    BANS_AT_ONCE = 1000,
    BAN_ALERTS_A_ROUND = 10, /* the rest are summed up at its end */
    ATTACK_RENEWALS = 10,    /* at most, in the time that attack mode lasts */
};

struct order {
    GArray *bans;          /* struct ban */
    uint32_t attack_until; /* or 0 */
};

struct sentry {
    struct ev_loop *loop;
    struct control *control;
    struct rules *rules;
    struct alerts *alerts;
    ev_timer tick;
    struct config_defence settings;

    struct strikes *strikes; /* made when first needed */
    uint64_t requests, requests_end_ns;
    uint64_t tight_until_ns; /* samples may be from under tightened limits until then */
    bool bans_are_full;
    struct order next, out;
    bool is_out, under_attack;

    int64_t alert_round_ends_us;
    uint64_t bans_this_round, without_room_this_round;
};

/* --- Watching --- */

static uint64_t monotonic_ns(void)
{
    return (uint64_t)g_get_monotonic_time() * 1000;
}

static struct address address_of(const struct decision_sample *sample)
{
    struct address address;
    memcpy(&address, sample->names[TIER_IP].bytes, sizeof address);
    return address;
}

/* Only the IP's own limits count: it cannot help a spent global limit, or a full table. */
static bool is_own_doing(const struct decision_sample *sample)
{
    return sample->tier == TIER_IP &&
           (sample->reason == REASON_RATE || sample->reason == REASON_CONCURRENCY ||
            sample->reason == REASON_QUOTA);
}

static bool may_be_tightened(struct sentry *sentry, const struct policy *policy,
                             const struct decision_sample *sample)
{
    if (sample->reason == REASON_QUOTA ||
        !(policy->attack_until || sentry->under_attack || monotonic_ns() < sentry->tight_until_ns))
        return false;
    const struct key_name *name = &sample->names[TIER_IP];
    policy_ref found =
        policy_find(policy, &policy->tiers[TIER_IP].entries, name->bytes, name->size);
    return !found || !((const struct policy_entry *)policy_at(policy, found))->profile;
}

/* The usual limit would surely have refused only where the refused requests alone are too many for
 * it. Samples cannot show that of seats, tokens, money or one model's share. */
static bool may_be_within_usual(struct sentry *sentry, const struct policy *policy,
                                const struct decision_sample *sample)
{
    const struct policy_profile *profile = policy_at(policy, policy->tiers[TIER_IP].profile);
    const struct policy_limit *limit = profile->limits, *end = limit + profile->count;
    while (limit < end && (limit->shape != sample->shape || limit->capacity != sample->capacity))
        limit++;
    if (limit == end || sample->reason != REASON_RATE || limit->unit != UNIT_REQUESTS ||
        limit->flags & LIMIT_EACH_MODEL)
        return true;
    double scale = (double)PER_MILLION / sentry->settings.attack.per_million;
    double per_second = scale * (double)limit->amount * NS_PER_SECOND / (double)limit->length_ns;
    struct leeway leeway = {scale * (double)limit->capacity + per_second * SAMPLE_AGE_SECONDS,
                            per_second};
    return strikes_excuse(sentry->strikes, address_of(sample), leeway, monotonic_ns());
}

static void count_refusal(struct sentry *sentry, const struct decision_sample *sample)
{
    struct ban ban = {.address = address_of(sample)};
    if (!sentry->strikes)
        sentry->strikes = strikes_new();
    const struct policy *policy = rules_policy(sentry->rules);
    if (may_be_tightened(sentry, policy, sample) && may_be_within_usual(sentry, policy, sample))
        return;
    if (!strikes_add(sentry->strikes, ban.address, sample->weight, sentry->settings.ban.refusals,
                     monotonic_ns()))
        return;
    GArray *bans = sentry->next.bans;
    for (guint i = 0; i < bans->len; i++)
        if (memcmp(&g_array_index(bans, struct ban, i).address, &ban.address, sizeof ban.address) ==
            0)
            return;
    if (bans->len < BANS_AT_ONCE)
        g_array_append_val(bans, ban);
}

/* A burst can be over before its ban is in force, so a ban counts from when it is earned. */
static bool is_shut_out(const struct sentry *sentry, const struct decision_sample *sample)
{
    if (sample->tier == TIER_IP &&
        (sample->reason == REASON_BLOCKED || sample->shadowed == REASON_BLOCKED))
        return true;
    return sentry->strikes && !sentry->bans_are_full &&
           strikes_is_out(sentry->strikes, address_of(sample), monotonic_ns());
}

/* Requests and not refusals, which the tighter limits would themselves keep up. Those of allowed
 * and of blocked addresses are left out, as no IP limit bears on them. */
static void count_request(struct sentry *sentry, const struct decision_sample *sample)
{
    const struct config_attack *attack = &sentry->settings.attack;
    const struct policy *policy = rules_policy(sentry->rules);
    if (is_shut_out(sentry, sample) ||
        (policy->allowed &&
         address_set_contains(policy_at(policy, policy->allowed), address_of(sample))))
        return;
    uint64_t now_ns = monotonic_ns();
    if (now_ns >= sentry->requests_end_ns) {
        sentry->requests = 0;
        sentry->requests_end_ns = now_ns + attack->requests.length_ns;
    }
    sentry->requests += sample->weight;
    if (sentry->requests < attack->requests.count)
        return;
    sentry->requests_end_ns = 0;
    uint32_t until = (uint32_t)ev_time() + 1 + attack->seconds;
    if (until > policy->attack_until + attack->seconds / ATTACK_RENEWALS)
        sentry->next.attack_until = until;
}

static void take_sample(const struct decision_sample *sample, void *context)
{
    struct sentry *sentry = context;
    if (!sample->has[TIER_IP])
        return;
    if (sentry->settings.ban.refusals.count && is_own_doing(sample))
        count_refusal(sentry, sample);
    if (sentry->settings.attack.requests.count)
        count_request(sentry, sample);
}

/* --- Alerts --- */

static char *format_trigger(struct config_trigger trigger, char text[AMOUNT_TEXT_MAX])
{
    return amount_format_rate(trigger.count, UNIT_REQUESTS, trigger.length_ns, text);
}

static void tell_of_ban(struct sentry *sentry, const struct ban *ban)
{
    const struct config_ban *settings = &sentry->settings.ban;
    char length[AMOUNT_TEXT_MAX], rate[AMOUNT_TEXT_MAX];
    g_autofree char *summary =
        g_strdup_printf("is banned for %s, after %s refusals",
                        amount_format_duration(settings->seconds * NS_PER_SECOND, length),
                        format_trigger(settings->refusals, rate));
    struct alert alert = {.kind = ALERT_BAN,
                          .severity = SEVERITY_WARNING,
                          .key = &ban->key,
                          .summary = summary,
                          .figures = {{"ban_seconds", settings->seconds}}};
    alerts_raise(sentry->alerts, &alert);
}

static void tell_of_no_room(struct sentry *sentry)
{
    uint32_t most = sentry->settings.ban.most;
    g_autofree char *summary =
        g_strdup_printf("No more IPs can be banned, as %" PRIu32 " are already", most);
    struct alert alert = {
        .kind = ALERT_BAN,
        .severity = SEVERITY_CRITICAL,
        .summary = summary,
        .advice = "Their limits still apply. Block whole networks, or raise abuse.ban.most.",
        .figures = {{"most_bans", most}}};
    alerts_raise(sentry->alerts, &alert);
}

static void end_alert_round(struct sentry *sentry)
{
    if (sentry->bans_this_round > BAN_ALERTS_A_ROUND) {
        uint64_t more = sentry->bans_this_round - BAN_ALERTS_A_ROUND;
        g_autofree char *summary =
            g_strdup_printf("%" PRIu64 " more IPs were banned in the last minute", more);
        struct alert alert = {.kind = ALERT_BAN,
                              .severity = SEVERITY_WARNING,
                              .summary = summary,
                              .advice = "`slotgate overrides ip` lists them.",
                              .figures = {{"bans", (double)more}}};
        alerts_raise(sentry->alerts, &alert);
    }
    sentry->bans_this_round = sentry->without_room_this_round = 0;
    sentry->alert_round_ends_us = g_get_monotonic_time() + ALERT_ROUND_US;
}

static void notice_attack_mode(struct sentry *sentry)
{
    const struct config_attack *attack = &sentry->settings.attack;
    bool under_attack = rules_policy(sentry->rules)->attack_until != 0;
    if (under_attack == sentry->under_attack)
        return;
    sentry->under_attack = under_attack;
    sentry->tight_until_ns = monotonic_ns() + SAMPLE_AGE_SECONDS * NS_PER_SECOND;
    struct alert alert = {.kind = ALERT_ATTACK,
                          .severity = SEVERITY_INFO,
                          .summary = "Attack mode has ended, and the IP limits are back to normal",
                          .advice = "`slotgate events ip` shows who was refused."};
    char rate[AMOUNT_TEXT_MAX], share[AMOUNT_TEXT_MAX];
    g_autofree char *begun = NULL;
    if (under_attack) {
        begun = g_strdup_printf("Requests have reached %s, so the IP limits are cut to %s%%",
                                format_trigger(attack->requests, rate),
                                amount_format_decimal(attack->per_million, 4, share));
        alert = (struct alert){.kind = ALERT_ATTACK,
                               .severity = SEVERITY_CRITICAL,
                               .summary = begun,
                               .figures = {{"attack_seconds", attack->seconds}}};
    }
    alerts_raise(sentry->alerts, &alert);
}

/* --- Orders --- */

static void carry_out(const struct services *services, void *context)
{
    const struct order *order = &((struct sentry *)context)->out;
    if (order->attack_until)
        measures_tighten(services, order->attack_until);
    if (order->bans->len)
        measures_ban(services, (void *)order->bans->data, order->bans->len);
}

static void on_carried_out(void *context)
{
    struct sentry *sentry = context;
    for (guint i = 0; i < sentry->out.bans->len; i++) {
        const struct ban *ban = &g_array_index(sentry->out.bans, struct ban, i);
        /* Refusals from while the ban was on its way must not count towards the next. */
        strikes_clear(sentry->strikes, ban->address);
        sentry->bans_are_full = ban->outcome == BAN_NO_ROOM;
        if (ban->outcome == BAN_MADE && sentry->bans_this_round++ < BAN_ALERTS_A_ROUND)
            tell_of_ban(sentry, ban);
        if (ban->outcome == BAN_NO_ROOM && sentry->without_room_this_round++ == 0)
            tell_of_no_room(sentry);
    }
    notice_attack_mode(sentry);
    sentry->is_out = false;
}

static void on_tick(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct sentry *sentry = timer->data;
    sentry->settings = rules_defence(sentry->rules);
    notice_attack_mode(sentry);
    if (g_get_monotonic_time() >= sentry->alert_round_ends_us)
        end_alert_round(sentry);
    if (sentry->is_out || !(sentry->next.bans->len || sentry->next.attack_until))
        return;
    GArray *spare = g_array_set_size(sentry->out.bans, 0);
    sentry->out = sentry->next;
    sentry->next = (struct order){spare, 0};
    sentry->is_out = control_run_change(sentry->control, carry_out, on_carried_out, sentry);
}

/* The config may have changed while the daemon was down. */
static void lift_allowed(const struct services *services, void *context G_GNUC_UNUSED)
{
    measures_lift_allowed(services);
}

struct sentry *sentry_open(struct ev_loop *loop, struct control *control, struct rules *rules,
                           struct samples *samples, struct alerts *alerts)
{
    struct sentry *sentry = g_new(struct sentry, 1);
    *sentry = (struct sentry){
        .loop = loop,
        .control = control,
        .rules = rules,
        .alerts = alerts,
        .settings = rules_defence(rules),
        .next.bans = g_array_new(false, false, sizeof(struct ban)),
        .out.bans = g_array_new(false, false, sizeof(struct ban)),
        .under_attack = rules_policy(rules)->attack_until != 0,
    };
    samples_subscribe(samples, take_sample, sentry);
    ev_timer_init(&sentry->tick, on_tick, TICK_SECONDS, TICK_SECONDS);
    sentry->tick.data = sentry;
    ev_timer_start(loop, &sentry->tick);
    sentry->is_out = control_run_change(control, lift_allowed, on_carried_out, sentry);
    return sentry;
}

void sentry_close(struct sentry *sentry)
{
    if (!sentry)
        return;
    ev_timer_stop(sentry->loop, &sentry->tick);
    strikes_free(sentry->strikes);
    g_array_unref(sentry->next.bans);
    g_array_unref(sentry->out.bans);
    g_free(sentry);
}
