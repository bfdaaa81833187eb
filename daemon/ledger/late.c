/* Settles a lease that was booked as estimated: reverses its item, books the real one, and moves
 * the totals and the live counters by the difference. */
#include "daemon/ledger/late.h"

#include "client/ticket.h"
#include "proto/hash.h"

/* A row of the estimates table. */
struct estimate {
    int64_t id, item, settled_by;
    bool charges_only;
};

static int64_t amount_in(const struct booked_amounts *amounts, enum unit unit)
{
    return unit == UNIT_MONEY ? amounts->cost : amounts->input_tokens + amounts->output_tokens;
}

static const struct price *price_of(struct books *books, const struct entry *entry)
{
    struct key model, global = {.tier = TIER_GLOBAL, .tag = GLOBAL_TAG};
    struct key_state state;
    if (!names_load(books->database, entry_key(entry, TIER_MODEL), &model))
        return NULL;
    inspect_key(books->segment, &global, &state);
    const struct price *price = policy_price(state.policy, model.name.bytes, model.name.size);
    return price && price->step_count ? price : NULL;
}

static bool make_real_item(struct books *books, const struct item *estimate,
                           const slotgate_usage *usage, const struct token_counts *counts,
                           struct item *real, struct outcome *outcome)
{
    const struct price *price = usage->has_cost ? NULL : price_of(books, &estimate->entry);
    uint64_t cost = usage->has_cost ? usage->cost_nanodollars
                    : price         ? price_cost(price, counts)
                                    : 0;
    bool priced = usage->has_cost || price;
    if (cost > CALL_AMOUNT_MAX) {
        outcome_fail(outcome, SLOTGATE_ERROR_INVALID, "the cost is more than one call may have");
        return false;
    }
    if (!priced && estimate->entry.amounts.cost) {
        outcome_fail(outcome, SLOTGATE_ERROR_NO_PRICE,
                     "the lease's model has no price; settle it with a cost");
        return false;
    }
    *real = *estimate;
    real->corrects = estimate->number;
    real->entry.flags = cost || price ? 0 : estimate->entry.flags & MARK_UNPRICED;
    real->entry.amounts = (struct booked_amounts){.items = 1,
                                                  .requests = estimate->entry.amounts.requests,
                                                  .input_tokens = (int64_t)usage->input_tokens,
                                                  .output_tokens = (int64_t)usage->output_tokens,
                                                  .cost = (int64_t)cost};
    return true;
}

static GArray *load_charges(struct database *database, int64_t estimate)
{
    GArray *charges = g_array_new(false, false, sizeof(struct charge));
    sqlite3_stmt *row = database_query(
        database,
        "SELECT key, tier, shape, ends_at, overage_per_mille, amount FROM"
        " estimate_charges JOIN keys ON keys.id = key WHERE estimate = ? ORDER BY position",
        WITH(INTEGER(estimate)));
    while (database_next(database, row)) {
        struct charge charge = {sqlite3_column_int64(row, 0),
                                sqlite3_column_int(row, 1),
                                sqlite3_column_int64(row, 2),
                                sqlite3_column_int64(row, 3),
                                sqlite3_column_int64(row, 4),
                                sqlite3_column_int64(row, 5),
                                0};
        g_array_append_val(charges, charge);
    }
    return charges;
}

/* What the quota can still take before it spills. Once its period has closed, the books say. */
static int64_t room_in(struct books *books, const struct charge *quota)
{
    struct key key;
    struct key_state state;
    if (!names_load(books->database, quota->key, &key))
        return INT64_MAX;
    inspect_key(books->segment, &key, &state);
    const struct limit_state *limit = totals_limit_of(&state, quota->shape);
    if (!limit)
        return INT64_MAX;
    bool running = limit->period.ends_at == quota->ends_at;
    int64_t allowed =
        (int64_t)(running ? limit->own.limit + limit->forgiven : limit->limit->amount);
    return MAX(allowed - totals_get(books->totals, quota), 0);
}

static void move_charge(struct books *books, struct charge *charge, int64_t amount)
{
    struct charge change = *charge;
    struct key key;
    change.amount = amount - charge->amount;
    charge->amount = amount;
    totals_add(books->totals, &change);
    if (names_load(books->database, charge->key, &key))
        books_correct(books, &key, &change);
}

/* A fall comes out of the spill first, and a rise goes there once the quota is full. */
static void move_charges(struct books *books, GArray *charges, const struct booked_amounts *real)
{
    for (guint i = 0; i < charges->len; i++) {
        struct charge *quota = &g_array_index(charges, struct charge, i);
        int64_t whole = amount_in(real, shape_unit(quota->shape)), own = whole;
        bool spills = i + 1 < charges->len && shape_purse(quota[1].shape) != SPILL_REJECT;
        if (spills && whole > quota->amount)
            own = quota->amount + MIN(whole - quota->amount, room_in(books, quota));
        move_charge(books, quota, own);
        if (spills)
            move_charge(books, &g_array_index(charges, struct charge, ++i), whole - own);
    }
}

static uint64_t rise(int64_t from, int64_t to)
{
    return to > from ? (uint64_t)(to - from) : 0;
}

/* Rates get only the debt: what an estimate took too much of has long since refilled. */
static void charge_debt(struct books *books, const struct entry *estimate, const struct entry *real)
{
    uint64_t tokens =
        rise(amount_in(&estimate->amounts, UNIT_TOKENS), amount_in(&real->amounts, UNIT_TOKENS));
    uint64_t cost = rise(estimate->amounts.cost, real->amounts.cost);
    if (!tokens && !cost)
        return;
    struct key model, key = {.tier = TIER_GLOBAL, .tag = GLOBAL_TAG};
    bool has_model = names_load(books->database, entry_key(real, TIER_MODEL), &model);
    for (enum tier tier = TIER_GLOBAL; tier < TIER_COUNT; tier++)
        if (tier == TIER_GLOBAL || names_load(books->database, entry_key(real, tier), &key))
            books_charge_rates(books, &key, has_model ? &model.name : NULL, tokens, cost);
}

static void add_reversal(struct books *books, const struct item *estimate)
{
    struct item reversal = *estimate;
    reversal.corrects = estimate->number;
    reversal.entry.flags |= MARK_REVERSAL;
    reversal.entry.amounts = (struct booked_amounts){0};
    amounts_add(&reversal.entry.amounts, &estimate->entry.amounts, -1);
    books_add_item(books, &reversal);
}

static void mark_settled(struct books *books, int64_t id, int64_t item)
{
    database_change(books->database, "UPDATE estimates SET settled_by = ? WHERE id = ?",
                    WITH(INTEGER(item), INTEGER(id)));
}

static void count_rise(struct books *books, const struct booked_amounts *before,
                       const struct entry *real)
{
    struct spent more = {rise(before->input_tokens, real->amounts.input_tokens),
                         rise(before->output_tokens, real->amounts.output_tokens),
                         rise(before->cost, real->amounts.cost)};
    books->counts.input_tokens += more.input_tokens;
    books->counts.output_tokens += more.output_tokens;
    books->counts.cost_nanodollars += more.cost_nanodollars;
    for (enum tier tier = TIER_CHANNEL; tier <= TIER_MODEL; tier++) {
        struct key key;
        bool named = names_load(books->database, entry_key(real, tier), &key);
        spending_add(books->spending, tier, named ? &key : NULL, !(real->flags & MARK_UNPRICED),
                     &more);
    }
}

static void replace_estimate(struct books *books, int64_t id, const struct item *estimate,
                             struct item *real)
{
    const struct booked_amounts *before = &estimate->entry.amounts, *after = &real->entry.amounts;
    g_autoptr(GArray) charges = load_charges(books->database, id);
    move_charges(books, charges, after);
    charge_debt(books, &estimate->entry, &real->entry);
    entry_apportion(&real->entry, (struct charge *)charges->data, charges->len);
    add_reversal(books, estimate);
    books_add_item(books, real);
    if (real->has_id)
        ids_correct(books->ids, estimate, real, books->now_ms);
    mark_settled(books, id, real->number);

    books->counts.late_settles++;
    count_rise(books, before, &real->entry);
}

static void judge_repeat(const struct booked_amounts *settled, const slotgate_usage *usage,
                         struct outcome *outcome)
{
    outcome->repeated = (uint64_t)settled->input_tokens == usage->input_tokens &&
                        (uint64_t)settled->output_tokens == usage->output_tokens &&
                        (!usage->has_cost || (uint64_t)settled->cost == usage->cost_nanodollars);
    if (!outcome->repeated)
        outcome_fail(outcome, SLOTGATE_ERROR_CONFLICT,
                     "the lease was already settled, with other amounts");
}

/* The first half has the line item and the rates, and the library sends both with their cost. */
static void settle_second_half(struct books *books, const struct estimate *estimate,
                               const slotgate_usage *usage, struct outcome *outcome)
{
    struct booked_amounts real = {.input_tokens = (int64_t)usage->input_tokens,
                                  .output_tokens = (int64_t)usage->output_tokens,
                                  .cost = (int64_t)usage->cost_nanodollars};
    if (estimate->settled_by) {
        outcome->repeated = true;
    } else if (!usage->has_cost) {
        outcome_fail(outcome, SLOTGATE_ERROR_NO_PRICE, "a rerouted lease is settled with a cost");
    } else {
        g_autoptr(GArray) charges = load_charges(books->database, estimate->id);
        move_charges(books, charges, &real);
        mark_settled(books, estimate->id, estimate->item);
    }
}

static struct estimate find_estimate(struct database *database, uint64_t segment, uint64_t serial)
{
    sqlite3_stmt *row = database_query(
        database,
        "SELECT id, item, settled_by, charges_only FROM estimates WHERE segment = ? AND serial = ?",
        WITH(INTEGER(segment), INTEGER(serial)));
    if (!database_next(database, row))
        return (struct estimate){0};
    return (struct estimate){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                             sqlite3_column_int64(row, 2), sqlite3_column_int(row, 3)};
}

void late_settle(struct books *books, uint64_t segment, uint64_t serial,
                 const slotgate_usage *usage, struct outcome *outcome)
{
    struct token_counts counts;
    if (usage_to_counts(usage, &counts) < 0) {
        outcome_fail(outcome, SLOTGATE_ERROR_INVALID, "%s", slotgate_last_error());
        return;
    }
    if (segment == segment_id(books->segment))
        books_take_lease(books, serial, 0);

    struct estimate estimate = find_estimate(books->database, segment, serial);
    struct item booked, real;
    if (estimate.charges_only)
        settle_second_half(books, &estimate, usage, outcome);
    else if (!items_load(books->database, MAX(estimate.item, estimate.settled_by), &booked))
        outcome_fail(outcome, SLOTGATE_ERROR_CLOSED,
                     "the lease has ended, and the books hold no estimate of it to correct");
    else if (estimate.settled_by)
        judge_repeat(&booked.entry.amounts, usage, outcome);
    else if (make_real_item(books, &booked, usage, &counts, &real, outcome))
        replace_estimate(books, estimate.id, &booked, &real);
}
