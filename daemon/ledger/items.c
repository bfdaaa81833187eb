/* Writes line items, and reads them back by number and by time. */
#include "daemon/ledger/items.h"

#include "daemon/ledger/names.h"

#define ITEM_COLUMNS ENTRY_COLUMNS ", number, corrects, id"

struct selection selection_of(struct database *database, const struct page_query *query)
{
    struct selection selection = {
        .from_ms = (int64_t)query->from * MS_PER_SECOND,
        .until_ms = (int64_t)(query->until ? query->until : FOREVER) * MS_PER_SECOND,
    };
    if (query->has_key) {
        struct key whole = {.tier = query->key.tier, .name = query->key.name};
        int64_t number = names_find(database, &whole);
        selection.tier = whole.tier;
        selection.key = number ? number : -1;
    }
    return selection;
}

static void add_range(GArray *ranges, struct item_range range)
{
    struct item_range *last =
        ranges->len ? &g_array_index(ranges, struct item_range, ranges->len - 1) : NULL;
    if (last && last->last + 1 == range.first)
        last->last = range.last;
    else
        g_array_append_val(ranges, range);
}

GArray *items_ranges(struct database *database, const struct selection *selection, int64_t after)
{
    GArray *ranges = g_array_new(false, false, sizeof(struct item_range));
    sqlite3_stmt *row = database_query(
        database,
        "SELECT max(first_item, ?1 + 1), last_item FROM blocks"
        " WHERE last_item > ?1 AND latest_ms >= ?2 AND earliest_ms < ?3 ORDER BY last_item",
        WITH(INTEGER(after), INTEGER(selection->from_ms), INTEGER(selection->until_ms)));
    while (database_next(database, row))
        add_range(ranges,
                  (struct item_range){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1)});
    int64_t sealed = database_number(database, "SELECT max(last_item) FROM blocks", NULL);
    add_range(ranges, (struct item_range){MAX(sealed, after) + 1, INT64_MAX});
    return ranges;
}

int64_t items_rolled_up_through(struct database *database)
{
    return database_number(database, "SELECT value FROM facts WHERE name = 'rolled_up_through'",
                           NULL);
}

int64_t items_last_number(struct database *database)
{
    int64_t last = database_number(database, "SELECT max(number) FROM items", NULL);
    return last ? last : items_rolled_up_through(database);
}

static bool is_plain(const struct item *item)
{
    const struct booked_amounts *amounts = &item->entry.amounts;
    return !(item->corrects | item->has_id | amounts->overage_tokens | amounts->overage_cost |
             amounts->overage_requests | amounts->credit_tokens | amounts->credit_cost |
             amounts->credit_requests);
}

/* Most items need only the plain columns, and binding is a third of the work. */
void items_add(struct database *database, const struct item *item)
{
    bool plain = is_plain(item);
    int width = plain ? ENTRY_PLAIN_WIDTH : ENTRY_WIDTH;
    sqlite3_stmt *insert = database_query(database,
                                          plain ? "INSERT INTO items (" ENTRY_PLAIN_COLUMNS
                                                  ", number) VALUES (" ENTRY_PLAIN_SLOTS ",?)"
                                                : "INSERT INTO items (" ITEM_COLUMNS
                                                  ") VALUES (" ENTRY_SLOTS ",?,?,?)",
                                          NULL);
    if (!insert)
        return;
    entry_bind(insert, &item->entry, width);
    sqlite3_bind_int64(insert, width + 1, item->number);
    if (!plain) {
        sqlite3_bind_int64(insert, width + 2, item->corrects);
        sqlite3_bind_blob(insert, width + 3, item->has_id ? item->id : NULL, sizeof item->id,
                          SQLITE_STATIC);
    }
    database_next(database, insert);
}

static void read_item(sqlite3_stmt *row, struct item *item)
{
    *item = (struct item){.number = sqlite3_column_int64(row, ENTRY_WIDTH),
                          .corrects = sqlite3_column_int64(row, ENTRY_WIDTH + 1)};
    entry_read(row, &item->entry);
    item->has_id = database_copy(row, ENTRY_WIDTH + 2, item->id, sizeof item->id) > 0;
}

bool items_load(struct database *database, int64_t number, struct item *item)
{
    sqlite3_stmt *row = database_query(
        database, "SELECT " ITEM_COLUMNS " FROM items WHERE number = ?", WITH(INTEGER(number)));
    if (!database_next(database, row))
        return false;
    read_item(row, item);
    sqlite3_reset(row);
    return true;
}

static void export_item(struct database *database, const struct item *item, GArray *items)
{
    struct line_item line = {
        .number = (uint64_t)item->number,
        .corrects = (uint64_t)item->corrects,
        .began_unix_ms = (uint64_t)item->entry.began_ms,
        .estimated = item->entry.flags & MARK_ESTIMATED,
        .reversal = item->entry.flags & MARK_REVERSAL,
        .operator_overage = item->entry.flags & MARK_OPERATOR_OVERAGE,
        .operator_credit = item->entry.flags & MARK_OPERATOR_CREDIT,
        .priced = !(item->entry.flags & MARK_UNPRICED),
        .has_id = item->has_id,
        .amounts = item->entry.amounts,
    };
    memcpy(line.id, item->id, sizeof line.id);
    for (enum tier tier = TIER_TOKEN; tier < TABLE_COUNT; tier++)
        names_show(database, entry_key(&item->entry, tier), &line.keys[tier]);
    g_array_append_val(items, line);
}

/* Returns whether it met a selected item that the page has no room for. */
static bool export_range(struct database *database, const struct selection *selection,
                         struct item_range range, size_t most, GArray *items)
{
    sqlite3_stmt *row =
        database_query(database,
                       "SELECT " ITEM_COLUMNS " FROM items WHERE number BETWEEN ? AND ?"
                       " AND began_ms >= ? AND began_ms < ? ORDER BY number",
                       WITH(INTEGER(range.first), INTEGER(range.last), INTEGER(selection->from_ms),
                            INTEGER(selection->until_ms)));
    while (database_next(database, row)) {
        struct item item;
        read_item(row, &item);
        if (!selection_has_key(selection, &item.entry))
            continue;
        if (items->len == most)
            return true;
        export_item(database, &item, items);
    }
    return false;
}

bool items_export(struct database *database, const struct page_query *query, GArray *items,
                  uint64_t *cursor)
{
    struct selection selection = selection_of(database, query);
    g_autoptr(GArray) ranges =
        items_ranges(database, &selection, (int64_t)MIN(query->cursor, INT64_MAX - 1));
    bool more = false;
    for (guint i = 0; i < ranges->len && !more; i++)
        more = export_range(database, &selection, g_array_index(ranges, struct item_range, i),
                            query->most, items);
    *cursor =
        items->len ? g_array_index(items, struct line_item, items->len - 1).number : query->cursor;
    return more;
}
