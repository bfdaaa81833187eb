/* Keeps the totals and memories tables, and fills a new segment from them. */
#include "daemon/ledger/totals.h"

#include "daemon/config/zone.h"
#include "daemon/ledger/names.h"

struct totals {
    struct database *database;
    struct segment *segment;
    GArray *journal;     /* struct stored_change: this transaction's */
    GHashTable *changes; /* struct change, as a set: for the totals table */
};

/* As the journal holds it, little-endian. */
struct stored_change {
    uint64_t key, amount, began_at;
    uint32_t shape, ends_at;
};

struct change {
    struct charge charge;
    bool whole; /* it replaces the total */
};

#define COUNTER(charge) INTEGER((charge)->ends_at), INTEGER((charge)->key), INTEGER((charge)->shape)

static guint hash_counter(const void *counter)
{
    const struct charge *charge = counter;
    return (guint)charge->key * 2654435761U + charge->shape * 31 + charge->ends_at;
}

/* In the table's order. */
static int compare_counters(const struct charge *a, const struct charge *b)
{
    if (a->ends_at != b->ends_at)
        return a->ends_at < b->ends_at ? -1 : 1;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->shape > b->shape) - (a->shape < b->shape);
}

static gboolean equal_counters(const void *a, const void *b)
{
    return compare_counters(a, b) == 0;
}

static int compare_changes(const void *a, const void *b)
{
    return compare_counters(*(void *const *)a, *(void *const *)b);
}

struct totals *totals_new(struct database *database, struct segment *segment)
{
    struct totals *totals = g_new(struct totals, 1);
    *totals =
        (struct totals){database, segment, g_array_new(false, false, sizeof(struct stored_change)),
                        g_hash_table_new_full(hash_counter, equal_counters, g_free, NULL)};
    return totals;
}

void totals_free(struct totals *totals)
{
    g_array_unref(totals->journal);
    g_hash_table_unref(totals->changes);
    g_free(totals);
}

static struct change *change_of(struct totals *totals, const struct charge *counter)
{
    struct change *change = g_hash_table_lookup(totals->changes, counter);
    if (!change) {
        change = g_new(struct change, 1);
        *change = (struct change){*counter, false};
        change->charge.amount = 0;
        g_hash_table_add(totals->changes, change);
    }
    return change;
}

void totals_add(struct totals *totals, const struct charge *charge)
{
    /* A quota's row is kept even at zero, because it records a billing period. */
    if (!charge->amount && shape_purse(charge->shape) != SPILL_REJECT)
        return;
    struct stored_change stored = {GUINT64_TO_LE(charge->key), GUINT64_TO_LE(charge->amount),
                                   GUINT64_TO_LE(charge->began_at), GUINT32_TO_LE(charge->shape),
                                   GUINT32_TO_LE(charge->ends_at)};
    g_array_append_val(totals->journal, stored);
}

static void sum_changes(struct totals *totals, const char *bytes, size_t size)
{
    struct stored_change stored;
    for (size_t offset = 0; offset + sizeof stored <= size; offset += sizeof stored) {
        memcpy(&stored, bytes + offset, sizeof stored);
        struct charge counter = {.key = (int64_t)GUINT64_FROM_LE(stored.key),
                                 .began_at = (uint32_t)GUINT64_FROM_LE(stored.began_at),
                                 .shape = GUINT32_FROM_LE(stored.shape),
                                 .ends_at = GUINT32_FROM_LE(stored.ends_at)};
        struct charge *sum = &change_of(totals, &counter)->charge;
        sum->amount = sum_saturating(sum->amount, (int64_t)GUINT64_FROM_LE(stored.amount));
        if (counter.began_at && counter.began_at < sum->began_at)
            sum->began_at = counter.began_at;
    }
}

static size_t journal_bytes(const struct totals *totals)
{
    return totals->journal->len * sizeof(struct stored_change);
}

size_t totals_merge(struct totals *totals)
{
    sqlite3_stmt *row = database_query(totals->database, "SELECT changes FROM total_changes", NULL);
    while (database_next(totals->database, row)) {
        const char *bytes = sqlite3_column_blob(row, 0);
        sum_changes(totals, bytes, (size_t)sqlite3_column_bytes(row, 0));
    }
    /* With no condition SQLite would write, and so sync, even an empty table. */
    database_change(totals->database, "DELETE FROM total_changes WHERE number", NULL);
    sum_changes(totals, totals->journal->data, journal_bytes(totals));
    g_array_set_size(totals->journal, 0);
    return g_hash_table_size(totals->changes);
}

void totals_set(struct totals *totals, const struct charge *total)
{
    *change_of(totals, total) = (struct change){*total, true};
}

int64_t totals_get(struct totals *totals, const struct charge *counter)
{
    if (shape_unit(counter->shape) != UNIT_REQUESTS)
        totals_merge(totals);
    const struct change *change = g_hash_table_lookup(totals->changes, counter);
    if (change && change->whole)
        return change->charge.amount;
    int64_t stored = database_number(
        totals->database, "SELECT amount FROM totals WHERE ends_at = ? AND key = ? AND shape = ?",
        WITH(COUNTER(counter)));
    return sum_saturating(stored, change ? change->charge.amount : 0);
}

const struct limit_state *totals_limit_of(const struct key_state *state, uint32_t shape)
{
    for (size_t i = 0; i < state->limit_count; i++) {
        uint32_t own = state->limits[i].limit->shape;
        if (shape == own || shape == shape_of_spill(own, SPILL_OVERAGE))
            return &state->limits[i];
    }
    return NULL;
}

/* A counter knows only its end. The key's limit gives the start while the period runs, which is
 * nearly always when its row is made; otherwise it is one period before the end. */
static uint32_t start_of(const struct charge *counter, const struct key_state *state,
                         const struct zone *zone)
{
    const struct limit_state *limit = totals_limit_of(state, counter->shape);
    if (limit && limit->period.ends_at == counter->ends_at)
        return limit->period.starts_at;
    if (limit && limit->limit->zone)
        zone = policy_at(state->policy, limit->limit->zone);
    return calendar_span(zone, shape_period(counter->shape), counter->ends_at, counter->ends_at - 1)
        .starts_at;
}

/* The longest quota wins, and among those the first that every call counts in. */
static int billing_rank(const struct policy_limit *limit)
{
    if (limit->kind != KIND_QUOTA || limit->flags & LIMIT_EACH_MODEL)
        return 0;
    return 2 * (int)shape_period(limit->shape) + !limit->model.bytes;
}

/* Whether the counter's periods are the key's billing periods. Those of a limit that the key has
 * just lost may have been. */
static bool sets_billing(const struct charge *counter, const struct key_state *state)
{
    const struct limit_state *own = totals_limit_of(state, counter->shape), *best = own;
    if (!own)
        return true;
    for (size_t i = state->limit_count; i-- > 0;)
        if (billing_rank(state->limits[i].limit) >= billing_rank(best->limit))
            best = &state->limits[i];
    return shape_period(best->limit->shape) == shape_period(counter->shape) &&
           best->period.ends_at == own->period.ends_at;
}

static void insert_total(struct totals *totals, const struct charge *charge,
                         const struct zone *zone)
{
    enum period period = shape_period(charge->shape);
    bool periodic = period != PERIOD_LIFETIME && period < PERIOD_COUNT && charge->ends_at;
    struct key key = {0};
    struct key_state state = {0};
    if (names_load(totals->database, charge->key, &key) && periodic)
        inspect_key(totals->segment, &key, &state);
    uint32_t starts_at = periodic ? start_of(charge, &state, zone) : 0;
    bool billed = periodic && key.tier >= TIER_TOKEN && !key.per_model &&
                  shape_purse(charge->shape) == SPILL_REJECT && sets_billing(charge, &state);
    uint32_t billed_from = billed ? CLAMP(charge->began_at, starts_at, charge->ends_at - 1) : 0;
    database_change(
        totals->database, "INSERT OR IGNORE INTO totals VALUES (?, ?, ?, ?, ?, nullif(?, 0))",
        WITH(COUNTER(charge), INTEGER(starts_at), INTEGER(charge->amount), INTEGER(billed_from)));
    if (tier_is_passing(key.tier))
        names_keep_until(totals->database, charge->key, charge->ends_at);
}

static void write_change(struct totals *totals, const struct change *change,
                         const struct zone *zone)
{
    const struct charge *charge = &change->charge;
    /* An integer sum that overflows in SQLite turns to floating point, which min() then drops. */
    const char *update = change->whole
                             ? "UPDATE totals SET amount = ?4"
                               " WHERE ends_at = ?1 AND key = ?2 AND shape = ?3 AND amount != ?4"
                             : "UPDATE totals SET amount = min(amount + ?4, 9223372036854775807)"
                               " WHERE ends_at = ?1 AND key = ?2 AND shape = ?3";
    if (!database_change(totals->database, update, WITH(COUNTER(charge), INTEGER(charge->amount))))
        insert_total(totals, charge, zone);
}

void totals_write(struct totals *totals, const struct zone *zone)
{
    if (totals->journal->len)
        database_change(totals->database, "INSERT INTO total_changes VALUES (NULL, ?)",
                        WITH(BLOB(totals->journal->data, journal_bytes(totals))));
    g_array_set_size(totals->journal, 0);

    guint count;
    g_autofree void **changes = g_hash_table_get_keys_as_array(totals->changes, &count);
    qsort(changes, count, sizeof *changes, compare_changes);
    for (guint i = 0; i < count && !database_failure(totals->database); i++)
        write_change(totals, changes[i], zone);
    g_hash_table_remove_all(totals->changes);
}

static bool write_end(struct database *database, int64_t key, uint32_t shape,
                      const struct period_end *end)
{
    if (end->ends_at == end->label && !end->granted)
        return database_change(database,
                               "DELETE FROM period_ends WHERE label = ? AND key = ? AND shape = ?",
                               WITH(INTEGER(end->label), INTEGER(key), INTEGER(shape)));
    return database_change(
        database,
        "INSERT INTO period_ends VALUES (?1, ?2, ?3, ?4) ON CONFLICT (label, key, shape)"
        " DO UPDATE SET ends_at = ?4 WHERE ends_at != ?4",
        WITH(INTEGER(end->label), INTEGER(key), INTEGER(shape), INTEGER(end->ends_at)));
}

/* A quota's overage counts in the same period. */
void totals_note_end(struct database *database, int64_t key, const struct period_end *end)
{
    if (write_end(database, key, end->shape, end))
        write_end(database, key, shape_of_spill(end->shape, SPILL_OVERAGE), end);
}

void totals_remember(struct database *database, int64_t key, uint32_t plan_id,
                     uint32_t first_use_at)
{
    database_change(database, "REPLACE INTO memories VALUES (?, ?, ?)",
                    WITH(INTEGER(key), INTEGER(plan_id), INTEGER(first_use_at)));
}

/* A period that closed before its label is restored too, so that the label is not used again. */
static bool restore_counters(struct database *database, struct segment *segment, uint32_t now,
                             GError **error)
{
    sqlite3_stmt *row = database_query(
        database,
        "SELECT " KEY_COLUMNS ", shape, label, amount, moved_to FROM ("
        " SELECT key, shape, ends_at AS label, amount, 0 AS moved_to FROM totals"
        "  WHERE ends_at > ?1 AND amount > 0"
        " UNION ALL SELECT key, shape, label, max(0, (label <= ?1) * ifnull(amount, 0)),"
        "  nullif(ends_at, label) FROM noted_periods WHERE max(label, ends_at) > ?1"
        ") CROSS JOIN keys ON keys.id = key",
        WITH(INTEGER(now)));
    while (database_next(database, row)) {
        struct key key;
        struct quota_amount total = {
            .key = &key,
            .shape = (uint32_t)sqlite3_column_int64(row, 5),
            .ends_at = (uint32_t)sqlite3_column_int64(row, 6),
            .amount = MIN((uint64_t)sqlite3_column_int64(row, 7), AMOUNT_MAX),
        };
        uint32_t moved_to = (uint32_t)sqlite3_column_int64(row, 8);
        bool matters = total.amount || shape_purse(total.shape) == SPILL_REJECT;
        if (matters && names_read(row, &key) &&
            !harvest_restore_counter(segment, &total, moved_to, error))
            return false;
    }
    return true;
}

/* The newest keys first, in case the room runs out. */
static void restore_memories(struct database *database, struct segment *segment)
{
    sqlite3_stmt *row =
        database_query(database,
                       "SELECT " KEY_COLUMNS ", plan_id, first_use_at FROM memories JOIN keys"
                       " ON keys.id = key WHERE plan_id OR first_use_at ORDER BY key DESC",
                       NULL);
    while (database_next(database, row)) {
        struct key key;
        struct key_memory memory = {&key, (uint32_t)sqlite3_column_int64(row, 5),
                                    (uint32_t)sqlite3_column_int64(row, 6)};
        if (names_read(row, &key))
            harvest_restore_memory(segment, &memory);
    }
}

/* The journal is merged only to be read, and that is rolled back, so a full disk is no obstacle. */
bool totals_restore(struct database *database, struct segment *segment, uint32_t now,
                    GError **error)
{
    struct totals *totals = totals_new(database, segment);
    database_begin_writing(database);
    totals_merge(totals);
    totals_write(totals, zone_utc()->table);
    totals_free(totals);
    bool restored = restore_counters(database, segment, now, error);
    if (restored)
        restore_memories(database, segment);
    database_script(database, "ROLLBACK; BEGIN");
    return database_end(database, restored ? error : NULL) && restored;
}
