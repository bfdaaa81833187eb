/* Converts the buckets whose rate a new policy has changed. */
#include "daemon/segment/carry.h"

#include "client/engine/claim.h"

static bool has_changed_rate(const struct policy_profile *last, const struct policy_profile *next)
{
    for (uint32_t i = 0; i < next->count; i++)
        for (uint32_t j = 0; j < last->count; j++)
            if (next->limits[i].shape == last->limits[j].shape &&
                next->limits[i].rate.code != last->limits[j].rate.code)
                return true;
    return false;
}

static bool has_changed_plan(const struct policy *last, const struct policy *next)
{
    const _Atomic uint64_t *words = policy_at(next, next->plans.words);
    for (uint64_t i = 0; next->plans.words && i <= next->plans.mask; i++) {
        const struct policy_plan *plan = policy_at(next, (policy_ref)words[i]);
        policy_ref found = words[i]
                               ? policy_find(last, &last->plans, policy_at(next, plan->name.bytes),
                                             plan->name.size)
                               : 0;
        const struct policy_plan *before = policy_at(last, found);
        if (found &&
            has_changed_rate(policy_at(last, before->profile), policy_at(next, plan->profile)))
            return true;
    }
    return false;
}

/* It needs no hazard: a slot that is freed meanwhile has another word, and the swap fails. */
static void carry_slot(const struct worker *worker, enum tier tier, struct key_slot *slot)
{
    struct party party = {.slot = slot, .binding = slot->binding, .tier = tier};
    if (party.binding >> 32 || (party.binding & (BINDING_LINKED | BINDING_DEAD)) != BINDING_LINKED)
        return;
    party_choose_profile(worker, &party);
    for (uint32_t i = 0; i < party.profile->count; i++) {
        struct claim claim = {.limit = &party.profile->limits[i], .party = &party};
        if (claim.limit->kind == KIND_RATE)
            claim_read(worker, &claim, false);
    }
}

void carry_rates(const struct worker *worker, const struct policy *last)
{
    const struct policy *next = worker->policy;
    bool plans_changed = has_changed_plan(last, next);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        if (!plans_changed && !has_changed_rate(policy_at(last, last->tiers[tier].profile),
                                                policy_at(next, next->tiers[tier].profile)))
            continue;
        const struct pool *pool = &next->geometry.tables[tier].pools[POOL_KEYS];
        for (uint32_t i = 0; i < pool_extent_count(pool); i++) {
            for (uint32_t index = 0; index < pool->extents[i].count; index++) {
                struct pool_place place =
                    pool_place_in(worker, &pool->extents[i], index, sizeof(struct key_slot));
                if (*place.mark != MARK_FREE)
                    carry_slot(worker, tier, (struct key_slot *)place.block);
            }
        }
    }
}
