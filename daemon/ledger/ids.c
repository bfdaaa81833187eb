/* Keeps the ids table. It has no index by age, which would double the cost of each id. */
#include "daemon/ledger/ids.h"

#include "daemon/ledger/new_ids.h"
#include "proto/hash.h"

enum { ID_LIFE_SECONDS = 7 * 86400, SWEPT_AT_LEAST = 1000, SWEPT_FOR_EACH_NEW = 4 };

struct ids {
    struct database *database;
    struct id_filter *filter;
    struct new_ids *recent;
    int64_t unswept; /* put since the last upkeep */
};

struct ids *ids_new(struct database *database, unsigned recent_most)
{
    struct ids *ids = g_new(struct ids, 1);
    struct id_filter *filter = id_filter_new();
    *ids = (struct ids){database, filter, new_ids_new(database, filter, recent_most), 0};
    return ids;
}

void ids_free(struct ids *ids)
{
    new_ids_free(ids->recent);
    id_filter_free(ids->filter);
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

struct id_record ids_read_record(sqlite3_stmt *row, int column)
{
    return (struct id_record){
        sqlite3_column_int64(row, column), sqlite3_column_int64(row, column + 1),
        sqlite3_column_int64(row, column + 2), sqlite3_column_int64(row, column + 3)};
}

bool ids_find(struct ids *ids, const struct usage_id *id, int64_t now_ms, struct id_record *record)
{
    struct database *database = ids->database;
    const struct new_id *recent = new_ids_find(ids->recent, id);
    if (recent && recent->booked_at >= oldest_alive(now_ms)) {
        *record = recent->record;
        return true;
    }
    if (!id_filter_may_hold(ids->filter, id->hash))
        return false;
    sqlite3_stmt *row = database_query(
        database,
        "SELECT input_tokens, output_tokens, cost, fingerprint FROM ids"
        " WHERE id = ? AND scope = ? AND booked_at >= ?",
        WITH(BLOB(id->hash, sizeof id->hash), INTEGER(id->scope), INTEGER(oldest_alive(now_ms))));
    if (!database_next(database, row))
        return false;
    *record = ids_read_record(row, 0);
    sqlite3_reset(row);
    return true;
}

void ids_put(struct ids *ids, const struct item *item, int64_t fingerprint, int64_t now_ms)
{
    const struct booked_amounts *amounts = &item->entry.amounts;
    struct id_record record = {amounts->input_tokens, amounts->output_tokens, amounts->cost,
                               fingerprint};
    new_ids_add(ids->recent, &(struct new_id){ids_of_item(item), now_ms / MS_PER_SECOND, record});
    ids->unswept++;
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

void ids_recall(struct ids *ids)
{
    id_filter_distrust(ids->filter);
    new_ids_load(ids->recent);
}

/* Looks at the next `count` ids or so, round and round. It deletes those that have expired, and
 * shows the filter the rest. */
static void sweep(struct ids *ids, int64_t count, int64_t oldest)
{
    uint8_t first[BOOKING_ID_SIZE], hash[BOOKING_ID_SIZE] = {0}, last_expired[BOOKING_ID_SIZE];
    bool any_expired = false, more;
    id_filter_resume(ids->filter, first);
    sqlite3_stmt *row =
        database_query(ids->database, "SELECT id, booked_at FROM ids WHERE id >= ? ORDER BY id",
                       WITH(BLOB(first, sizeof first)));
    while ((more = database_next(ids->database, row))) {
        bool alive = sqlite3_column_int64(row, 1) >= oldest;
        database_copy(row, 0, hash, sizeof hash);
        if (!id_filter_reach(ids->filter, hash, count-- > 0))
            break;
        if (alive)
            id_filter_add(ids->filter, hash);
        else
            memcpy(last_expired, hash, sizeof hash);
        any_expired |= !alive;
    }
    sqlite3_reset(row);
    if (!more)
        id_filter_end_lap(ids->filter);
    if (any_expired)
        database_change(ids->database, "DELETE FROM ids WHERE id BETWEEN ? AND ? AND booked_at < ?",
                        WITH(BLOB(first, sizeof first), BLOB(last_expired, sizeof last_expired),
                             INTEGER(oldest)));
}

void ids_keep_up(struct ids *ids, int64_t now_ms)
{
    new_ids_move_some(ids->recent);
    sweep(ids, SWEPT_AT_LEAST + SWEPT_FOR_EACH_NEW * ids->unswept, oldest_alive(now_ms));
    ids->unswept = 0;
}
