/* Reads and takes quotas and seats. */
#include "client/engine/quota.h"

#include "client/engine/loan.h"

static const struct party *whole_of(const struct party *party)
{
    return party->whole ? party->whole : party;
}

uint32_t quota_anchor(const struct worker *worker, const struct party *party,
                      const struct policy_limit *limit)
{
    party = whole_of(party);
    if (party->entry && party->entry->anchor)
        return party->entry->anchor;
    if (!(limit->flags & LIMIT_FROM_FIRST_USE))
        return limit->anchor;
    struct cell *memory = party_memory(worker, party);
    uint32_t first_use_at = memory ? atomic_load(&memory->memory.first_use_at) : 0;
    return first_use_at ? first_use_at : worker_unix_seconds(worker);
}

uint32_t quota_end_of(const struct cell *cell, uint32_t label)
{
    uint64_t moved = atomic_load_explicit(&cell->quota.moved, memory_order_relaxed);
    return moved >> 32 == label ? (uint32_t)moved : label;
}

uint32_t quota_next_boundary(const struct worker *worker, const struct policy_limit *limit,
                             uint32_t anchor, uint32_t time)
{
    const struct zone *zone = policy_at(worker->policy, limit->zone);
    return calendar_span(zone, shape_period(limit->shape), anchor, time).ends_at;
}

/* After a change of zone or anchor, the running period keeps its usage and its label, and ends at
 * the new calendar's next boundary. A label that is the boundary after that one means only that the
 * wall clock has stepped back. */
static uint32_t move_period(const struct worker *worker, const struct claim *claim, uint32_t anchor)
{
    uint32_t label = claim->tally.label;
    uint32_t ends_at =
        quota_next_boundary(worker, claim->limit, anchor, worker_unix_seconds(worker));
    if (quota_next_boundary(worker, claim->limit, anchor, ends_at) == label)
        ends_at = label;
    uint64_t moved = ends_at == label ? 0 : (uint64_t)label << 32 | ends_at;
    if (atomic_exchange(&claim->cell->quota.moved, moved) != moved)
        table_note_change(worker, claim->party->tier, claim->cell);
    atomic_store(&claim->cell->calendar, quota_calendar_of(claim->limit, anchor));
    return ends_at;
}

/* A period lasts until the clock passes its end, so a clock that steps back reopens none. */
static void find_period(const struct worker *worker, struct claim *claim)
{
    if (shape_period(claim->limit->shape) == PERIOD_LIFETIME) {
        claim->tally.label = claim->tally.ends_at = FOREVER;
        return;
    }
    struct cell *cell = claim->cell;
    uint32_t now = worker_unix_seconds(worker);
    uint32_t anchor = quota_anchor(worker, claim->party, claim->limit);
    uint32_t label = cell ? tally_label(word_load(&cell->word)) : 0;
    uint32_t ends_at = cell ? quota_end_of(cell, label) : 0;
    if (likely(now < ends_at)) {
        claim->tally.label = label;
        if (unlikely(atomic_load_explicit(&cell->calendar, memory_order_relaxed) !=
                     quota_calendar_of(claim->limit, anchor)))
            ends_at = move_period(worker, claim, anchor);
    } else {
        ends_at = quota_next_boundary(worker, claim->limit, anchor, now);
        claim->tally.label = ends_at > label ? ends_at : label + 1;
    }
    claim->tally.ends_at = ends_at;
}

static void add_grants(const struct worker *worker, struct claim *claim, struct policy_list grants)
{
    const struct policy_grant *grant = policy_at(worker->policy, grants.first);
    const struct party *party = claim->party;
    uint64_t model_tag = party->whole ? party->tag ^ party->whole->tag : 0;
    for (uint32_t i = 0; i < grants.count; i++, grant++) {
        if (grant->shape != claim->tally.shape || grant->ends_at != claim->tally.label ||
            (grant->tag && grant->tag != model_tag && grant->tag != party->tag))
            continue;
        claim->tally.added += grant->added;
        claim->tally.forgiven += grant->forgiven;
    }
}

static uint64_t elsewhere_of(const struct claim *claim)
{
    return claim_is_shared(claim) && claim->limit->kind == KIND_QUOTA
               ? claim->loan.used_elsewhere + claim->loan.held_elsewhere
               : 0;
}

/* Holds are read before usage, since a lease that ends adds to its usage first. */
ALWAYS_INLINE void read_tallies(const struct worker *worker, struct claim *claim)
{
    struct cell *cell = claim->cell;
    uint32_t label = claim->tally.label;
    bool is_quota = shape_kind(claim->tally.shape) == KIND_QUOTA;
    bool is_held = !is_quota || shape_unit(claim->tally.shape) != UNIT_REQUESTS;
    uint128 held = cell && is_held ? word_load(&cell->quota.held) : 0;
    if (held)
        hold_prefetch_last(worker, cell, held);
    claim->tally.held = tally_value_in(held, label);
    claim->tally.used = cell && is_quota ? tally_value_in(word_load(&cell->word), label) : 0;
    if (claim_is_shared(claim) && is_quota) {
        claim->tally.used += claim->loan.used_elsewhere;
        claim->tally.held += claim->loan.held_elsewhere;
    }
}

static uint64_t taken_of(const struct claim *claim)
{
    return claim->tally.used + claim->tally.held;
}

static uint64_t usable_of(const struct claim *claim)
{
    return claim->capacity - claim->tally.kept_back;
}

void quota_read_purse(const struct worker *worker, struct claim *claim, uint64_t base)
{
    const struct policy_entry *entry = whole_of(claim->party)->entry;
    claim->tally.added = claim->tally.forgiven = claim->tally.kept_back = 0;
    if (entry && entry->grants.count)
        add_grants(worker, claim, entry->grants);
    claim->capacity = amount_least(base + claim->tally.added + claim->tally.forgiven, AMOUNT_MAX);
    if (claim_is_shared(claim))
        loan_read(worker, claim, claim->tally.shape, claim->tally.label);
    read_tallies(worker, claim);
    claim->room = amount_left(claim->capacity, taken_of(claim));
}

/* Holds that no longer fit in their quota, as others have settled above theirs, will spill. */
static uint64_t overhang_of(const struct claim *quota)
{
    return amount_left(quota->tally.held, amount_left(quota->capacity, quota->tally.used));
}

/* A lease that ends reads the term from the cell, as its limit may be gone by then. */
static void note_term(const struct claim *claim)
{
    uint64_t term = claim->is_spill ? claim->limit->overage_per_mille
                                    : amount_left(claim->capacity, elsewhere_of(claim));
    if (claim->cell && atomic_load(&claim->cell->quota.term) != term)
        atomic_store(&claim->cell->quota.term, term);
}

static void read_spill(const struct worker *worker, struct claim *quota)
{
    const struct policy_limit *limit = quota->limit;
    bool is_credit = limit->spill == SPILL_CREDIT;
    struct claim *spill = quota + 1;
    note_term(quota);
    /* All of a key's models draw on its one credit. */
    struct party *party = is_credit ? (struct party *)whole_of(quota->party) : quota->party;
    *spill = (struct claim){.limit = limit, .party = party, .is_spill = true};
    spill->tally.shape = shape_of_spill(limit->shape, limit->spill);
    spill->tally.label = is_credit ? FOREVER : quota->tally.label;
    spill->cell = table_find_cell(worker, party->slot, spill->tally.shape);
    quota_read_purse(worker, spill, is_credit ? 0 : limit->overage_ceiling);
    spill->room = quota->tally.kept_back ? 0 : amount_left(spill->room, overhang_of(quota));
}

void quota_read(const struct worker *worker, struct claim *claim, bool low_priority)
{
    const struct policy_limit *limit = claim->limit;
    claim->tally.shape = limit->shape;
    claim->cell = table_find_cell(worker, claim->party->slot, limit->shape);
    find_period(worker, claim);
    quota_read_purse(worker, claim, limit->amount);
    if (low_priority && limit->reserve_per_million) {
        uint128 shares = (uint128)(limit->amount + claim->tally.added) * limit->reserve_per_million;
        claim->tally.kept_back = amount_least((uint64_t)(shares / 1000000), claim->capacity);
        claim->room = amount_left(claim->room, claim->tally.kept_back);
    }
    if (claim_spills(claim))
        read_spill(worker, claim);
}

bool quota_fits(struct claim *claim, uint64_t need, uint64_t amount)
{
    claim->amount = amount;
    if (!claim_spills(claim))
        return need <= claim->room;
    claim->amount = amount_least(amount, claim->room);
    claim[1].amount = amount - claim->amount;
    return need <= claim->room + claim[1].room;
}

struct shortfall quota_shortfall(const struct worker *worker, const struct claim *claim,
                                 uint64_t need)
{
    bool is_seat = claim->limit->kind == KIND_CONCURRENT;
    uint8_t reason = is_seat ? REASON_CONCURRENCY : REASON_QUOTA;
    uint64_t ever = amount_left(claim->limit->amount, claim->tally.kept_back);
    uint64_t unspent = amount_left(usable_of(claim), claim->tally.used);
    if (claim_spills(claim) && !claim->tally.kept_back) {
        uint64_t spill_unspent = amount_left(claim[1].capacity, claim[1].tally.used);
        ever += claim->limit->spill == SPILL_CREDIT ? spill_unspent : claim->limit->overage_ceiling;
        unspent += spill_unspent;
    }
    uint64_t reset_ns = claim->tally.ends_at == FOREVER
                            ? WAIT_NEVER
                            : claim->tally.ends_at * NS_PER_SECOND - worker_unix_ns(worker);
    if (need <= unspent)
        return (struct shortfall){amount_least(WAIT_HINT_NS, reset_ns), reason, false, false};
    if (need > ever)
        return (struct shortfall){WAIT_NEVER, ever ? REASON_TOO_LARGE : reason, true, true};
    /* The operator's budgets read as rate limits, so callers are not told to give up. */
    return (struct shortfall){reset_ns, reason, tier_is_callers(claim->party->tier), true};
}

static bool note_first_use(const struct worker *worker, struct party *party)
{
    struct cell *memory = party_memory(worker, party);
    if (memory && atomic_load(&memory->memory.first_use_at))
        return true;
    uint32_t none = 0;
    if (!(memory = party_make_memory(worker, party)))
        return false;
    atomic_compare_exchange_strong(&memory->memory.first_use_at, &none,
                                   worker_unix_seconds(worker));
    table_note_change(worker, party->tier, memory);
    return true;
}

/* Whoever comes first starts the period, so a reset waits for no job. */
static void open_period(struct claim *claim)
{
    struct cell *cell = claim->cell;
    for (uint128 seen = word_load(&cell->word); tally_label(seen) < claim->tally.label;) {
        if (claim->limit->unit == UNIT_REQUESTS && tally_value(seen))
            word_store(&cell->quota.held, seen);
        if (word_swap(&cell->word, &seen, tally_make(0, claim->tally.label, tally_stamp(seen))))
            return;
    }
}

bool quota_prepare(const struct worker *worker, struct claim *claim)
{
    const struct policy_limit *limit = claim->limit;
    struct party *party = claim->party;
    if (limit->kind == KIND_QUOTA && !claim->cell && !party_make_name(worker, party))
        return false;
    if (!claim->cell &&
        !(claim->cell = table_obtain_cell(worker, party->tier, party->slot, claim->tally.shape, 0)))
        return false;
    if (limit->kind != KIND_QUOTA)
        return true;
    if (limit->flags & LIMIT_FROM_FIRST_USE &&
        !note_first_use(worker, (struct party *)whole_of(party)))
        return false;
    if (limit->spill != SPILL_REJECT)
        note_term(claim);
    open_period(claim);
    return true;
}

/* Even a forced call gives a quota that spills no more than fits. */
static uint64_t most_for(const struct worker *worker, const struct claim *claim)
{
    if (claim->amount == 0 || (claim->forced && (claim->hold || !claim_spills(claim))))
        return UINT64_MAX;
    uint64_t most = amount_left(usable_of(claim), elsewhere_of(claim));
    if (claim_is_shared(claim) && !claim->forced)
        most = amount_least(most, claim->loan.share);
    if (likely(!claim->is_spill))
        return most;
    struct claim quota = claim[-1];
    read_tallies(worker, &quota);
    return amount_left(most, overhang_of(&quota));
}

bool quota_take_for_good(const struct worker *worker, enum tier tier, struct cell *cell,
                         uint32_t label, uint64_t amount, uint64_t most)
{
    for (uint128 seen = word_load(&cell->word);
         tally_label(seen) <= label && tally_value_in(seen, label) + amount <= most;) {
        if (word_swap(&cell->word, &seen, tally_changed(seen, label, (int64_t)amount, 0))) {
            table_note_change(worker, tier, cell);
            return true;
        }
    }
    return false;
}

bool quota_take(const struct worker *worker, struct claim *claim)
{
    uint64_t most = most_for(worker, claim);
    return claim->hold ? quota_take_hold(worker, claim->cell, claim->hold, most)
                       : quota_take_for_good(worker, claim->party->tier, claim->cell,
                                             claim->tally.label, claim->amount, most);
}

void quota_give_back(const struct worker *worker, enum tier tier, struct cell *cell, uint32_t label,
                     uint64_t amount)
{
    quota_adjust(cell, label, -(int64_t)amount);
    table_note_change(worker, tier, cell);
}

void quota_adjust(struct cell *cell, uint32_t label, int64_t change)
{
    uint128 seen = word_load(&cell->word);
    while (!word_swap(&cell->word, &seen, tally_changed(seen, label, change, tally_stamp(seen))))
        continue;
}
