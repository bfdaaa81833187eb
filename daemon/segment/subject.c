/* Finds the slots of a key that is known by its name and tag. */
#include "daemon/segment/subject.h"

#include "proto/hash.h"

static void open_party(struct worker *worker, struct party *party, unsigned hazard, bool to_change)
{
    worker_guard(worker, hazard, party->tag);
    party->slot = party->tag ? table_find(worker, party->tier, party->tag, &party->binding) : NULL;
    if (to_change)
        party_bind(worker, party);
    else
        party_resolve(worker, party);
}

void subject_open(struct worker *worker, const struct key *key, bool to_change,
                  struct subject *subject)
{
    uint64_t narrowing = key->per_model ? hash_model(&worker->policy->secret, &key->model) : 0;
    subject->whole = (struct party){.tag = key->tag ? key->tag ^ narrowing : 0,
                                    .tier = key->tier,
                                    .named = true,
                                    .text = {key->name.bytes, key->name.size}};
    subject->party = &subject->whole;
    open_party(worker, &subject->whole, 0, to_change);
    if (key->tier < TIER_COUNT)
        party_choose_profile(worker, &subject->whole);
    if (!key->per_model)
        return;
    /* A token that this host has never seen has no counters, but may have a grant for the model. */
    subject->narrow = (struct party){.tag = key->tag || to_change ? key->tag : narrowing,
                                     .tier = key->tier,
                                     .named = true,
                                     .text = {key->model.bytes, key->model.size},
                                     .whole = &subject->whole};
    subject->party = &subject->narrow;
    open_party(worker, &subject->narrow, 1, to_change);
}

const struct policy_limit *subject_limit_for(const struct subject *subject, uint32_t shape)
{
    const struct policy_profile *profile = subject->whole.profile;
    for (uint32_t i = 0; i < profile->count; i++) {
        const struct policy_limit *limit = &profile->limits[i];
        if (limit->shape == shape ||
            (limit->spill != SPILL_REJECT && shape_of_spill(limit->shape, limit->spill) == shape))
            return limit;
    }
    return NULL;
}

bool subject_is_quota_shape(uint32_t shape)
{
    return shape_kind(shape) == KIND_QUOTA && shape_unit(shape) < UNIT_COUNT &&
           shape_period(shape) < PERIOD_COUNT && shape_purse(shape) < SPILL_COUNT;
}
