/* Resolves keys against the policy, and makes their slots. */
#include "client/engine/party.h"

#include "proto/tally.h"

void party_name(const struct worker *worker, const struct party *party, struct key_name *name)
{
    if (party->named) {
        name->size = (uint16_t)party->text.size;
        memcpy(name->bytes, party->text.data, party->text.size);
    } else if (party->whole) {
        key_name_of_text(name, TIER_MODEL, party->text.data, party->text.size);
    } else if (party->tier == TIER_IP) {
        struct address network;
        memcpy(&network, party->text.data, sizeof network);
        key_name_of_network(name, network, worker->policy->ipv6_prefix);
    } else {
        key_name_of_text(name, party->tier, party->text.data, party->text.size);
    }
}

static void cache_entry(const struct worker *worker, struct party *party)
{
    uint64_t entry = party->entry ? (const char *)party->entry - (const char *)worker->policy : 0;
    uint64_t bound = entry << 32 | (uint32_t)(worker->revision << BINDING_FLAG_BITS) |
                     (party->binding & (BINDING_LINKED | BINDING_REMEMBERS));
    /* Losing the swap costs only another look-up. A slot condemned since is under our hazard. */
    uint64_t seen = party->binding;
    if (!worker->wary)
        atomic_compare_exchange_strong(&party->slot->binding, &seen, bound);
}

static bool party_use_binding(const struct worker *worker, struct party *party)
{
    if (!party->slot || ((uint32_t)party->binding & ~BINDING_REMEMBERS) != worker->plain_binding)
        return false;
    policy_ref entry = (policy_ref)(party->binding >> 32);
    party->entry = entry ? policy_at(worker->policy, entry) : NULL;
    return true;
}

void party_bind(const struct worker *worker, struct party *party)
{
    if (party->slot && !table_revive(party->slot, &party->binding))
        party->slot = NULL;
    if (!party_use_binding(worker, party))
        party_resolve(worker, party);
}

void party_resolve(const struct worker *worker, struct party *party)
{
    const struct policy *policy = worker->policy;
    party->entry = NULL;
    const struct policy_index *entries =
        party->tier < TIER_COUNT && !party->whole ? &policy->tiers[party->tier].entries : NULL;
    if (entries && atomic_load_explicit(&entries->count, memory_order_acquire)) {
        struct key_name name;
        party_name(worker, party, &name);
        policy_ref entry = policy_find(policy, entries, name.bytes, name.size);
        party->entry = entry ? policy_at(policy, entry) : NULL;
    }
    if (!party->slot)
        return;
    /* A key bound under an earlier revision has not been charged since this one began. */
    uint32_t bound_under = binding_revision(party->binding);
    uint32_t behind = (worker->revision - bound_under) & REVISION_MASK;
    if (bound_under && behind && behind < REVISION_MASK / 2)
        party->changed_at = amount_least(atomic_load(&policy->revised_at), worker->now);
    cache_entry(worker, party);
}

static void note_plan(const struct worker *worker, struct party *party, struct cell *memory)
{
    uint32_t id = party->asked_plan->plan_id;
    if (atomic_load_explicit(&memory->memory.plan_id, memory_order_relaxed) == id)
        return;
    atomic_store(&memory->memory.plan_id, id);
    table_note_change(worker, party->tier, memory);
    party->changed_at = 0;
}

static const struct policy_profile *party_plan(const struct worker *worker, struct party *party)
{
    const struct policy *policy = worker->policy;
    struct cell *memory = party_memory(worker, party);
    if (party->asked_plan) {
        const struct policy_profile *plan = party->asked_plan;
        if (memory) {
            note_plan(worker, party, memory);
            party->asked_plan = NULL;
        }
        return plan;
    }
    uint32_t id = memory ? atomic_load_explicit(&memory->memory.plan_id, memory_order_relaxed) : 0;
    policy_ref found = id ? policy_find(policy, &policy->plans_by_id, (char *)&id, sizeof id) : 0;
    const struct policy_plan *plan = policy_at(policy, found);
    return found ? policy_at(policy, plan->profile) : NULL;
}

void party_choose_profile(const struct worker *worker, struct party *party)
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

void party_locate(const struct worker *worker, struct party *party)
{
    if (!party->slot || !table_confirm(party->slot, party->tag, &party->binding))
        party->slot = table_find(worker, party->tier, party->tag, &party->binding);
    if (!party_use_binding(worker, party))
        party_bind(worker, party);
    if (party->tier < TIER_COUNT && !party->whole)
        party_choose_profile(worker, party);
}

bool party_make_slot(const struct worker *worker, struct party *party)
{
    if (party->slot)
        return true;
    if (!(party->slot =
              table_obtain(worker, party->tier, party->tag, party->is_humble, &party->binding)))
        return false;
    cache_entry(worker, party);
    /* The daemon knows a token only by its name, so every token has one. */
    return party->tier != TIER_TOKEN || party_make_name(worker, party);
}

bool party_make_name(const struct worker *worker, struct party *party)
{
    if (!party->slot && !party_make_slot(worker, party))
        return false;
    if (atomic_load_explicit(&party->slot->name, memory_order_relaxed))
        return true;
    struct key_name name, model;
    party_name(worker, party->whole ? party->whole : party, &name);
    if (party->whole)
        party_name(worker, party, &model);
    return table_write_name(worker, party->tier, party->slot, &name, party->whole ? &model : NULL);
}

struct cell *party_make_memory(const struct worker *worker, struct party *party)
{
    if (!party_make_name(worker, party))
        return NULL;
    party->binding |= BINDING_REMEMBERS;
    return table_obtain_memory(worker, party->tier, party->slot);
}

bool party_remember_plan(const struct worker *worker, struct party *party)
{
    struct cell *memory = party_make_memory(worker, party);
    if (memory)
        note_plan(worker, party, memory);
    return memory;
}

uint64_t party_cooldown_until(const struct worker *worker, const struct party *party)
{
    struct cell *memory = party_memory(worker, party);
    uint64_t until = memory ? atomic_load(&memory->memory.cooldown_until_ns) : 0;
    if (party->entry && party->entry->cooldown_until_ms) {
        uint64_t left =
            amount_left(party->entry->cooldown_until_ms * NS_PER_MS, worker_unix_ns(worker));
        until = until > worker->now + left ? until : worker->now + left;
    }
    return until;
}
