/* A party is one key in one call: its slot, if it has one yet, and the limits that apply to it. */
#pragma once

#include "client/engine/table.h"
#include "client/slotgate.h"

struct party {
    uint64_t tag;
    struct key_slot *slot;
    uint64_t binding;
    const struct policy_entry *entry;
    const struct policy_profile *profile;
    const struct policy_profile *asked_plan; /* the one that the request names, or NULL */
    slotgate_text text;     /* the key's text, or with `named` a struct key_name's bytes */
    struct address network; /* an IP's, unless `named` */
    /* For per-model counters: the key that they belong to. `text` is then the model. */
    const struct party *whole;
    uint64_t changed_at; /* when a change of limits that is new to the key took effect, or 0 */
    uint8_t tier, source;
    bool named;
};

void party_name(const struct worker *worker, const struct party *party, struct key_name *name);
/* Revives the slot, and resolves the party unless its binding is current. */
void party_bind(const struct worker *worker, struct party *party);
/* Looks the entry up by name, and caches it in the slot. */
void party_resolve(const struct worker *worker, struct party *party);
/* The plan that the request names or the key remembers, or NULL. */
const struct policy_profile *party_plan(const struct worker *worker, struct party *party);

static inline uint32_t binding_revision(uint64_t binding)
{
    return (uint32_t)binding >> BINDING_FLAG_BITS;
}

/* Whether a binding needs no attention: alive, and made under the policy in force. */
static inline bool binding_is_current(const struct worker *worker, uint64_t binding)
{
    return ((uint32_t)binding & ~BINDING_REMEMBERS) ==
           (worker->revision << BINDING_FLAG_BITS | BINDING_LINKED);
}

ALWAYS_INLINE bool party_use_binding(const struct worker *worker, struct party *party)
{
    if (unlikely(!party->slot || !binding_is_current(worker, party->binding) || worker->wary))
        return false;
    policy_ref entry = (policy_ref)(party->binding >> 32);
    party->entry = entry ? policy_at(worker->policy, entry) : NULL;
    return true;
}

/* Finds the slot, starting from the guess in `slot`, and the entry. The hazard is published. */
ALWAYS_INLINE void party_locate(const struct worker *worker, struct party *party)
{
    if (unlikely(!party->slot || !table_confirm(party->slot, party->tag, &party->binding)))
        party->slot = table_find(worker, party->tier, party->tag, &party->binding);
    if (!party_use_binding(worker, party))
        party_bind(worker, party);
}

ALWAYS_INLINE void party_choose_profile(const struct worker *worker, struct party *party)
{
    const struct policy *policy = worker->policy;
    const struct policy_profile *plan = NULL;
    if (party->asked_plan || (party->slot && party->binding & BINDING_REMEMBERS))
        plan = party_plan(worker, party);
    if (party->entry && party->entry->profile) {
        party->profile = policy_at(policy, party->entry->profile);
        party->source = party->entry->source;
    } else {
        party->profile = plan ? plan : policy_at(policy, policy->tiers[party->tier].profile);
        party->source = plan ? SOURCE_REQUEST : SOURCE_DEFAULT;
    }
}

static inline struct cell *party_memory(const struct worker *worker, const struct party *party)
{
    return party->slot && party->binding & BINDING_REMEMBERS
               ? table_find_cell(worker, party->slot, SHAPE_MEMORY)
               : NULL;
}

/* These make what is missing, and fail when the tier has no room. */
bool party_make_slot(const struct worker *worker, struct party *party);
bool party_make_name(const struct worker *worker, struct party *party);
struct cell *party_make_memory(const struct worker *worker, struct party *party);
bool party_remember_plan(const struct worker *worker, struct party *party);

/* When the channel's cooldown ends, on the worker's clock; 0 if it has had none. */
uint64_t party_cooldown_until(const struct worker *worker, const struct party *party);
