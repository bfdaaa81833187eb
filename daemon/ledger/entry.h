/* Usage as the items and summaries tables hold it, and the arithmetic on it. */
#pragma once

#include "daemon/ledger/database.h"
#include "daemon/ledger/records.h"
#include "daemon/segment/harvest.h"

enum { ENTRY_KEYS = TABLE_COUNT - TIER_TOKEN, MS_PER_SECOND = 1000 };

/* The numbers are stored, so they never change. */
enum entry_mark {
    MARK_ESTIMATED = 1,
    MARK_REVERSAL = 2,
    MARK_UNPRICED = 4,
    MARK_OPERATOR_OVERAGE = 8, /* its overage is of a global, IP or channel quota */
    MARK_OPERATOR_CREDIT = 16, /* likewise its credit */
};

/* Nothing but int64_t, in the order of ENTRY_COLUMNS. */
struct entry {
    int64_t began_ms, flags;
    int64_t keys[ENTRY_KEYS]; /* numbers, from the token's to the model's; 0 for none */
    struct booked_amounts amounts;
};

#define ENTRY_PLAIN_COLUMNS                                                                        \
    "began_ms, flags, token, user, pool, channel, model,"                                          \
    "items, requests, input_tokens, output_tokens, cost"
#define ENTRY_COLUMNS                                                                              \
    ENTRY_PLAIN_COLUMNS ", overage_tokens, overage_cost, overage_billed, overage_requests,"        \
                        "credit_tokens, credit_cost, credit_requests"
#define ENTRY_PLAIN_SLOTS "?,?,?,?,?,?,?,?,?,?,?,?"
#define ENTRY_SLOTS ENTRY_PLAIN_SLOTS ",?,?,?,?,?,?,?"
enum { ENTRY_PLAIN_WIDTH = 12, ENTRY_WIDTH = sizeof(struct entry) / sizeof(int64_t) };

/* What one booking added to one quota counter. */
struct charge {
    int64_t key; /* its number */
    enum tier tier;
    uint32_t shape, ends_at, overage_per_mille;
    int64_t amount;
    uint32_t began_at; /* of the usage; 0 for a correction */
};

static inline bool tier_is_customer(enum tier tier)
{
    return tier >= TIER_TOKEN && tier <= TIER_POOL;
}

static inline int64_t entry_key(const struct entry *entry, enum tier tier)
{
    return tier >= TIER_TOKEN ? entry->keys[tier - TIER_TOKEN] : 0;
}

/* Sums stop at the ends of the range, which is nine billion dollars. */
static inline int64_t sum_saturating(int64_t a, int64_t b)
{
    int64_t sum;
    return __builtin_add_overflow(a, b, &sum) ? (b < 0 ? -INT64_MAX : INT64_MAX) : sum;
}

/* `sign` is 1 or -1. */
void amounts_add(struct booked_amounts *sum, const struct booked_amounts *more, int sign);
/* By cost, and then by tokens. */
int amounts_compare(const struct booked_amounts *a, const struct booked_amounts *b);
/* Each leaves the keys' numbers at 0. */
struct entry entry_of_booking(const struct booking *booking);
struct charge entry_charge_of(const struct quota_amount *amount);
/* Sets the entry's overage and credit from its charges. */
void entry_apportion(struct entry *entry, const struct charge *charges, size_t count);

/* Binds the first `width` columns to the statement's first parameters. */
void entry_bind(sqlite3_stmt *statement, const struct entry *entry, int width);
/* From the start of a row. */
void entry_read(sqlite3_stmt *row, struct entry *entry);

/* A query that ends in "AND " ENTRY_VISIT hands each row to a visitor without returning it, which
 * takes half the time. */
#define ENTRY_VISIT "visit(:visitor, " ENTRY_COLUMNS ")"

struct entry_visitor {
    bool (*visit)(const struct entry *, void *); /* false stops the query */
    void *context;
};

/* Once for each connection. */
void entry_define_visit(struct database *database);
void entry_visit_all(struct database *database, const char *sql, const struct parameter *parameters,
                     struct entry_visitor *visitor);
