/* Keeps the overrides and audit tables. */
#include "daemon/ledger/changes.h"

#include "daemon/ledger/events.h"

#define AUDIT_QUERY(condition)                                                                     \
    "SELECT number, at_ms, key, action, detail, reason, caller, id, host FROM audit "              \
    "WHERE " condition " AND number > ?2 AND at_ms >= ?3 AND at_ms < ?4 ORDER BY number"

/* A key that has since been forgotten can no longer be compared, so it matches any. The detail of a
 * forget tells what it dropped, which is gone when it is sent again, and one from another host has
 * no key. */
static bool is_new(struct books *books, const struct ledger_change *change, struct outcome *outcome)
{
    if (!change->id.data)
        return true;
    sqlite3_stmt *row =
        database_query(books->database,
                       "SELECT action = ? AND (detail = ? OR action = 'forget')"
                       " AND (key = ? OR ((key OR action = 'forget') AND name IS NULL))"
                       " FROM audit LEFT JOIN keys ON keys.id = key WHERE audit.id = ?",
                       WITH(TEXT(change->action), TEXT(change->detail),
                            INTEGER(change->key ? names_find(books->database, change->key) : 0),
                            BLOB(change->id.data, change->id.size)));
    if (!database_next(books->database, row))
        return !database_failure(books->database);
    outcome->repeated = sqlite3_column_int(row, 0);
    sqlite3_reset(row);
    if (!outcome->repeated)
        outcome_fail(outcome, SLOTGATE_ERROR_CONFLICT,
                     "this id was used for another change; give a new change a new id");
    return false;
}

void changes_add_entry(struct books *books, const struct ledger_change *change, int64_t at_ms)
{
    database_change(
        books->database,
        "INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        WITH(INTEGER(at_ms), INTEGER(name_cache_number(books->names, change->key)),
             TEXT(change->action), TEXT(change->detail), TEXT(change->reason), TEXT(change->caller),
             BLOB(change->id.data, change->id.size), TEXT(change->host)));
}

static void write_change(struct books *books, const struct ledger_change *change)
{
    for (size_t i = 0; i < change->override_count; i++) {
        const struct ledger_override *override = &change->overrides[i];
        struct parameter identity = BLOB(override->identity, override->identity_size);
        if (override->json)
            database_change(books->database, "REPLACE INTO overrides VALUES (?, ?)",
                            WITH(identity, TEXT(override->json)));
        else
            database_change(books->database, "DELETE FROM overrides WHERE identity = ?",
                            WITH(identity));
    }
    if (change->also)
        change->also(books, change->context);
    if (*change->action)
        changes_add_entry(books, change, books->now_ms);
}

void changes_store(struct books *books, const struct ledger_change *change, struct outcome *outcome)
{
    if (!is_new(books, change, outcome))
        return;
    if (change->refusal)
        outcome_fail(outcome, SLOTGATE_ERROR_INVALID, "%s", change->refusal);
    else
        write_change(books, change);
}

char *ledger_owner_clause(enum tier tier, const struct key_name *name)
{
    g_autofree char *text = g_utf8_make_valid(name->bytes, name->size);
    return g_strdup_printf("%s %s", tier_names[tier], text);
}

/* Commas are put round the detail, so that only a whole clause matches. */
static void forget_owner(struct database *database, const struct key *key)
{
    g_autofree char *clause = ledger_owner_clause(key->tier, &key->name);
    g_autofree char *named = g_strdup_printf(", %s,", clause);
    g_autofree char *nameless = g_strdup_printf(", %s forgotten-%" G_GINT64_FORMAT ",",
                                                tier_names[key->tier], names_find(database, key));
    database_change(database,
                    "UPDATE audit SET detail = substr(replace(', ' || detail || ',', ?1, ?2), 3,"
                    " length(replace(', ' || detail || ',', ?1, ?2)) - 3)"
                    " WHERE action = 'set' AND instr(', ' || detail || ',', ?1)",
                    WITH(TEXT(named), TEXT(nameless)));
}

void changes_forget(struct books *books, const struct ledger_change *change,
                    struct outcome *outcome)
{
    if (!is_new(books, change, outcome))
        return;
    if (!harvest_forget(books->segment, change->key)) {
        outcome_fail(outcome, SLOTGATE_ERROR_INVALID,
                     "the key has an open lease; block it, let its leases end, and forget it then");
        return;
    }
    write_change(books, change);
    const struct parameter *key =
        WITH(INTEGER(change->key->tier), BLOB(change->key->name.bytes, change->key->name.size));
    database_change(books->database, "DELETE FROM alerts WHERE tier = ? AND name = ?", key);
    database_change(books->database, "DELETE FROM alert_deliveries WHERE tier = ? AND name = ?",
                    key);
    events_forget(books->database, change->key);
    if (change->key->tier == TIER_USER || change->key->tier == TIER_POOL)
        forget_owner(books->database, change->key);
    names_forget(books->database, change->key);
    name_cache_clear(books->names);
}

bool changes_load(struct database *database,
                  bool (*visit)(const struct ledger_override *, void *, GError **), void *context,
                  GError **error)
{
    database_begin_reading(database);
    sqlite3_stmt *row =
        database_query(database, "SELECT identity, json FROM overrides ORDER BY identity", NULL);
    bool visited = true;
    while (visited && database_next(database, row)) {
        struct ledger_override override = {.identity = sqlite3_column_blob(row, 0),
                                           .json = (const char *)sqlite3_column_text(row, 1)};
        override.identity_size = (size_t)sqlite3_column_bytes(row, 0);
        visited = visit(&override, context, error);
    }
    return database_end(database, visited ? error : NULL) && visited;
}

static slotgate_text keep_text(sqlite3_stmt *row, int column, GStringChunk *strings)
{
    const char *text = (const char *)sqlite3_column_text(row, column);
    int size = sqlite3_column_bytes(row, column);
    return (slotgate_text){text ? g_string_chunk_insert_len(strings, text, size) : NULL, size};
}

bool changes_audit(struct database *database, const struct page_query *query, GArray *entries,
                   GStringChunk *strings, uint64_t *cursor)
{
    struct selection selection = selection_of(database, query);
    sqlite3_stmt *row =
        database_query(database, query->has_key ? AUDIT_QUERY("key = ?1") : AUDIT_QUERY("true"),
                       WITH(INTEGER(selection.key), INTEGER(MIN(query->cursor, INT64_MAX)),
                            INTEGER(selection.from_ms), INTEGER(selection.until_ms)));
    *cursor = query->cursor;
    while (database_next(database, row)) {
        if (entries->len == query->most)
            return true;
        struct audit_entry entry = {
            .number = (uint64_t)sqlite3_column_int64(row, 0),
            .at_unix_ms = (uint64_t)sqlite3_column_int64(row, 1),
            .action = keep_text(row, 3, strings).data,
            .detail = keep_text(row, 4, strings).data,
            .reason = keep_text(row, 5, strings).data,
            .caller = keep_text(row, 6, strings).data,
            .id = keep_text(row, 7, strings),
            .host = keep_text(row, 8, strings).data,
        };
        entry.tier = names_show(database, sqlite3_column_int64(row, 2), &entry.key);
        g_array_append_val(entries, entry);
        *cursor = entry.number;
    }
    return false;
}
