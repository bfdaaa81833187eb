/* Reads a key's standing with the same code that judges its calls. */
#include "daemon/segment/inspect.h"

#include "client/engine/quota.h"
#include "daemon/segment/subject.h"
#include "proto/tally.h"

static struct purse_state purse_of(const struct claim *claim)
{
    uint64_t forgiven = claim->tally.forgiven;
    bool unbounded = claim->capacity == AMOUNT_MAX;
    return (struct purse_state){.limit = unbounded ? AMOUNT_MAX : claim->capacity - forgiven,
                                .used = amount_left(claim->tally.used, forgiven),
                                .held = claim->tally.held,
                                .remaining = claim->room,
                                .own_used = claim->tally.used - claim->loan.used_elsewhere,
                                .own_held = claim->tally.held - claim->loan.held_elsewhere,
                                .forgiven = forgiven};
}

static void describe_quota(const struct worker *worker, const struct claim *claim,
                           struct limit_state *state)
{
    const struct policy_limit *limit = claim->limit;
    state->own = purse_of(claim);
    if (claim_spills(claim))
        state->spill = purse_of(claim + 1);
    state->topped_up = claim->tally.added;
    state->forgiven = claim->tally.forgiven;
    state->period =
        calendar_span(policy_at(worker->policy, limit->zone), shape_period(limit->shape),
                      quota_anchor(worker, claim->party, limit), claim->tally.ends_at - 1);
    state->period.ends_at = claim->tally.label;
}

static void describe_limit(const struct worker *worker, struct party *party,
                           const struct policy_limit *limit, struct limit_state *state)
{
    struct claim claims[2] = {{.limit = limit, .party = party}}, *claim = claims;
    claim_read(worker, claim, false);
    *state = (struct limit_state){.limit = limit};
    state->own = (struct purse_state){.limit = claim->capacity, .remaining = claim->room};
    if (limit->kind == KIND_QUOTA) {
        describe_quota(worker, claim, state);
    } else {
        state->own.own_used = claim_taken(claim);
        state->own.used = state->own.own_used + claim_unseen(claim);
        state->own.remaining = amount_left(claim->room, claim_unseen(claim));
    }
    if (limit->kind == KIND_QUOTA || state->own.used)
        state->resets_at = claim_resets_at(worker, claim);
}

static struct purse_state credit_of(const struct worker *worker, struct party *party,
                                    enum unit unit)
{
    struct policy_limit limit = {.kind = KIND_QUOTA,
                                 .flags = worker->policy->is_in_cluster ? LIMIT_SHARED : 0};
    struct claim claim = {.limit = &limit, .party = party, .is_spill = true};
    uint32_t quota = shape_make(KIND_QUOTA, unit, PERIOD_LIFETIME, SPILL_REJECT, 0);
    claim.tally.shape = shape_of_spill(quota, SPILL_CREDIT);
    claim.tally.label = FOREVER;
    claim.cell = table_find_cell(worker, party->slot, claim.tally.shape);
    quota_read_purse(worker, &claim, 0);
    return purse_of(&claim);
}

const struct policy *inspect_policy(struct segment *segment)
{
    return segment_worker(segment)->policy;
}

void inspect_key(struct segment *segment, const struct key *key, struct key_state *state)
{
    struct worker *worker = segment_worker(segment);
    struct subject subject;
    subject_open(worker, key, false, &subject);
    struct party *whole = &subject.whole;
    *state = (struct key_state){.policy = worker->policy,
                                .entry = whole->entry,
                                .profile = whole->profile,
                                .source = whole->source,
                                .live = subject.party->slot};
    struct cell *memory = party_memory(worker, whole);
    state->first_use_at = memory ? atomic_load(&memory->memory.first_use_at) : 0;
    uint64_t cooldown_ns = amount_left(party_cooldown_until(worker, whole), worker->now);
    state->cooldown_until = cooldown_ns ? worker_unix_time_in(worker, cooldown_ns) : 0;
    for (enum unit unit = 0; unit < UNIT_COUNT; unit++)
        state->credit[unit] = credit_of(worker, whole, unit);
    for (uint32_t i = 0; i < whole->profile->count; i++) {
        const struct policy_limit *limit = &whole->profile->limits[i];
        bool applies = !key->per_model ||
                       (limit->flags & LIMIT_EACH_MODEL &&
                        limit_applies_to(worker->policy, limit, key->model.bytes, key->model.size));
        if (applies)
            describe_limit(worker, subject.party, limit, &state->limits[state->limit_count++]);
    }
    worker_leave(worker);
}

/* The name is read with no hazard, so it counts only if the slot is the same key's afterwards. */
static bool read_live_key(const struct worker *worker, enum tier tier, struct key_slot *slot,
                          struct key *key)
{
    uint64_t tag = slot->tag, binding;
    return table_confirm(slot, tag, &binding) && table_read_key(worker, tier, slot, key) &&
           table_confirm(slot, tag, &binding) && key->tag == tag;
}

bool inspect_keys(struct segment *segment, enum tier tier, uint64_t *cursor, size_t slots,
                  void (*visit)(const struct key *, void *), void *context)
{
    const struct worker *worker = segment_worker(segment);
    for (;; ++*cursor, slots--) {
        /* Looked up afresh, as `visit` may have brought the worker to another policy. */
        const struct pool *pool = pool_of(worker, tier, POOL_KEYS);
        uint64_t index = *cursor;
        if (index >= pool_size(pool, pool_extent_count(pool)))
            return false;
        if (slots == 0)
            return true;
        const struct extent *extent = pool_extent_of(pool, &index);
        struct pool_place place = pool_place_in(worker, extent, index, sizeof(struct key_slot));
        struct key key;
        if (*place.mark != MARK_FREE && read_live_key(worker, tier, (void *)place.block, &key))
            visit(&key, context);
    }
}
