/* Tests and takes the claims of an express call. Whatever is out of the ordinary, a refusal
 * included, is left to the full call. */
#include "client/engine/express_claims.h"

#include "client/engine/call.h"
#include "client/engine/hold.h"
#include "client/engine/quota.h"

/* What the call takes of each unit, and what it needs room for. */
struct amounts {
    uint64_t taken[UNIT_COUNT], needed[UNIT_COUNT];
};

/* The slot is only a guess until it is confirmed under a hazard. */
ALWAYS_INLINE struct known_model *find_model(struct worker *worker, slotgate_text name)
{
    uint64_t tag = policy_hash(worker->policy, name.data, name.size);
    struct known_model *model = &worker->models[tag % KNOWN_MODELS];
    if (unlikely(model->tag != tag))
        *model =
            (struct known_model){tag, policy_price(worker->policy, name.data, name.size), NULL};
    return model;
}

/* Money with no price needs more than any limit has. */
ALWAYS_INLINE struct amounts amounts_of(const struct worker *worker,
                                        const struct express_claims *claims,
                                        const struct price *price)
{
    const slotgate_request *request = claims->request;
    struct token_counts counts = request_counts(worker->policy, request, claims->grant);
    bool has_cost = request->has_cost || request->cost_nanodollars;
    uint64_t requests = request->requests ? request->requests : 1,
             tokens = counts.input + counts.output;
    uint64_t cost = has_cost || !price ? request->cost_nanodollars : price_of_call(price, &counts);
    bool is_priced = has_cost || price || !(claims->grant || request->model.data);
    uint64_t held = claims->grant ? UINT64_MAX : 0;
    if (claims->grant) {
        claims->grant->estimate = (struct lease_usage){counts.input, counts.output, cost};
        claims->grant->price = price;
    }
    return (struct amounts){
        {requests, tokens & held, cost & held},
        {requests, tokens + !tokens, is_priced ? cost + !cost : AMOUNT_MAX + 1}};
}

ALWAYS_INLINE bool is_guarded(struct key_slot *slot, uint64_t tag)
{
    uint64_t binding;
    return table_confirm(slot, tag, &binding) && !(binding & BINDING_CONDEMNED);
}

/* Cells need hazards, and the slots were found without. Claiming a lease publishes them too. */
ALWAYS_INLINE bool guard(struct worker *worker, struct express_claims *claims, uint64_t model_tag)
{
    uint32_t hazards = atomic_load_explicit(&worker->record->hazard_mask, memory_order_relaxed);
    for (size_t i = 0; i < claims->key_count; i++) {
        worker_set_hazard(worker, claims->keys[i].tier, claims->keys[i].tag);
        hazards |= 1U << claims->keys[i].tier;
    }
    if (!claims->grant) {
        worker_publish_hazards(worker, hazards);
        return true;
    }
    worker_set_hazard(worker, TIER_MODEL, model_tag);
    atomic_store_explicit(&worker->record->hazard_mask, hazards | 1U << TIER_MODEL,
                          memory_order_relaxed);
    bool is_claimed = lease_claim_one(worker, &claims->lease);
    worker_fence_after_swap();
    return is_claimed;
}

ALWAYS_INLINE bool book_by_name(const struct worker *worker, struct lease_record *record,
                                enum tier tier, struct key_slot *slot)
{
    atomic_store_explicit(lease_key(record, tier), worker_ref(worker, slot), memory_order_relaxed);
    return atomic_load_explicit(&slot->name, memory_order_relaxed);
}

ALWAYS_INLINE bool start_record(struct worker *worker, struct express_claims *claims,
                                struct known_model *model)
{
    const slotgate_request *request = claims->request;
    struct lease_grant *grant = claims->grant;
    struct lease_record *record = claims->lease.record;
    bool is_priced = grant->price || request->has_cost || request->cost_nanodollars;
    lease_write(worker, record, request, &grant->estimate, is_priced ? LEASE_PRICED : 0,
                request->requests ? request->requests : 1);
    grant->serial = claims->lease.serial;
    grant->channel_tag = 0;
    grant->is_paced = false;
    if (!model)
        return true;
    uint64_t binding;
    if (unlikely(!model->slot || !is_guarded(model->slot, model->tag)) &&
        !((model->slot = table_find(worker, TIER_MODEL, model->tag, &binding)) &&
          table_revive(model->slot, &binding)))
        return false;
    return book_by_name(worker, record, TIER_MODEL, model->slot);
}

/* The share counts only for a loan that the daemon has made. A loan cell is made just before its
 * counter, and so mostly follows it in the list. */
ALWAYS_INLINE bool read_share(const struct worker *worker, struct key_slot *slot,
                              struct express_claim *claim)
{
    struct cell *loan = worker_place(worker, claim->cell ? claim->cell->next : 0);
    if (unlikely(!claim->cell || !claim->cell->next || loan->shape != claim->limit->loan_shape) &&
        !(loan = table_find_cell(worker, slot, claim->limit->loan_shape)))
        return false;
    uint64_t elsewhere = atomic_load_explicit(&loan->loan.used_elsewhere, memory_order_relaxed);
    claim->loan = loan;
    claim->used = elsewhere;
    if (claim->limit->kind == KIND_QUOTA) {
        claim->lent = tally_value_in(word_load(&loan->word), claim->label);
        claim->most = amount_left(claim->most, elsewhere);
    } else {
        claim->lent = tally_value(word_load_high(&loan->word));
    }
    claim->most = amount_least(claim->most, claim->lent);
    return true;
}

/* Gives what the counter holds, or more than it may where its period needs a closer look. */
ALWAYS_INLINE uint64_t read_tallies(const struct worker *worker, struct express_claim *claim)
{
    const struct policy_limit *limit = claim->limit;
    struct cell *cell = claim->cell;
    uint128 held = word_load(&cell->quota.held);
    hold_prefetch_last(worker, cell, held);
    if (limit->kind == KIND_CONCURRENT)
        return tally_value(held);
    uint128 used = word_load(&cell->word);
    uint32_t label = claim->label = tally_label(used);
    if (unlikely(!quota_is_plainly_in(worker, limit, cell, label)))
        return AMOUNT_MAX + 1;
    return tally_value(used) + (limit->unit == UNIT_REQUESTS ? 0 : tally_value_in(held, label));
}

/* Whether there is room for `need` on top of `taken`. */
ALWAYS_INLINE bool fits(const struct worker *worker, struct key_slot *slot,
                        struct express_claim *claim, uint64_t taken, uint64_t need)
{
    claim->most = claim->limit->capacity;
    claim->used = 0;
    if (unlikely(claim->limit->flags & LIMIT_SHARED) && !read_share(worker, slot, claim))
        return false;
    claim->used += taken + claim->amount;
    return likely(taken + need <= claim->most);
}

ALWAYS_INLINE bool weigh_tally(struct worker *worker, struct express_claims *claims,
                               const struct express_key *key, const struct amounts *amounts,
                               struct express_claim *claim)
{
    const struct policy_limit *limit = claim->limit;
    bool is_seat = limit->kind == KIND_CONCURRENT;
    claim->amount = is_seat ? claims->grant != NULL : amounts->taken[limit->unit];
    claim->label = FOREVER;
    /* A check takes only requests, so the other counters may not exist yet. */
    if (unlikely(!claim->cell) && (claims->grant || claim->amount))
        return false;
    if (!fits(worker, key->slot, claim, likely(claim->cell) ? read_tallies(worker, claim) : 0,
              is_seat ? 1 : amounts->needed[limit->unit]) ||
        (!is_seat && unlikely(worker->downgrade_share > 0) &&
         (double)claim->used >= (double)limit->capacity * worker->downgrade_share))
        return false;
    if (claims->grant && (is_seat || limit->unit != UNIT_REQUESTS)) {
        claim->hold = &claims->lease.record->holds[claims->hold_count++];
        hold_write(claim->hold, worker_ref(worker, claim->cell), claims->lease.state.generation,
                   claim->amount, claim->label, limit, key->tier, 0);
    }
    return true;
}

ALWAYS_INLINE bool weigh(struct worker *worker, struct express_claims *claims,
                         const struct express_key *key, const struct policy_limit *limit,
                         const struct amounts *amounts, struct express_claim *claim)
{
    claim->limit = limit;
    claim->tier = key->tier;
    claim->hold = NULL;
    claim->cell = table_find_cell(worker, key->slot, limit->shape);
    if (limit->kind != KIND_WINDOW)
        return weigh_tally(worker, claims, key, amounts, claim);
    claim->amount = amounts->taken[UNIT_REQUESTS];
    window_read(worker, claim->cell, &claim->reading);
    return likely(claim->cell) &&
           fits(worker, key->slot, claim, claim->reading.used, claim->amount);
}

ALWAYS_INLINE bool weigh_key(struct worker *worker, struct express_claims *claims,
                             const struct express_key *key, const struct amounts *amounts)
{
    if (unlikely(!is_guarded(key->slot, key->tag)))
        return false;
    if (claims->grant && key->tier >= TIER_TOKEN) {
        claims->grant->channel_tag = key->tier == TIER_CHANNEL ? key->tag : 0;
        if (unlikely(!book_by_name(worker, claims->lease.record, key->tier, key->slot)))
            return false;
    }
    for (uint32_t limits = key->profile->express_claims; limits; limits &= limits - 1)
        if (claims->count == EXPRESS_CLAIMS_MAX ||
            !weigh(worker, claims, key, &key->profile->limits[__builtin_ctz(limits)], amounts,
                   &claims->list[claims->count++]))
            return false;
    return true;
}

void express_drop_claims(struct express_claims *claims)
{
    if (claims->grant)
        lease_leave_claimed(&claims->lease, PHASE_FREE, 0);
}

bool express_weigh_claims(struct worker *worker, struct express_claims *claims)
{
    slotgate_text name = claims->request->model;
    struct known_model *model = name.data ? find_model(worker, name) : NULL;
    struct amounts amounts = amounts_of(worker, claims, model ? model->price : NULL);
    if (unlikely(!guard(worker, claims, model ? model->tag : 0)))
        return false;
    bool all_fit = !claims->grant || start_record(worker, claims, model);
    claims->count = claims->hold_count = 0;
    for (size_t i = 0; all_fit && i < claims->key_count; i++)
        all_fit = weigh_key(worker, claims, &claims->keys[i], &amounts);
    if (unlikely(!all_fit))
        express_drop_claims(claims);
    return all_fit;
}

static bool take_window(const struct worker *worker, struct express_claim *claim)
{
    while (unlikely(!window_try_charge(worker, claim->tier, claim->cell, &claim->reading,
                                       claim->amount, window_exact_amount(claim->limit),
                                       &claim->receipt))) {
        window_read(worker, claim->cell, &claim->reading);
        if (claim->reading.used + claim->amount > claim->most)
            return false;
    }
    return true;
}

ALWAYS_INLINE bool take(const struct worker *worker, struct express_claim *claim)
{
    if (likely(claim->hold))
        return quota_take_hold(worker, claim->cell, claim->hold, claim->most);
    if (claim->limit->kind == KIND_WINDOW)
        return take_window(worker, claim);
    return !claim->amount || quota_take_for_good(worker, claim->tier, claim->cell, claim->label,
                                                 claim->amount, claim->most);
}

__attribute__((noinline)) static void undo(const struct worker *worker,
                                           struct express_claims *claims, size_t count)
{
    uint32_t hold_count = 0;
    for (const struct express_claim *claim = claims->list; claim < claims->list + count; claim++) {
        if (claim->hold)
            hold_count++;
        else if (claim->limit->kind == KIND_WINDOW)
            window_refund(worker, claim->cell, claim->receipt, claim->amount);
        else if (claim->amount)
            quota_give_back(worker, claim->tier, claim->cell, claim->label, claim->amount);
    }
    if (claims->grant && claims->lease.state.phase == PHASE_OPENING)
        lease_abort(worker, &claims->lease, hold_count);
}

bool express_take_claims(struct worker *worker, struct express_claims *claims)
{
    size_t taken = 0;
    bool holds = true;
    if (claims->grant)
        lease_begin_opening(&claims->lease, claims->hold_count);
    while (holds && taken < claims->count && likely(holds = take(worker, &claims->list[taken]))) {
        const struct express_claim *claim = &claims->list[taken++];
        if (unlikely(claim->limit->flags & LIMIT_SHARED) && (claim->amount || claim->hold))
            holds = loan_confirm(worker, claim->tier, claim->limit, claim->loan, claim->lent);
    }
    if (likely(holds && (!claims->grant || lease_enter(&claims->lease, PHASE_OPEN))))
        return true;
    undo(worker, claims, taken);
    return false;
}

ALWAYS_INLINE uint64_t remaining_of(const struct express_claim *claim)
{
    return amount_left(claim->limit->capacity, claim->used);
}

ALWAYS_INLINE bool is_tighter(const struct express_claim *claim, const struct express_claim *other)
{
    return !other || share_is_less(remaining_of(claim), claim->limit->capacity, remaining_of(other),
                                   other->limit->capacity);
}

static double resets_at(const struct worker *worker, const struct express_claim *claim)
{
    const struct policy_limit *limit = claim->limit;
    if (limit->kind == KIND_WINDOW)
        return worker_unix_time_in(worker, window_empty_at(claim->reading.word) - worker->now);
    uint32_t ends_at =
        claim->cell || limit->kind != KIND_QUOTA
            ? claim->label
            : quota_next_boundary(worker, limit, limit->anchor, worker_unix_seconds(worker));
    return ends_at == FOREVER ? 0 : ends_at;
}

void express_describe_claims(const struct worker *worker, const struct express_claims *claims,
                             const struct policy_limit *pace, uint64_t debt,
                             slotgate_decision *decision)
{
    const struct express_claim *tightest = NULL, *quota = NULL;
    for (const struct express_claim *claim = claims->list; claim < claims->list + claims->count;
         claim++) {
        tightest = is_tighter(claim, tightest) ? claim : tightest;
        if (claim->limit->kind == KIND_QUOTA && tier_is_callers(claim->tier) &&
            (!quota || quota_outranks(claim->limit, quota->limit, is_tighter(claim, quota))))
            quota = claim;
    }
    if (quota)
        decision_set_quota(decision, quota->limit->unit, quota->limit->capacity, quota->used,
                           remaining_of(quota));
    if (!tightest || (pace && !share_is_less(remaining_of(tightest), tightest->limit->capacity,
                                             pace_remaining(pace, debt), pace->capacity)))
        return;
    decision_name_limit(decision, tightest->limit, tightest->tier);
    decision->remaining = remaining_of(tightest);
    decision->reset = resets_at(worker, tightest);
}
