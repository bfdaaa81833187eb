/* A sample says that a request was downgraded, but not why. The cause is taken to be the fullest
 * quota among the caller's keys, if that has reached a rule's share. */
#include "daemon/lookout/downgrades.h"

#include <ev.h>

#include "daemon/alerts/notice.h"
#include "daemon/ledger/totals.h"
#include "daemon/lookout/thresholds.h"
#include "proto/amount.h"
#include "proto/glob.h"
#include "proto/hash.h"

enum { TAGS = 1 << 17, CALLERS = 1 << 12, CALLER_REST_SECONDS = 2, LOOKS_PER_SECOND = 200 };

/* Both tables only save work or find names, so a newcomer simply takes another's place. */
struct downgrades {
    struct alerts *alerts;
    struct forecasts *forecasts;
    struct segment *segment;
    uint32_t second, looks;
    uint32_t unexplained_since, unexplained_at;
    struct {
        uint64_t digest, tag;
    } tokens[TAGS];
    struct {
        uint32_t hash, seen_at;
    } callers[CALLERS];
};

struct suspect {
    struct key key;
    uint32_t shape, share;
};

struct downgrades *downgrades_new(struct alerts *alerts, struct forecasts *forecasts,
                                  struct segment *segment)
{
    struct downgrades *downgrades = g_new0(struct downgrades, 1);
    downgrades->alerts = alerts;
    downgrades->forecasts = forecasts;
    downgrades->segment = segment;
    return downgrades;
}

static uint64_t start_of(const struct key_name *digest)
{
    uint64_t start;
    memcpy(&start, digest->bytes, sizeof start);
    return start;
}

void downgrades_learn_token(struct downgrades *downgrades, const struct key *token)
{
    uint64_t digest = start_of(&token->name);
    downgrades->tokens[digest % TAGS].digest = digest;
    downgrades->tokens[digest % TAGS].tag = token->tag;
}

static bool is_worth_a_look(struct downgrades *downgrades, const struct decision_sample *sample,
                            uint32_t now)
{
    uint64_t hash = XXH3_64bits(sample->model.bytes, sample->model.size);
    for (int tier = TIER_IP; tier <= TIER_USER; tier++) {
        if (sample->has[tier])
            hash = XXH3_64bits_withSeed(sample->names[tier].bytes, sample->names[tier].size, hash);
    }
    if (downgrades->second != now)
        downgrades->looks = 0;
    downgrades->second = now;
    __typeof__(&downgrades->callers[0]) caller = &downgrades->callers[hash % CALLERS];
    if ((caller->hash == hash >> 32 && now - caller->seen_at < CALLER_REST_SECONDS) ||
        downgrades->looks++ >= LOOKS_PER_SECOND)
        return false;
    caller->hash = hash >> 32;
    caller->seen_at = now;
    return true;
}

static void weigh_quotas(const struct key *key, const struct key_state *state,
                         const struct key_name *model, struct suspect *worst)
{
    for (size_t i = 0; i < state->limit_count; i++) {
        const struct policy_limit *limit = state->limits[i].limit;
        const struct purse_state *purse = &state->limits[i].own;
        if (limit->kind != KIND_QUOTA || limit->flags & LIMIT_SHADOW ||
            !limit_applies_to(state->policy, limit, model->bytes, model->size))
            continue;
        uint64_t taken = purse->used + purse->held;
        uint32_t share = taken >= purse->limit
                             ? PER_MILLION
                             : (uint32_t)((uint128)taken * PER_MILLION / purse->limit);
        if (share > worst->share)
            *worst = (struct suspect){*key, limit->shape, share};
    }
}

static void weigh_key(struct segment *segment, struct key key, const struct key_name *model,
                      struct suspect *worst)
{
    struct key_state state;
    inspect_key(segment, &key, &state);
    weigh_quotas(&key, &state, model, worst);
    key_narrow_to_model(&key, &state.policy->secret, model->bytes, model->size);
    inspect_key(segment, &key, &state);
    weigh_quotas(&key, &state, model, worst);
}

static struct key owner_key(const struct policy *policy, enum tier tier, struct policy_key owner)
{
    struct key key = {owner.tag, tier, .name.size = MIN(owner.name.size, KEY_NAME_MAX)};
    memcpy(key.name.bytes, policy_at(policy, owner.name.bytes), key.name.size);
    return key;
}

/* Those that the sample does not lead to have tag 0. */
static void find_keys(const struct downgrades *downgrades, const struct decision_sample *sample,
                      struct key keys[TIER_COUNT])
{
    const struct policy *policy = inspect_policy(downgrades->segment);
    const struct key_name *ip = &sample->names[TIER_IP], *token = &sample->names[TIER_TOKEN],
                          *user = &sample->names[TIER_USER];
    if (sample->has[TIER_IP]) {
        struct address address;
        memcpy(&address, ip->bytes, sizeof address);
        key_from_address(&keys[TIER_IP], &policy->secret, address, policy->ipv6_prefix);
    }
    if (sample->has[TIER_TOKEN]) {
        uint64_t digest = start_of(token);
        if (downgrades->tokens[digest % TAGS].digest == digest)
            keys[TIER_TOKEN] =
                (struct key){downgrades->tokens[digest % TAGS].tag, TIER_TOKEN, .name = *token};
        policy_ref found =
            policy_find(policy, &policy->tiers[TIER_TOKEN].entries, token->bytes, token->size);
        const struct policy_entry *entry = found ? policy_at(policy, found) : NULL;
        if (entry) {
            keys[TIER_USER] = owner_key(policy, TIER_USER, entry->user);
            keys[TIER_POOL] = owner_key(policy, TIER_POOL, entry->pool);
        }
    }
    if (sample->has[TIER_USER] && !keys[TIER_USER].tag)
        key_from_text(&keys[TIER_USER], &policy->secret, TIER_USER, user->bytes, user->size);
}

static const struct policy_downgrade *rule_for(const struct policy *policy,
                                               const struct key_name *model, uint32_t share)
{
    const struct policy_downgrade *rules = policy_at(policy, policy->downgrades.first);
    for (uint32_t i = 0; i < policy->downgrades.count; i++) {
        if (rules[i].at_per_million <= share &&
            glob_matches(policy_at(policy, rules[i].from.bytes), rules[i].from.size, model->bytes,
                         model->size))
            return &rules[i];
    }
    return NULL;
}

static bool blame(struct downgrades *downgrades, const struct suspect *suspect,
                  const struct key_name *model)
{
    struct key_state state;
    inspect_key(downgrades->segment, &suspect->key, &state);
    const struct policy_downgrade *rule = rule_for(state.policy, model, suspect->share);
    const struct limit_state *quota = totals_limit_of(&state, suspect->shape);
    if (!rule || !quota)
        return false;
    g_autofree char *name = notice_name_quota(quota);
    g_autofree char *summary = g_strdup_printf(
        "has its requests for %.*s sent to %.*s, at %u%% of its %s", (int)model->size, model->bytes,
        (int)rule->to.size, (const char *)policy_at(state.policy, rule->to.bytes),
        suspect->share / (PER_MILLION / 100), name);
    struct alert alert = {ALERT_DOWNGRADE, SEVERITY_WARNING, &suspect->key,
                          summary,         .quota = quota,   .once = ""};
    thresholds_add_forecast(downgrades->forecasts, &alert);
    alerts_raise(downgrades->alerts, &alert);
    return true;
}

/* Not at the first sample, which may have come before its token's tag is known. */
static void report_unexplained(struct downgrades *downgrades, const struct key_name *model,
                               uint32_t now)
{
    if (now - downgrades->unexplained_at > 60)
        downgrades->unexplained_since = now;
    downgrades->unexplained_at = now;
    if (now - downgrades->unexplained_since < CALLER_REST_SECONDS)
        return;
    g_autofree char *summary = g_strdup_printf(
        "Requests for %.*s are being downgraded, for an extra tier's quota or for one that they "
        "would not fit in",
        (int)model->size, model->bytes);
    alerts_raise(downgrades->alerts,
                 &(struct alert){ALERT_DOWNGRADE, SEVERITY_WARNING, .summary = summary, .once = "",
                                 .once_until = now + SECONDS_PER_DAY});
}

void downgrades_take_sample(struct downgrades *downgrades, const struct decision_sample *sample)
{
    uint32_t now = (uint32_t)ev_time();
    if (!is_worth_a_look(downgrades, sample, now))
        return;
    struct key keys[TIER_COUNT] = {0};
    struct suspect worst = {0};
    find_keys(downgrades, sample, keys);
    for (int tier = 0; tier < TIER_COUNT; tier++) {
        if (keys[tier].tag)
            weigh_key(downgrades->segment, keys[tier], &sample->model, &worst);
    }
    if (!worst.share || !blame(downgrades, &worst, &sample->model))
        report_unexplained(downgrades, &sample->model, now);
}
