/* Keeps the ids table. It has no index by age, which would double the cost of each id. */
#include "daemon/ledger/ids.h"

enum { ID_LIFE_SECONDS = 7 * 86400 };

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

void ids_put(struct database *database, const struct item *item, int64_t fingerprint,
             int64_t now_ms)
{
    struct usage_id id = ids_of_item(item);
    const struct booked_amounts *amounts = &item->entry.amounts;
    database_change(database, "REPLACE INTO ids VALUES (?, ?, ?, ?, ?, ?, ?)",
                    WITH(BLOB(id.hash, sizeof id.hash), INTEGER(id.scope),
                         INTEGER(now_ms / MS_PER_SECOND), INTEGER(amounts->input_tokens),
                         INTEGER(amounts->output_tokens), INTEGER(amounts->cost),
                         INTEGER(fingerprint)));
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
