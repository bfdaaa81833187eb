/* Wraps an SQLite connection with a cache of statements and a sticky failure. */
#include "daemon/ledger/database.h"

#include <string.h>

enum { BUSY_TIMEOUT_MS = 1000 };

struct database {
    sqlite3 *handle;
    GHashTable *statements; /* by the address of their text */
    char *failure;
};

static void note_failure(struct database *database)
{
    if (database->failure)
        return;
    const char *path = sqlite3_db_filename(database->handle, "main");
    int cause = sqlite3_errcode(database->handle) == SQLITE_IOERR
                    ? sqlite3_system_errno(database->handle)
                    : 0;
    database->failure = g_strdup_printf("%s: %s%s%s", path && *path ? path : "the ledger",
                                        sqlite3_errmsg(database->handle), cause ? ": " : "",
                                        cause ? g_strerror(cause) : "");
}

static void finalize(void *statement)
{
    sqlite3_finalize(statement);
}

struct database *database_open(const char *path, int sqlite_flags, GError **error)
{
    sqlite3 *handle;
    if (sqlite3_open_v2(path, &handle, sqlite_flags | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK) {
        g_set_error(error, LEDGER_ERROR, 0, "%s: %s", path, sqlite3_errmsg(handle));
        sqlite3_close(handle);
        return NULL;
    }
    sqlite3_busy_timeout(handle, BUSY_TIMEOUT_MS);
    struct database *database = g_new0(struct database, 1);
    database->handle = handle;
    database->statements = g_hash_table_new_full(NULL, NULL, NULL, finalize);
    return database;
}

void database_close(struct database *database)
{
    if (!database)
        return;
    g_hash_table_unref(database->statements);
    sqlite3_close(database->handle);
    g_free(database->failure);
    g_free(database);
}

sqlite3 *database_handle(struct database *database)
{
    return database->handle;
}

static sqlite3_stmt *prepare(struct database *database, const char *sql)
{
    sqlite3_stmt *statement = g_hash_table_lookup(database->statements, sql);
    if (statement)
        sqlite3_reset(statement);
    else if (sqlite3_prepare_v3(database->handle, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement,
                                NULL) == SQLITE_OK)
        g_hash_table_insert(database->statements, (void *)sql, statement);
    else
        note_failure(database);
    return statement;
}

static int bind_parameter(sqlite3_stmt *statement, int index, const struct parameter *parameter)
{
    if (parameter->type == SQLITE_INTEGER)
        return sqlite3_bind_int64(statement, index, parameter->number);
    if (parameter->type == SQLITE_TEXT)
        return sqlite3_bind_text(statement, index, parameter->bytes, -1, SQLITE_STATIC);
    return sqlite3_bind_blob(statement, index, parameter->bytes, (int)parameter->number,
                             SQLITE_STATIC);
}

sqlite3_stmt *database_query(struct database *database, const char *sql,
                             const struct parameter *parameters)
{
    sqlite3_stmt *statement = database->failure ? NULL : prepare(database, sql);
    for (int i = 0; statement && parameters && parameters[i].type; i++)
        if (bind_parameter(statement, i + 1, &parameters[i]) != SQLITE_OK)
            note_failure(database);
    return statement;
}

bool database_next(struct database *database, sqlite3_stmt *statement)
{
    /* SQLite rolls back by itself after some errors; a later write would then commit alone. */
    if (database->failure)
        return false;
    int result = sqlite3_step(statement);
    if (result != SQLITE_ROW && result != SQLITE_DONE)
        note_failure(database);
    return result == SQLITE_ROW;
}

bool database_change(struct database *database, const char *sql, const struct parameter *parameters)
{
    database_next(database, database_query(database, sql, parameters));
    return !database->failure && sqlite3_changes(database->handle) > 0;
}

int64_t database_number(struct database *database, const char *sql,
                        const struct parameter *parameters)
{
    sqlite3_stmt *row = database_query(database, sql, parameters);
    int64_t number = database_next(database, row) ? sqlite3_column_int64(row, 0) : 0;
    sqlite3_reset(row);
    return number;
}

void database_script(struct database *database, const char *sql)
{
    if (!database->failure && sqlite3_exec(database->handle, sql, NULL, NULL, NULL) != SQLITE_OK)
        note_failure(database);
}

size_t database_copy(sqlite3_stmt *row, int column, void *bytes, size_t room)
{
    const void *blob = sqlite3_column_blob(row, column);
    size_t size = (size_t)sqlite3_column_bytes(row, column);
    if (!blob || size > room)
        return 0;
    memcpy(bytes, blob, size);
    return size;
}

void database_begin_reading(struct database *database)
{
    g_clear_pointer(&database->failure, g_free);
    database_change(database, "BEGIN", NULL);
}

void database_begin_writing(struct database *database)
{
    g_clear_pointer(&database->failure, g_free);
    database_change(database, "BEGIN IMMEDIATE", NULL);
}

bool database_end(struct database *database, GError **error)
{
    /* A query left at a row would keep its snapshot, and the log could never be reused. */
    for (sqlite3_stmt *each = NULL; (each = sqlite3_next_stmt(database->handle, each));)
        if (sqlite3_stmt_busy(each))
            sqlite3_reset(each);
    database_change(database, "COMMIT", NULL);
    if (!database->failure)
        return true;
    if (!sqlite3_get_autocommit(database->handle))
        sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
    g_set_error_literal(error, LEDGER_ERROR, 0, database->failure);
    return false;
}

const char *database_failure(const struct database *database)
{
    return database->failure;
}
