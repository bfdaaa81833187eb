/* Keeps the ids table. It has no index by age, which would double the cost of each id.
 *
 * Hashes fall all over the table, so each would cost a commit a page. New ids are appended to a
 * second table instead, found through a copy in memory, and merged in by the thousand. */
#include "daemon/ledger/ids.h"

#include "proto/hash.h"

enum { ID_LIFE_SECONDS = 7 * 86400, NEW_IDS_MAX = 8192 };

struct ids {
    struct database *database;
    GHashTable *recent; /* struct recent_id, as a set: the copy of new_ids */
    guint seed;         /* callers choose their ids */
};

struct recent_id {
    struct usage_id id;
    guint place;
    int64_t booked_at;
    struct id_record record;
};

static guint place_of(const void *recent)
{
    return ((const struct recent_id *)recent)->place;
}

static gboolean equal_ids(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct usage_id)) == 0;
}

static struct recent_id recent_of(const struct ids *ids, const struct usage_id *id)
{
    return (struct recent_id){*id, .place = (guint)XXH3_64bits_withSeed(id, sizeof *id, ids->seed)};
}

struct ids *ids_new(struct database *database)
{
    struct ids *ids = g_new(struct ids, 1);
    *ids = (struct ids){database, g_hash_table_new_full(place_of, equal_ids, g_free, NULL),
                        g_random_int()};
    return ids;
}

void ids_free(struct ids *ids)
{
    g_hash_table_unref(ids->recent);
    g_free(ids);
}

static int64_t oldest_alive(int64_t now_ms)
{
    return now_ms / MS_PER_SECOND - ID_LIFE_SECONDS;
}

struct usage_id ids_of_item(const struct item *item)
{
    int64_t token = entry_key(&item->entry, TIER_TOKEN);
    struct usage_id id = {.scope = token ? token : entry_key(&item->entry, TIER_USER)};
    memcpy(id.hash, item->id, sizeof id.hash);
    return id;
}

bool ids_find(struct ids *ids, const struct usage_id *id, int64_t now_ms, struct id_record *record)
{
    struct database *database = ids->database;
    struct recent_id wanted = recent_of(ids, id);
    const struct recent_id *recent = g_hash_table_lookup(ids->recent, &wanted);
    if (recent && recent->booked_at >= oldest_alive(now_ms)) {
        *record = recent->record;
        return true;
    }
    sqlite3_stmt *row = database_query(
        database,
        "SELECT input_tokens, output_tokens, cost, fingerprint FROM ids"
        " WHERE id = ? AND scope = ? AND booked_at >= ?",
        WITH(BLOB(id->hash, sizeof id->hash), INTEGER(id->scope), INTEGER(oldest_alive(now_ms))));
    if (!database_next(database, row))
        return false;
    *record = (struct id_record){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                                 sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3)};
    sqlite3_reset(row);
    return true;
}

void ids_put(struct ids *ids, const struct item *item, int64_t fingerprint, int64_t now_ms)
{
    struct usage_id id = ids_of_item(item);
    const struct booked_amounts *amounts = &item->entry.amounts;
    const struct parameter *row =
        WITH(BLOB(id.hash, sizeof id.hash), INTEGER(id.scope), INTEGER(now_ms / MS_PER_SECOND),
             INTEGER(amounts->input_tokens), INTEGER(amounts->output_tokens),
             INTEGER(amounts->cost), INTEGER(fingerprint));
    database_change(ids->database, "INSERT INTO new_ids VALUES (?, ?, ?, ?, ?, ?, ?)", row);
    struct recent_id recent = recent_of(ids, &id);
    recent.booked_at = now_ms / MS_PER_SECOND;
    recent.record = (struct id_record){amounts->input_tokens, amounts->output_tokens, amounts->cost,
                                       fingerprint};
    g_hash_table_add(ids->recent, g_memdup2(&recent, sizeof recent));
    if (g_hash_table_size(ids->recent) >= NEW_IDS_MAX)
        ids_merge(ids);
}

static bool has_amounts(const struct id_record *record, const struct booked_amounts *amounts)
{
    return record->input_tokens == amounts->input_tokens &&
           record->output_tokens == amounts->output_tokens && record->cost == amounts->cost;
}

/* An id's further amounts are each kept under a hash of both. */
bool ids_claim(struct ids *ids, const struct item *item, int64_t now_ms)
{
    const struct booked_amounts *amounts = &item->entry.amounts;
    struct item claimed = *item;
    struct usage_id id = ids_of_item(item);
    struct id_record first;
    if (ids_find(ids, &id, now_ms, &first)) {
        if (has_amounts(&first, amounts))
            return false;
        uint64_t parts[] = {GUINT64_TO_LE(amounts->input_tokens),
                            GUINT64_TO_LE(amounts->output_tokens), GUINT64_TO_LE(amounts->cost)};
        XXH64_canonical_t mix;
        XXH64_canonicalFromHash(&mix, XXH3_64bits(parts, sizeof parts));
        for (size_t i = 0; i < sizeof mix.digest; i++)
            claimed.id[i] ^= mix.digest[i];
        id = ids_of_item(&claimed);
        if (ids_find(ids, &id, now_ms, &first))
            return false;
    }
    ids_put(ids, &claimed, 0, now_ms);
    return true;
}

void ids_correct(struct ids *ids, const struct item *estimate, const struct item *real,
                 int64_t now_ms)
{
    struct usage_id id = ids_of_item(real);
    struct id_record first;
    if (ids_find(ids, &id, now_ms, &first) && has_amounts(&first, &estimate->entry.amounts))
        ids_put(ids, real, 0, now_ms);
    else
        ids_claim(ids, real, now_ms);
}

void ids_merge(struct ids *ids)
{
    database_change(ids->database, "REPLACE INTO ids SELECT * FROM new_ids ORDER BY id, rowid",
                    NULL);
    database_change(ids->database, "DELETE FROM new_ids", NULL);
    g_hash_table_remove_all(ids->recent);
}

void ids_sweep(struct database *database, struct id_sweep *sweep, int64_t count, int64_t now_ms)
{
    uint8_t last[BOOKING_ID_SIZE];
    memset(last, 0xff, sizeof last);
    sqlite3_stmt *row =
        database_query(database, "SELECT id FROM ids WHERE id >= ? ORDER BY id LIMIT 1 OFFSET ?",
                       WITH(BLOB(sweep->next, sizeof sweep->next), INTEGER(count)));
    bool more = database_next(database, row) && database_copy(row, 0, last, sizeof last);
    sqlite3_reset(row);
    database_change(database, "DELETE FROM ids WHERE id BETWEEN ? AND ? AND booked_at < ?",
                    WITH(BLOB(sweep->next, sizeof sweep->next), BLOB(last, sizeof last),
                         INTEGER(oldest_alive(now_ms))));
    if (more)
        memcpy(sweep->next, last, sizeof last);
    else
        *sweep = (struct id_sweep){0};
}
