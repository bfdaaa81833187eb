/* Looks records up in a policy. */
#include "proto/policy.h"

#include <string.h>

#include "proto/glob.h"
#include "proto/hash.h"

uint64_t policy_hash(const struct policy *policy, const char *name, size_t size)
{
    return hash_text(&policy->secret, name, size);
}

policy_ref policy_find(const struct policy *policy, const struct policy_index *index,
                       const char *name, size_t size)
{
    if (!index->words)
        return 0;
    const _Atomic uint64_t *words = policy_at(policy, index->words);
    uint64_t hash = policy_hash(policy, name, size);
    for (uint32_t at = (uint32_t)hash;; at++) {
        uint64_t word = atomic_load_explicit(&words[at & index->mask], memory_order_acquire);
        if (word == 0)
            return 0;
        if (word >> 32 != hash >> 32)
            continue;
        const struct policy_text *found = policy_at(policy, (policy_ref)word);
        if (found->size == size && memcmp(policy_at(policy, found->bytes), name, size) == 0)
            return (policy_ref)word;
    }
}

const struct policy_profile *policy_plan(const struct policy *policy, const char *name, size_t size)
{
    policy_ref found = policy_find(policy, &policy->plans, name, size);
    const struct policy_plan *plan = policy_at(policy, found);
    return found ? policy_at(policy, plan->profile) : NULL;
}

const struct price *policy_price(const struct policy *policy, const char *model, size_t size)
{
    policy_ref found = policy_find(policy, &policy->models, model, size);
    const struct policy_model *record = policy_at(policy, found);
    return found && record->price.step_count ? &record->price : NULL;
}

bool limit_applies_to(const struct policy *policy, const struct policy_limit *limit,
                      const char *model, size_t size)
{
    return !limit->model.bytes || (model && glob_matches(policy_at(policy, limit->model.bytes),
                                                         limit->model.size, model, size));
}
