/* Reads, tests and takes claims, for each kind of limit. */
#include "client/engine/claim.h"

#include "client/engine/bucket.h"
#include "client/engine/hold.h"
#include "client/engine/loan.h"
#include "client/engine/quota.h"

static shared_word *find_bucket(const struct worker *worker, struct claim *claim)
{
    struct key_slot *slot = claim->party->slot;
    uint32_t length_code = claim->limit->length_code;
    if (slot && length_code &&
        atomic_load_explicit(&slot->rate_length, memory_order_relaxed) == length_code)
        return &slot->rate;
    claim->cell = table_find_cell(worker, slot, claim->limit->shape);
    return claim->cell ? &claim->cell->word : NULL;
}

/* Carries the debt over to the limit's rate. That is written even for a call that is then refused,
 * or the bucket would go on refilling at the old rate. */
static bool convert_bucket(const struct worker *worker, struct claim *claim)
{
    const struct policy_limit *limit = claim->limit;
    uint64_t at = claim->party->changed_at ? claim->party->changed_at : worker->now;
    while (claim->rate.seen && !rate_owns(&limit->rate, claim->rate.seen)) {
        /* The word may be at the newer rate, and must not go back. */
        if (!limit->amount || worker_is_behind(worker))
            return false;
        uint128 converted = rate_convert(claim->rate.seen, &limit->rate, limit->length_ns, at);
        if (word_swap(claim->rate.word, &claim->rate.seen, converted))
            claim->rate.seen = converted;
    }
    return true;
}

static void weigh_bucket(const struct worker *worker, struct claim *claim)
{
    const struct rate *rate = &claim->rate.own;
    if (claim_is_shared(claim)) {
        loan_read_bucket(worker, claim);
    } else {
        claim->rate.own = claim->limit->rate;
        claim->rate.debt =
            likely(rate_owns(rate, claim->rate.seen)) || convert_bucket(worker, claim)
                ? rate_debt(rate, claim->rate.seen, worker->now)
                : rate_ticks(rate, claim->capacity);
    }
    claim->room = amount_left(claim->capacity, rate_units_owed(rate, claim->rate.debt));
}

void claim_read(const struct worker *worker, struct claim *claim, bool low_priority)
{
    const struct policy_limit *limit = claim->limit;
    claim->cell = NULL;
    claim->hold = NULL;
    claim->forced = claim->is_spill = false;
    claim->capacity = limit->capacity;
    if (limit->kind == KIND_RATE) {
        claim->rate.word = find_bucket(worker, claim);
        claim->rate.seen = claim->rate.word ? word_load(claim->rate.word) : 0;
        weigh_bucket(worker, claim);
    } else if (limit->kind == KIND_WINDOW) {
        claim->cell = table_find_cell(worker, claim->party->slot, limit->shape);
        window_read(worker, claim->cell, &claim->window.reading);
        claim->room = amount_left(claim->capacity, claim->window.reading.used);
        if (claim_is_shared(claim))
            loan_read(worker, claim, limit->shape, FOREVER);
    } else {
        quota_read(worker, claim, low_priority);
    }
}

uint64_t claim_taken(const struct claim *claim)
{
    if (claim->limit->kind == KIND_RATE)
        return rate_units_owed(&claim->limit->rate, claim->rate.debt);
    return claim->limit->kind == KIND_WINDOW ? claim->window.reading.used
                                             : claim->tally.used + claim->tally.held;
}

uint64_t claim_lent_room(const struct claim *claim)
{
    uint64_t elsewhere = claim->limit->kind == KIND_QUOTA
                             ? claim->loan.used_elsewhere + claim->loan.held_elsewhere
                             : 0;
    return amount_left(claim->loan.share, claim_taken(claim) - elsewhere);
}

static uint64_t usable_room(const struct claim *claim)
{
    return claim_is_shared(claim) ? claim_lent_room(claim) : claim->room;
}

uint64_t claim_wait_for(const struct worker *worker, const struct claim *claim, uint64_t allowed)
{
    if (claim->limit->kind == KIND_WINDOW)
        return window_time_of(worker, claim->cell, &claim->window.reading, allowed) - worker->now;
    /* What is owed beyond a share is repaid sooner than the share alone would repay it. */
    bool is_share = claim_is_shared(claim) && allowed < claim->loan.share;
    const struct rate *rate = is_share ? &claim->rate.own : &claim->limit->rate;
    return rate_ns_to_repay(rate, claim->rate.debt - rate_ticks(rate, allowed));
}

bool claim_fits(struct claim *claim, uint64_t need, uint64_t amount)
{
    if (claim->limit->kind >= KIND_CONCURRENT)
        return quota_fits(claim, need, amount);
    claim->amount = amount;
    return need <= claim->room;
}

struct shortfall claim_shortfall(const struct worker *worker, const struct claim *claim,
                                 uint64_t need)
{
    const struct policy_limit *limit = claim->limit;
    if (limit->kind >= KIND_CONCURRENT)
        return quota_shortfall(worker, claim, need);
    if (need > claim->capacity)
        return (struct shortfall){WAIT_NEVER, claim->capacity ? REASON_TOO_LARGE : REASON_RATE,
                                  true, true};
    return (struct shortfall){claim_wait_for(worker, claim, claim->capacity - need), REASON_RATE,
                              false, limit->unit == UNIT_REQUESTS && !claim_is_shared(claim)};
}

double claim_resets_at(const struct worker *worker, const struct claim *claim)
{
    const struct policy_limit *limit = claim->limit;
    if (limit->kind >= KIND_CONCURRENT)
        return claim->tally.ends_at == FOREVER ? 0 : claim->tally.ends_at;
    uint64_t wait_ns =
        limit->kind == KIND_RATE
            ? rate_ns_to_repay(&limit->rate,
                               claim->rate.debt + rate_ticks(&limit->rate, claim_unseen(claim)))
            : amount_left(window_empty_at(claim->window.reading.word), worker->now);
    return worker_unix_time_in(worker, wait_ns);
}

static bool prepare_bucket(const struct worker *worker, struct claim *claim)
{
    const struct policy_limit *limit = claim->limit;
    struct key_slot *slot = claim->party->slot;
    uint32_t length_code = 0;
    if (limit->length_code &&
        (atomic_compare_exchange_strong(&slot->rate_length, &length_code, limit->length_code) ||
         length_code == limit->length_code)) {
        claim->rate.word = &slot->rate;
        return true;
    }
    claim->cell =
        table_obtain_cell(worker, claim->party->tier, slot, limit->shape, limit->length_ns);
    claim->rate.word = claim->cell ? &claim->cell->word : NULL;
    return claim->cell;
}

bool claim_prepare(const struct worker *worker, struct claim *claim)
{
    const struct policy_limit *limit = claim->limit;
    struct party *party = claim->party;
    if (unlikely(!party->slot) &&
        !(party->whole ? party_make_name(worker, party) : party_make_slot(worker, party)))
        return false;
    if (claim_is_shared(claim) && !loan_prepare(worker, claim))
        return false;
    if (limit->kind == KIND_RATE)
        return likely(claim->rate.word) || prepare_bucket(worker, claim);
    if (limit->kind != KIND_WINDOW)
        return quota_prepare(worker, claim);
    if (unlikely(!claim->cell))
        claim->cell =
            table_obtain_cell(worker, party->tier, party->slot, limit->shape, limit->length_ns);
    return claim->cell;
}

void claim_write_hold(const struct worker *worker, struct claim *claim, struct hold *hold,
                      uint8_t generation)
{
    const struct policy_limit *limit = claim->limit;
    hold_write(hold, worker_ref(worker, claim->cell), generation, claim->amount,
               limit->kind >= KIND_CONCURRENT ? claim->tally.label : 0, limit, claim->party->tier,
               claim->is_spill       ? HOLD_IS_SPILL
               : claim_spills(claim) ? HOLD_SPILLS
                                     : 0);
    claim->hold = hold;
}

static bool take_bucket(const struct worker *worker, struct claim *claim)
{
    const struct rate *rate = &claim->rate.own;
    for (;;) {
        uint64_t refunded = claim->hold ? bucket_before_charge(worker, claim->cell, rate) : 0;
        uint128 debt = claim->rate.debt + rate_ticks(rate, claim->amount);
        uint128 charged = unlikely(claim->forced) ? rate_word_saturating(rate, debt, worker->now)
                                                  : rate_word(rate, debt, worker->now);
        if (likely(word_swap(claim->rate.word, &claim->rate.seen, charged))) {
            claim->rate.seen = charged;
            claim->rate.debt = debt;
            if (claim->hold)
                bucket_note_charge(worker, claim->hold, rate, charged, refunded);
            return true;
        }
        weigh_bucket(worker, claim);
        if (claim->amount > usable_room(claim) && !claim->forced)
            return false;
    }
}

static bool take_window(const struct worker *worker, struct claim *claim)
{
    struct window_receipt *receipt = &claim->window.receipt;
    while (!window_try_charge(worker, claim->party->tier, claim->cell, &claim->window.reading,
                              claim->amount, window_exact_amount(claim->limit), receipt)) {
        window_read(worker, claim->cell, &claim->window.reading);
        claim->room = amount_left(claim->capacity, claim->window.reading.used);
        if (claim->amount > usable_room(claim) && !claim->forced)
            return false;
    }
    if (claim->hold) {
        atomic_store_explicit(&claim->hold->mark, receipt->expiry, memory_order_relaxed);
        claim->hold->label = receipt->number;
    }
    return true;
}

bool claim_take(const struct worker *worker, struct claim *claim)
{
    switch (claim->limit->kind) {
    case KIND_RATE:
        return take_bucket(worker, claim);
    case KIND_WINDOW:
        return take_window(worker, claim);
    default:
        return quota_take(worker, claim);
    }
}

bool claim_confirm(const struct worker *worker, const struct claim *claim)
{
    return !claim_is_shared(claim) ||
           loan_confirm(worker, claim->party->tier, claim->limit, claim->loan.cell,
                        claim->loan.lent) ||
           claim->forced;
}

void claim_undo(const struct worker *worker, struct claim *claim, uint64_t age_ns)
{
    const struct policy_limit *limit = claim->limit;
    if (limit->kind == KIND_RATE && claim->hold) {
        bucket_refund(worker, claim->cell, claim->hold, age_ns, claim->amount);
    } else if (limit->kind == KIND_RATE) {
        bucket_undo(worker, claim->rate.word, &claim->rate.own, claim->rate.seen, claim->amount);
    } else if (limit->kind == KIND_WINDOW) {
        window_refund(worker, claim->cell, claim->window.receipt, claim->amount);
    } else if (!claim->hold) {
        quota_give_back(worker, claim->party->tier, claim->cell, claim->tally.label, claim->amount);
    }
}
