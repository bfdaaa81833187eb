/* One SQLite connection, for one thread at a time. The first failure sticks and turns later calls
 * into no-ops, so callers write straight-line code and ask once, at the end. */
#pragma once

#include <glib.h>
#include <sqlite3.h>
#include <stdbool.h>
#include <stdint.h>

#define LEDGER_ERROR g_quark_from_static_string("slotgate-ledger")

struct database;

struct parameter {
    int type; /* SQLITE_INTEGER, SQLITE_BLOB or SQLITE_TEXT; 0 ends a list */
    int64_t number;
    const void *bytes; /* NULL binds NULL; not copied */
};

#define INTEGER(value) ((struct parameter){SQLITE_INTEGER, (int64_t)(value), NULL})
#define BLOB(bytes, size) ((struct parameter){SQLITE_BLOB, (int64_t)(size), bytes})
#define TEXT(string) ((struct parameter){SQLITE_TEXT, -1, string})
#define WITH(...) ((const struct parameter[]){__VA_ARGS__, {0}})

struct database *database_open(const char *path, int sqlite_flags, GError **error);
void database_close(struct database *database);
sqlite3 *database_handle(struct database *database);

/* `sql` is a literal: its address finds the prepared statement. `parameters` may be NULL. */
sqlite3_stmt *database_query(struct database *database, const char *sql,
                             const struct parameter *parameters);
/* Moves to the next row. False at the end, or after a failure. */
bool database_next(struct database *database, sqlite3_stmt *statement);
/* Returns whether it changed a row. */
bool database_change(struct database *database, const char *sql,
                     const struct parameter *parameters);
/* The first column of the first row, or 0. */
int64_t database_number(struct database *database, const char *sql,
                        const struct parameter *parameters);
/* Runs any number of statements, without keeping them. */
void database_script(struct database *database, const char *sql);
/* Copies a blob of at most `room` bytes and returns its size; a larger one counts as empty. */
size_t database_copy(sqlite3_stmt *row, int column, void *bytes, size_t room);

/* Each forgets any earlier failure. */
void database_begin_reading(struct database *database);
void database_begin_writing(struct database *database);
/* Commits, or rolls back if anything has failed. */
bool database_end(struct database *database, GError **error);
/* What failed in this transaction, or NULL. */
const char *database_failure(const struct database *database);
