/* Turns lists of limits into profiles. */
#include "daemon/policy/profile.h"

#include <string.h>

#include "daemon/policy/shape.h"
#include "proto/amount.h"
#include "proto/hash.h"
#include "proto/loan.h"

enum { QUANTA_LEAST = 1000 };

static uint32_t hash_of_name(const char *name)
{
    uint32_t hash = (uint32_t)XXH3_64bits(name, strlen(name));
    return hash ? hash : 1;
}

/* Thresholds follow the limits, out of the cache lines that workers read. */
static size_t profile_size(size_t count)
{
    return sizeof(struct policy_profile) +
           count * (sizeof(struct policy_limit) + sizeof(struct thresholds));
}

const struct thresholds *profile_thresholds(const struct policy_profile *profile,
                                            const struct policy_limit *limit)
{
    return (const struct thresholds *)&profile->limits[profile->count] + (limit - profile->limits);
}

/* Field by field into zeroes, so that equal limits are equal bytes. */
static void fill_limit(struct writer *writer, const struct config_limit *given,
                       struct policy_limit *limit)
{
    limit->kind = given->kind;
    limit->unit = given->unit;
    limit->flags = given->flags;
    limit->spill = given->spill;
    limit->rate = given->rate;
    limit->capacity = given->capacity;
    limit->amount = given->amount;
    limit->length_ns = given->length_ns;
    limit->model = writer_string(writer, given->model[0] ? given->model : NULL);
    g_strlcpy(limit->name, given->name, sizeof limit->name);
    limit->overage_ceiling = given->overage_ceiling;
    limit->overage_per_mille = given->overage_per_mille;
    limit->reserve_per_million = given->reserve_per_million;
    if (given->kind == KIND_QUOTA) {
        limit->zone = writer_zone(writer, given->zone);
        limit->anchor = given->anchor;
        limit->calendar = hash_of_name(given->zone->name);
    }
}

static uint64_t divide_up(uint128 dividend, uint64_t divisor)
{
    return (uint64_t)((dividend + divisor - 1) / divisor);
}

/* Rounding makes the shares of a rate refill a little slower, and never faster. A limit of nothing
 * has nothing to share. */
static void share_limit(struct policy_limit *limit)
{
    if (limit->flags & LIMIT_HOST_SCOPE || (limit->capacity == 0 && limit->kind != KIND_QUOTA))
        return;
    limit->flags |= LIMIT_SHARED;
    limit->loan_shape = loan_shape_of(limit->shape);
    if (limit->kind != KIND_RATE)
        return;
    /* A slow bucket has fewer quanta, so that it can still be a pace. */
    uint64_t refill_ns = divide_up((uint128)limit->capacity * limit->length_ns, limit->amount);
    uint64_t most = (UINT64_C(1) << 62) / refill_ns - 1;
    limit->quantum = divide_up(limit->capacity, most < QUANTA_LEAST ? SHARE_QUANTA_MAX
                                                                    : MIN(most, SHARE_QUANTA_MAX));
    limit->elsewhere_step = divide_up(limit->capacity, ELSEWHERE_STEPS_MAX);
    uint64_t quanta = limit->capacity / limit->quantum;
    uint64_t ticks_per_unit = divide_up((uint128)quanta * limit->length_ns, limit->amount);
    limit->rate = (struct rate){quanta, ticks_per_unit, RATE_CODE_LENT};
    limit->quantum_ticks = limit->quantum * ticks_per_unit;
    limit->step_ticks = limit->elsewhere_step * ticks_per_unit;
}

static void mark_plain_rate(struct policy_limit *limit)
{
    limit->length_code = rate_length_code(limit->length_ns);
    uint128 burst_ticks = rate_ticks(&limit->rate, limit->capacity);
    if (!limit->length_code || limit->flags & LIMIT_SHADOW || !burst_ticks || burst_ticks >> 62)
        return;
    limit->flags |= LIMIT_PACE;
    limit->burst_ticks = (uint64_t)burst_ticks;
    limit->share_per_tick = 1 / (double)limit->burst_ticks;
    limit->ns_per_tick = 1 / (double)limit->rate.ticks_per_ns;
}

static bool is_express_claim(const struct policy_limit *limit)
{
    return !(limit->flags & ~(LIMIT_SHARED | LIMIT_HOST_SCOPE)) && !limit->model.bytes &&
           limit->spill == SPILL_REJECT && !limit->reserve_per_million &&
           (limit->kind >= KIND_CONCURRENT ||
            (limit->kind == KIND_WINDOW && limit->unit == UNIT_REQUESTS));
}

static void mark_express(struct policy_profile *profile)
{
    profile->is_express = true;
    for (uint32_t at = 0; at < profile->count; at++) {
        if (profile->limits[at].flags & LIMIT_PACE && !profile->express_pace)
            profile->express_pace = (uint8_t)(at + 1);
        else if (is_express_claim(&profile->limits[at]))
            profile->express_claims |= 1U << at;
        else
            profile->is_express = false;
        if (profile->express_claims >> at & 1)
            profile->express_cells += profile->limits[at].flags & LIMIT_SHARED ? 2 : 1;
    }
}

static policy_ref write_profile(struct writer *writer, struct config_limits limits,
                                const char *plan)
{
    size_t size = profile_size(limits.count);
    struct policy_profile *profile = g_aligned_alloc0(1, size, LINE_ALIGNMENT);
    profile->count = limits.count;
    profile->plan_id = plan ? hash_of_name(plan) : 0;
    profile->plan = writer_string(writer, plan);

    struct thresholds *thresholds = (struct thresholds *)&profile->limits[limits.count];
    uint32_t shapes[PROFILE_LIMITS_MAX];
    shapes_assign(limits.items, limits.count, shapes);
    for (size_t at = 0; at < limits.count; at++) {
        profile->limits[at].shape = shapes[at];
        thresholds[at] = limits.items[at].thresholds;
        fill_limit(writer, &limits.items[at], &profile->limits[at]);
        if (writer->policy->is_in_cluster)
            share_limit(&profile->limits[at]);
        if (shape_is_plain_rate(&limits.items[at], shapes[at]))
            mark_plain_rate(&profile->limits[at]);
    }
    mark_express(profile);
    policy_ref ref = writer_share(writer, profile, size, LINE_ALIGNMENT);
    g_aligned_free(profile);
    return ref;
}

static policy_ref find_plan(const struct policy *policy, const struct policy_index *index,
                            const void *name, size_t size)
{
    policy_ref found = policy_find(policy, index, name, size);
    return found ? ((const struct policy_plan *)policy_at(policy, found))->profile : 0;
}

static policy_ref plan_named(const struct policy *policy, const char *name)
{
    return find_plan(policy, &policy->plans, name, strlen(name));
}

/* Keys remember a plan by its id across reloads, so a clash cannot be settled by moving one. */
static bool check_id_is_free(const struct policy *policy, const char *name, GError **error)
{
    uint32_t id = hash_of_name(name);
    policy_ref other = find_plan(policy, &policy->plans_by_id, &id, sizeof id);
    if (!other)
        return true;
    const struct policy_profile *profile = policy_at(policy, other);
    g_set_error(error, POLICY_ERROR, 0,
                "the names of the plans \"%.*s\" and \"%s\" happen to have the same hash; rename "
                "the newer one",
                (int)profile->plan.size, (const char *)policy_at(policy, profile->plan.bytes),
                name);
    return false;
}

bool profile_write_plans(struct writer *writer, const struct config *config, GError **error)
{
    writer_make_index(writer, offsetof(struct policy, plans), config->plan_count);
    writer_make_index(writer, offsetof(struct policy, plans_by_id), config->plan_count);
    for (size_t at = 0; at < config->plan_count; at++) {
        const struct config_plan *plan = &config->plans[at];
        if (!check_id_is_free(writer->policy, plan->name, error))
            return false;
        struct policy_plan record = {.profile = write_profile(writer, plan->limits, plan->name)};
        record.name = writer_string(writer, plan->name);
        writer_put(writer, offsetof(struct policy, plans), &record, sizeof record);
        uint32_t id = hash_of_name(plan->name);
        record.name = writer_name(writer, (const char *)&id, sizeof id);
        writer_put(writer, offsetof(struct policy, plans_by_id), &record, sizeof record);
    }
    return true;
}

policy_ref profile_of_file(struct writer *writer, const struct config_profile *profile)
{
    if (profile->plan)
        return plan_named(writer->policy, profile->plan->name);
    return profile->has_limits ? write_profile(writer, profile->limits, NULL) : 0;
}

policy_ref profile_of_override(struct writer *writer, const struct config *config,
                               const struct override *record)
{
    if (record->plan)
        return plan_named(writer->policy, record->plan);
    struct config_limit limits[PROFILE_LIMITS_MAX];
    size_t count;
    if (!record->limits || !profile_parse_limits(config, record->limits, limits, &count, NULL))
        return 0;
    return write_profile(writer, (struct config_limits){limits, count}, NULL);
}

/* Rounded up, so that only a limit of nothing admits nothing. */
static uint64_t share_of(uint64_t amount, uint32_t per_million)
{
    return (uint64_t)(((uint128)amount * per_million + PER_MILLION - 1) / PER_MILLION);
}

/* A quota stays: a cut would shut out, for the whole attack, anyone who had used that much. */
static void tighten(struct config_limit *limit, uint32_t per_million)
{
    struct config_limit tight = *limit;
    tight.amount = share_of(limit->amount, per_million);
    tight.capacity = share_of(limit->capacity, per_million);
    if (limit->kind == KIND_RATE
            ? rate_define(&tight.rate, tight.amount, tight.length_ns, tight.capacity)
            : limit->kind != KIND_QUOTA)
        *limit = tight;
}

policy_ref profile_under_attack(struct writer *writer, const struct config *config,
                                const struct override *record)
{
    const struct config_profile *file = &config->tiers[TIER_IP].profile;
    const struct config_plan *plan = record->plan     ? config_find_plan(config, record->plan)
                                     : record->limits ? NULL
                                                      : file->plan;
    struct config_limits given = plan ? plan->limits : file->limits;
    struct config_limit limits[PROFILE_LIMITS_MAX];
    if (record->limits && !profile_parse_limits(config, record->limits, limits, &given.count, NULL))
        return 0;
    for (size_t at = 0; at < given.count; at++) {
        if (!record->limits)
            limits[at] = given.items[at];
        tighten(&limits[at], config->defence.attack.per_million);
    }
    return write_profile(writer, (struct config_limits){limits, given.count},
                         plan ? plan->name : NULL);
}

void profile_offer(struct writer *writer, policy_ref ref)
{
    if (!ref)
        return;
    const struct policy_profile *profile = policy_at(writer->policy, ref);
    writer_offer(writer, ref, profile_size(profile->count));
    for (uint32_t at = 0; at < profile->count; at++)
        writer_offer(writer, profile->limits[at].model.bytes, profile->limits[at].model.size);
}

static bool parse_limit(const struct config *config, json_t *object, struct config_limit *limit,
                        GError **error)
{
    struct config_pair *pairs = g_new(struct config_pair, json_object_size(object));
    size_t count = 0;
    bool all_text = true;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *value = json_string_value(json_object_iter_value(at));
        pairs[count++] = (struct config_pair){json_object_iter_key(at), value};
        all_text &= value != NULL;
    }
    if (!all_text)
        g_set_error(error, POLICY_ERROR, 0, "a limit's settings must all be text");
    bool parsed = all_text && config_limit_parse(pairs, count, config->zone, limit, error);
    g_free(pairs);
    return parsed;
}

bool profile_parse_limits(const struct config *config, json_t *list,
                          struct config_limit limits[PROFILE_LIMITS_MAX], size_t *count,
                          GError **error)
{
    *count = json_array_size(list);
    if (!json_is_array(list) || *count > PROFILE_LIMITS_MAX) {
        g_set_error(error, POLICY_ERROR, 0, "the limits must be a list of at most %d",
                    PROFILE_LIMITS_MAX);
        return false;
    }
    for (size_t at = 0; at < *count; at++)
        if (!parse_limit(config, json_array_get(list, at), &limits[at], error))
            return false;
    return config_limits_check(limits, *count, error);
}
