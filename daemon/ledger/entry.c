/* Moves entries in and out of SQLite, adds them up, and works out their overage. */
#include "daemon/ledger/entry.h"

#include "proto/policy.h"

enum { AMOUNTS_WIDTH = sizeof(struct booked_amounts) / sizeof(int64_t), PER_MILLE = 1000 };

union entry_columns {
    struct entry entry;
    int64_t values[ENTRY_WIDTH];
};

union amount_columns {
    struct booked_amounts amounts;
    int64_t values[AMOUNTS_WIDTH];
};

static const char visitor_type[] = "entry_visitor";

void amounts_add(struct booked_amounts *sum, const struct booked_amounts *more, int sign)
{
    union amount_columns total = {*sum}, added = {*more};
    for (int i = 0; i < AMOUNTS_WIDTH; i++)
        total.values[i] = sum_saturating(total.values[i], sign * added.values[i]);
    *sum = total.amounts;
}

/* `whole` times a fraction, to the nearest. */
static int64_t scale(int64_t whole, int64_t numerator, int64_t denominator)
{
    if (denominator <= 0)
        return 0;
    uint128 scaled = ((uint128)whole * (uint128)numerator + denominator / 2) / (uint128)denominator;
    return scaled > INT64_MAX ? INT64_MAX : (int64_t)scaled;
}

struct share {
    int64_t tokens, cost;
};

/* The charge's own unit is exact. The other is the same share of the call. */
static struct share share_of(const struct booked_amounts *call, const struct charge *charge)
{
    int64_t tokens = call->input_tokens + call->output_tokens;
    if (shape_unit(charge->shape) == UNIT_MONEY)
        return (struct share){scale(tokens, charge->amount, call->cost), charge->amount};
    return (struct share){charge->amount, scale(call->cost, charge->amount, tokens)};
}

/* A call past several quotas is overage once: a customer's quota first, then the dearest. */
static void note_overage(struct entry *entry, const struct charge *charge)
{
    struct booked_amounts *amounts = &entry->amounts;
    struct share share = share_of(amounts, charge);
    int64_t billed = scale(share.cost, charge->overage_per_mille, PER_MILLE);
    bool operators = !tier_is_customer(charge->tier);
    bool first = !amounts->overage_tokens && !amounts->overage_cost;
    bool larger = billed != amounts->overage_billed ? billed > amounts->overage_billed
                                                    : share.tokens > amounts->overage_tokens;
    bool same_side = operators == !!(entry->flags & MARK_OPERATOR_OVERAGE);
    if (!first && (same_side ? !larger : operators))
        return;
    amounts->overage_tokens = share.tokens;
    amounts->overage_cost = share.cost;
    amounts->overage_billed = billed;
    entry->flags =
        (entry->flags & ~MARK_OPERATOR_OVERAGE) | (operators ? MARK_OPERATOR_OVERAGE : 0);
}

/* Likewise, a customer's credit comes first, so that the operator's never lowers an invoice. */
static void note_credit(struct entry *entry, const struct charge *charge)
{
    struct booked_amounts *amounts = &entry->amounts;
    struct share share = share_of(amounts, charge);
    bool operators = !tier_is_customer(charge->tier);
    bool first = !amounts->credit_tokens && !amounts->credit_cost;
    if (operators == !!(entry->flags & MARK_OPERATOR_CREDIT))
        share = (struct share){MAX(amounts->credit_tokens, share.tokens),
                               MAX(amounts->credit_cost, share.cost)};
    else if (operators && !first)
        return;
    amounts->credit_tokens = share.tokens;
    amounts->credit_cost = share.cost;
    entry->flags = (entry->flags & ~MARK_OPERATOR_CREDIT) | (operators ? MARK_OPERATOR_CREDIT : 0);
}

int amounts_compare(const struct booked_amounts *a, const struct booked_amounts *b)
{
    if (a->cost != b->cost)
        return a->cost < b->cost ? -1 : 1;
    int64_t a_tokens = sum_saturating(a->input_tokens, a->output_tokens);
    int64_t b_tokens = sum_saturating(b->input_tokens, b->output_tokens);
    return (a_tokens > b_tokens) - (a_tokens < b_tokens);
}

/* Workers write the segment, so no number from it is trusted to be in range. */
static int64_t bounded(uint64_t amount)
{
    return (int64_t)MIN(amount, AMOUNT_MAX);
}

struct entry entry_of_booking(const struct booking *booking)
{
    return (struct entry){
        .began_ms = (int64_t)(booking->began_unix_ns / NS_PER_MS),
        .flags = (booking->estimated ? MARK_ESTIMATED : 0) | (booking->priced ? 0 : MARK_UNPRICED),
        .amounts = {.items = 1,
                    .requests = bounded(MAX(booking->requests, 1)),
                    .input_tokens = bounded(booking->input_tokens),
                    .output_tokens = bounded(booking->output_tokens),
                    .cost = bounded(booking->cost_nanodollars)},
    };
}

struct charge entry_charge_of(const struct quota_amount *amount)
{
    return (struct charge){0,
                           amount->key->tier,
                           amount->shape,
                           amount->ends_at,
                           amount->overage_per_mille,
                           bounded(amount->amount),
                           0};
}

void entry_apportion(struct entry *entry, const struct charge *charges, size_t count)
{
    for (const struct charge *charge = charges; count--; charge++) {
        if (charge->amount && shape_purse(charge->shape) == SPILL_OVERAGE)
            note_overage(entry, charge);
        if (charge->amount && shape_purse(charge->shape) == SPILL_CREDIT)
            note_credit(entry, charge);
    }
}

void entry_bind(sqlite3_stmt *statement, const struct entry *entry, int width)
{
    union entry_columns columns = {*entry};
    for (int i = 0; statement && i < width; i++)
        sqlite3_bind_int64(statement, i + 1, columns.values[i]);
}

void entry_read(sqlite3_stmt *row, struct entry *entry)
{
    union entry_columns columns;
    for (int i = 0; i < ENTRY_WIDTH; i++)
        columns.values[i] = sqlite3_column_int64(row, i);
    *entry = columns.entry;
}

/* True, which yields a row, only to stop. */
static void visit_row(sqlite3_context *call, int count, sqlite3_value **arguments)
{
    struct entry_visitor *visitor = sqlite3_value_pointer(arguments[0], visitor_type);
    union entry_columns columns = {0};
    for (int i = 1; i < count; i++)
        columns.values[i - 1] = sqlite3_value_int64(arguments[i]);
    sqlite3_result_int(call, !visitor->visit(&columns.entry, visitor->context));
}

void entry_define_visit(struct database *database)
{
    sqlite3_create_function(database_handle(database), "visit", 1 + ENTRY_WIDTH,
                            SQLITE_UTF8 | SQLITE_DIRECTONLY, NULL, visit_row, NULL, NULL);
}

void entry_visit_all(struct database *database, const char *sql, const struct parameter *parameters,
                     struct entry_visitor *visitor)
{
    sqlite3_stmt *query = database_query(database, sql, parameters);
    if (!query)
        return;
    sqlite3_bind_pointer(query, sqlite3_bind_parameter_index(query, ":visitor"), visitor,
                         visitor_type, NULL);
    database_next(database, query);
    sqlite3_reset(query);
}
