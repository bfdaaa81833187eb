/* Keeps the ledger from growing with every address that has ever called. Totals have no index by
 * key or tier, so each is looked at once, in the order of their ends. */
#include "daemon/ledger/prune.h"

enum { STEP_TOTALS = 2048, STEP_KEYS = 512 };

/* ?1 and ?2 are PASSING_TIERS. */
#define OF_PASSING_KEY "(SELECT tier FROM keys WHERE id = key) BETWEEN ?1 AND ?2"
#define PASSING_TIERS INTEGER(TIER_IP), INTEGER(TIER_TOKEN - 1)

/* A period that has been moved may last beyond the end that its total is filed under. */
static int64_t spare_moved_periods(struct database *database, int64_t before)
{
    int64_t label = database_number(
        database,
        "SELECT min(label) FROM period_ends WHERE label < ?3 AND ends_at >= ?3 AND " OF_PASSING_KEY,
        WITH(PASSING_TIERS, INTEGER(before)));
    return label ? label : before;
}

/* Returns false once it has come to `before`. */
static bool prune_totals(struct database *database, struct pruning *pruning, int64_t before)
{
    struct pruning from = *pruning;
    if (from.ends_at >= before)
        return false;
    sqlite3_stmt *row = database_query(
        database,
        "SELECT ends_at, key FROM totals WHERE (ends_at, key) > (?, ?) AND ends_at < ?"
        " ORDER BY ends_at, key LIMIT 1 OFFSET ?",
        WITH(INTEGER(from.ends_at), INTEGER(from.key), INTEGER(before), INTEGER(STEP_TOTALS)));
    bool more = database_next(database, row);
    *pruning = more ? (struct pruning){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1)}
                    : (struct pruning){before, 0};
    sqlite3_reset(row);

    const struct parameter *range = WITH(PASSING_TIERS, INTEGER(from.ends_at), INTEGER(from.key),
                                         INTEGER(pruning->ends_at), INTEGER(pruning->key));
    database_change(database,
                    "DELETE FROM period_ends WHERE (label, key) > (?3, ?4)"
                    " AND (label, key) <= (?5, ?6) AND " OF_PASSING_KEY,
                    range);
    if (database_change(database,
                        "DELETE FROM totals WHERE (ends_at, key) > (?3, ?4)"
                        " AND (ends_at, key) <= (?5, ?6) AND " OF_PASSING_KEY,
                        range))
        database_change(database,
                        "UPDATE facts SET value = ?1 WHERE name = 'pruned_before' AND value < ?1",
                        WITH(INTEGER(MIN(pruning->ends_at + 1, before))));
    return more;
}

static int64_t find_unused_key(struct database *database, int64_t before)
{
    return database_number(database, "SELECT id FROM keys WHERE needed_until < ? LIMIT 1",
                           WITH(INTEGER(before)));
}

/* A key that the audit trail names is kept for good. */
static void drop_key(struct books *books, int64_t number)
{
    struct database *database = books->database;
    const struct parameter *id = WITH(INTEGER(number));
    struct key key;
    if (database_number(database, "SELECT 1 FROM audit WHERE key = ?", id)) {
        database_change(database, "UPDATE keys SET needed_until = NULL WHERE id = ?", id);
        return;
    }
    if (names_load(database, number, &key))
        name_cache_drop(books->names, &key);
    database_change(database, "DELETE FROM memories WHERE key = ?", id);
    database_change(database, "DELETE FROM keys WHERE id = ?", id);
}

static bool prune_keys(struct books *books, int64_t before)
{
    if (!find_unused_key(books->database, before))
        return false;
    /* A key that has just come back has its new total only in the journal. */
    totals_merge(books->totals);
    totals_write(books->totals, books->zone);
    for (int64_t count = 0, number;
         count < STEP_KEYS && (number = find_unused_key(books->database, before)); count++)
        drop_key(books, number);
    return true;
}

bool prune_step(struct books *books, struct pruning *pruning, int64_t before)
{
    before = spare_moved_periods(books->database, before);
    return prune_totals(books->database, pruning, before) || prune_keys(books, before);
}

bool prune_has_dropped(struct books *books, const struct quota_amount *count)
{
    return tier_is_passing(count->key->tier) && count->ends_at < books->now_ms / MS_PER_SECOND &&
           count->ends_at < database_number(books->database,
                                            "SELECT value FROM facts WHERE name = 'pruned_before'",
                                            NULL);
}
