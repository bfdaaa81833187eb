/* Bounds the ledger's size: old detail becomes one row for each hour and set of keys. */
#include "daemon/ledger/rollup.h"

#include "daemon/ledger/anchors.h"
#include "proto/hash.h"

enum { BLOCK_ITEMS = 4096, BLOCK_AGE_MAX_MS = 3600 * MS_PER_SECOND };

/* The bytes from `since` up to the amounts identify it. */
struct summary {
    int64_t since, flags, keys[ENTRY_KEYS];
    struct entry sum;
};

/* A quota period of one key that ends, or is first used, inside an hour. */
struct boundary {
    int64_t key, at;
};

struct folding {
    struct database *database;
    struct anchors *anchors;
    const struct zone *zone;
    struct span hour;
    GArray *boundaries;    /* of that hour, by key */
    GHashTable *summaries; /* struct summary, as a set */
};

bool rollup_seal(struct database *database, int64_t now_ms)
{
    int64_t sealed = database_number(database, "SELECT max(last_item) FROM blocks", NULL);
    /* Numbers skip after a restore. */
    int64_t first = database_number(database, "SELECT min(number) FROM items WHERE number > ?",
                                    WITH(INTEGER(sealed)));
    int64_t last = MIN(items_last_number(database), first + BLOCK_ITEMS - 1);
    struct item oldest;
    if (!items_load(database, first, &oldest) ||
        (last - first + 1 < BLOCK_ITEMS && oldest.entry.began_ms > now_ms - BLOCK_AGE_MAX_MS))
        return false;
    return database_change(database,
                           "INSERT INTO blocks SELECT ?2, ?1, min(began_ms), max(began_ms), ?3"
                           " FROM items WHERE number BETWEEN ?1 AND ?2",
                           WITH(INTEGER(first), INTEGER(last), INTEGER(now_ms)));
}

static guint hash_summary(const void *summary)
{
    return (guint)XXH3_64bits(summary, offsetof(struct summary, sum));
}

static gboolean equal_summaries(const void *a, const void *b)
{
    return memcmp(a, b, offsetof(struct summary, sum)) == 0;
}

static void enter_hour(struct folding *folding, uint32_t at)
{
    folding->hour = calendar_span(folding->zone, PERIOD_HOUR, 0, at);
    g_array_set_size(folding->boundaries, 0);
    sqlite3_stmt *row = database_query(
        folding->database,
        "SELECT key, ends_at FROM periods WHERE ends_at > ?1 AND ends_at < ?2 UNION"
        " SELECT key, billed_from FROM totals WHERE billed_from > ?1 AND billed_from < ?2"
        " ORDER BY 1",
        WITH(INTEGER(folding->hour.starts_at), INTEGER(folding->hour.ends_at)));
    while (database_next(folding->database, row)) {
        struct boundary boundary = {sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1)};
        g_array_append_val(folding->boundaries, boundary);
    }
}

static int compare_boundaries(const void *first, const void *second)
{
    const struct boundary *a = first, *b = second;
    return (a->key > b->key) - (a->key < b->key);
}

/* An hour is split where a billing period of one of the entry's keys ends, so that a report by
 * billing period reads the same after the roll-up as before. */
static int64_t since_of(struct folding *folding, const struct entry *entry)
{
    int64_t at = CLAMP(entry->began_ms / MS_PER_SECOND, 0, FOREVER - 1);
    if (at < folding->hour.starts_at || at >= folding->hour.ends_at)
        enter_hour(folding, (uint32_t)at);
    int64_t since = folding->hour.starts_at;
    GArray *all = folding->boundaries;
    for (int i = 0; i < ENTRY_KEYS; i++) {
        uint32_t anchor = anchors_find(folding->anchors, entry->keys[i]);
        if (anchor)
            since = MAX(since, calendar_span(folding->zone, PERIOD_MONTH, anchor, at).starts_at);
        struct boundary wanted = {entry->keys[i], 0};
        guint index;
        if (!g_array_binary_search(all, &wanted, compare_boundaries, &index))
            continue;
        const struct boundary *each = &g_array_index(all, struct boundary, 0);
        while (index > 0 && each[index - 1].key == wanted.key)
            index--;
        for (; index < all->len && each[index].key == wanted.key; index++)
            if (each[index].at <= at)
                since = MAX(since, each[index].at);
    }
    return since;
}

/* A summary's time is that of its earliest item. */
static void merge(struct entry *sum, const struct entry *more)
{
    sum->began_ms = MIN(sum->began_ms, more->began_ms);
    amounts_add(&sum->amounts, &more->amounts, 1);
}

static bool fold_entry(const struct entry *entry, void *context)
{
    struct folding *folding = context;
    struct summary wanted = {.since = since_of(folding, entry), .sum = *entry};
    wanted.flags = wanted.sum.flags &= ~MARK_REVERSAL;
    memcpy(wanted.keys, entry->keys, sizeof wanted.keys);
    struct summary *summary = g_hash_table_lookup(folding->summaries, &wanted);
    if (summary)
        merge(&summary->sum, entry);
    else
        g_hash_table_add(folding->summaries, g_memdup2(&wanted, sizeof wanted));
    return true;
}

static void write_summary(void *key, G_GNUC_UNUSED void *value, void *database)
{
    struct summary *summary = key;
    const int64_t *keys = summary->keys;
    sqlite3_stmt *row = database_query(
        database,
        "SELECT " ENTRY_COLUMNS " FROM summaries WHERE since = ? AND flags = ? AND token = ?"
        " AND user = ? AND pool = ? AND channel = ? AND model = ?",
        WITH(INTEGER(summary->since), INTEGER(summary->flags), INTEGER(keys[0]), INTEGER(keys[1]),
             INTEGER(keys[2]), INTEGER(keys[3]), INTEGER(keys[4])));
    if (database_next(database, row)) {
        struct entry stored;
        entry_read(row, &stored);
        merge(&summary->sum, &stored);
        sqlite3_reset(row);
    }
    sqlite3_stmt *replace = database_query(
        database, "REPLACE INTO summaries (" ENTRY_COLUMNS ", since) VALUES (" ENTRY_SLOTS ",?)",
        NULL);
    if (!replace)
        return;
    entry_bind(replace, &summary->sum, ENTRY_WIDTH);
    sqlite3_bind_int64(replace, ENTRY_WIDTH + 1, summary->since);
    database_next(database, replace);
}

/* Estimates are in the order of their items. */
static void drop_estimates(struct database *database, int64_t last_item)
{
    int64_t kept = database_number(database, "SELECT id FROM estimates WHERE item > ? ORDER BY id",
                                   WITH(INTEGER(last_item)));
    const struct parameter *before = WITH(INTEGER(kept ? kept : INT64_MAX));
    database_change(database, "DELETE FROM estimates WHERE id < ?", before);
    database_change(database, "DELETE FROM estimate_charges WHERE estimate < ?", before);
}

bool rollup_fold(struct database *database, struct segment *segment, const struct zone *zone,
                 int64_t before_ms)
{
    int64_t last = database_number(
        database, "SELECT last_item * (sealed_ms < ?) FROM blocks ORDER BY last_item LIMIT 1",
        WITH(INTEGER(before_ms)));
    if (!last)
        return false;
    g_autoptr(GArray) boundaries = g_array_new(false, false, sizeof(struct boundary));
    g_autoptr(GHashTable) summaries =
        g_hash_table_new_full(hash_summary, equal_summaries, g_free, NULL);
    struct folding folding = {database, anchors_new(database, segment), zone, {0, 0}, boundaries,
                              summaries};
    const struct parameter *through = WITH(INTEGER(last));
    entry_visit_all(database, "SELECT 1 FROM items WHERE number <= ?1 AND " ENTRY_VISIT, through,
                    &(struct entry_visitor){fold_entry, &folding});
    anchors_free(folding.anchors);
    g_hash_table_foreach(summaries, write_summary, database);

    database_change(database, "DELETE FROM items WHERE number <= ?", through);
    database_change(database, "DELETE FROM blocks WHERE last_item <= ?", through);
    drop_estimates(database, last);
    return database_change(database, "UPDATE facts SET value = ? WHERE name = 'rolled_up_through'",
                           through);
}
