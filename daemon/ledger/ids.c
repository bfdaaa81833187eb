/* Keeps the ids table. It has no index by age, which would double the cost of each id.
 *
 * Hashes fall all over the table, so each would cost a commit a page. New ids are appended to a
 * second table instead, found through a copy in memory, and merged in by the thousand. */
#include "daemon/ledger/ids.h"

enum { ID_LIFE_SECONDS = 7 * 86400, NEW_IDS_MAX = 8192 };

#define FIND_IN(table)                                                                             \
    "SELECT input_tokens, output_tokens, cost, fingerprint FROM " table                            \
    " WHERE id = ?1 AND scope = ?2 AND booked_at >= ?3"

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

bool ids_find(struct database *database, const struct usage_id *id, int64_t now_ms,
              struct id_record *record)
{
    sqlite3_stmt *row = database_query(
        database, FIND_IN("new_ids_index") " UNION ALL " FIND_IN("ids"),
        WITH(BLOB(id->hash, sizeof id->hash), INTEGER(id->scope), INTEGER(oldest_alive(now_ms))));
    if (!database_next(database, row))
        return false;
    *record = (struct id_record){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                                 sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3)};
    sqlite3_reset(row);
    return true;
}

void ids_put(struct database *database, const struct item *item, int64_t fingerprint,
             int64_t now_ms)
{
    struct usage_id id = ids_of_item(item);
    const struct booked_amounts *amounts = &item->entry.amounts;
    const struct parameter *row =
        WITH(BLOB(id.hash, sizeof id.hash), INTEGER(id.scope), INTEGER(now_ms / MS_PER_SECOND),
             INTEGER(amounts->input_tokens), INTEGER(amounts->output_tokens),
             INTEGER(amounts->cost), INTEGER(fingerprint));
    database_change(database, "REPLACE INTO new_ids_index VALUES (?, ?, ?, ?, ?, ?, ?)", row);
    database_change(database, "INSERT INTO new_ids VALUES (?, ?, ?, ?, ?, ?, ?)", row);
    if (sqlite3_last_insert_rowid(database_handle(database)) >= NEW_IDS_MAX)
        ids_merge(database);
}

void ids_merge(struct database *database)
{
    database_change(database, "REPLACE INTO ids SELECT * FROM new_ids ORDER BY id, rowid", NULL);
    database_change(database, "DELETE FROM new_ids", NULL);
    database_change(database, "DELETE FROM new_ids_index", NULL);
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
