/* A party is one key in one call: its slot, if it has one yet, and the limits that apply to it. */
#pragma once

#include "client/engine/table.h"
#include "client/slotgate.h"

struct party {
    uint64_t tag;
    struct key_slot *slot;
    uint64_t binding;
    const struct policy_profile *profile;
    slotgate_text text; /* the key's text or an IP's network; with `named`, a key_name's bytes */
    /* The rest is seldom set, and is cleared as one. */
    const struct policy_entry *entry;
    const struct policy_profile *asked_plan; /* the one that the request names, until remembered */
    /* For per-model counters: the key that they belong to. `text` is then the model. */
    const struct party *whole;
    uint64_t changed_at; /* when a change of limits that is new to the key took effect, or 0 */
    uint8_t tier, source;
    bool named;
    bool is_humble; /* a caller chose its name, so it leaves the last of the room to others */
};

void party_name(const struct worker *worker, const struct party *party, struct key_name *name);
/* Revives the slot, and resolves the party unless its binding is current. */
void party_bind(const struct worker *worker, struct party *party);
/* Looks the entry up by name, and caches it in the slot. */
void party_resolve(const struct worker *worker, struct party *party);

static inline uint32_t binding_revision(uint64_t binding)
{
    return (uint32_t)binding >> BINDING_FLAG_BITS;
}

/* Finds the slot, starting from the guess in `slot`, then the entry, and for a tier with limits the
 * profile. The hazard is published. */
void party_locate(const struct worker *worker, struct party *party);
void party_choose_profile(const struct worker *worker, struct party *party);

/* As party_locate, if the guess is right and the key is on its tier's default with no entry. */
ALWAYS_INLINE bool party_locate_plainly(const struct worker *worker, struct party *party,
                                        enum tier tier)
{
    const struct policy *policy = worker->policy;
    if (unlikely(!table_confirm(party->slot, party->tag, &party->binding) ||
                 party->binding != worker->plain_binding))
        return false;
    if (tier < TIER_COUNT)
        party->profile = policy_at(policy, policy->tiers[tier].profile);
    return true;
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
