/* Keeps the shared_facts table. */
#include "daemon/cluster/sharing/archive.h"

#include "daemon/call/books.h"
#include "daemon/cluster/sharing/notes.h"
#include "daemon/control/change.h"
#include "daemon/ledger/changes.h"

enum { TOPICS_AT_ONCE = 500 };

void archive_load_membership(struct database *stored, struct membership *membership)
{
    *membership = (struct membership){
        .offset_ms = database_number(
            stored, "SELECT value FROM facts WHERE name = 'cluster_offset_ms'", NULL),
        .has_joined =
            database_number(stored, "SELECT value FROM facts WHERE name = 'has_joined'", NULL),
    };
    sqlite3_stmt *row = database_query(
        stored, "SELECT lower(hex(value)) FROM facts WHERE name = 'ledger_id'", NULL);
    while (database_next(stored, row))
        database_copy(row, 0, membership->host_id, DIGEST_DIGITS);
}

void archive_load_facts(struct database *stored, struct replica *replica, uint32_t now)
{
    sqlite3_stmt *row = database_query(stored, "SELECT name, text FROM shared_facts", NULL);
    while (database_next(stored, row)) {
        struct fact *fact = fact_parse((const char *)sqlite3_column_text(row, 0),
                                       (const char *)sqlite3_column_text(row, 1));
        if (fact)
            replica_merge(replica, fact, ORIGIN_LEDGER, now);
    }
}

static bool is_forgetting(const struct fact *fact)
{
    return strcmp(fact_field(fact), FIELD_FORGOTTEN) == 0;
}

/* Returns whether its name is new here. A fact's text begins with its stamp. */
static bool write_fact(struct database *database, const struct fact *fact)
{
    if (is_forgetting(fact))
        database_change(database,
                        "DELETE FROM shared_facts WHERE name > substr(?1, 1, ?2)"
                        " AND name < substr(?1, 1, ?2) || ';' AND CAST(text AS INTEGER) < ?3",
                        WITH(TEXT(fact->name), INTEGER(DIGEST_DIGITS), INTEGER(fact->stamp_us)));
    const struct parameter *row = WITH(TEXT(fact->name), TEXT(fact->text));
    if (database_change(database, "INSERT OR IGNORE INTO shared_facts VALUES (?, ?)", row))
        return true;
    database_change(database, "REPLACE INTO shared_facts VALUES (?, ?)", row);
    return false;
}

void archive_write_own(struct books *books, const GPtrArray *facts)
{
    for (guint i = 0; i < facts->len; i++)
        write_fact(books->database, facts->pdata[i]);
}

/* The thread that owns the replica waits while the ledger's writer reads it. */
struct saving {
    const struct replica *replica;
    const struct membership *membership;
    const struct key_secret *secret;
    uint32_t now;
    struct alteration *const *alterations;
    size_t count;
    struct books *books;
};

static void add_entry(const struct note *note, void *context)
{
    const struct saving *saving = context;
    if (g_strcmp0(note->brought_by, saving->membership->host_id) != 0)
        changes_add_entry(saving->books, &note->entry, note->made_ms);
}

/* A host that is joining keeps its own usage, whatever the cluster forgot before. */
static void save_name(const struct saving *saving, const char *name, GPtrArray *fresh)
{
    struct database *database = saving->books->database;
    const struct fact *fact = replica_find(saving->replica, name, saving->now);
    if (!fact)
        database_change(database, "DELETE FROM shared_facts WHERE name = ?", WITH(TEXT(name)));
    else if (write_fact(database, fact))
        g_ptr_array_add(fresh, (void *)fact);
    if (fact && is_forgetting(fact) && saving->membership->has_joined)
        database_change(database,
                        "REPLACE INTO forgets_due VALUES (substr(?, 1, ?), trim(?, '\"'))",
                        WITH(TEXT(fact->name), INTEGER(DIGEST_DIGITS), TEXT(fact->value)));
}

static int compare_ages(const void *first, const void *second)
{
    const struct fact *a = *(void *const *)first, *b = *(void *const *)second;
    return (a->stamp_us > b->stamp_us) - (a->stamp_us < b->stamp_us);
}

static void write_batch(struct books *books, void *context)
{
    struct saving *saving = context;
    g_autoptr(GPtrArray) fresh = g_ptr_array_new();
    saving->books = books;
    for (size_t i = 0; i < saving->count; i++)
        for (guint at = 0; at < saving->alterations[i]->names->len; at++)
            save_name(saving, saving->alterations[i]->names->pdata[at], fresh);
    g_ptr_array_sort(fresh, compare_ages);
    for (guint i = 0; i < fresh->len; i++)
        notes_read(fresh->pdata[i], saving->secret, add_entry, saving);
    database_change(
        books->database, "REPLACE INTO facts VALUES ('cluster_offset_ms', ?), ('has_joined', ?)",
        WITH(INTEGER(saving->membership->offset_ms), INTEGER(saving->membership->has_joined)));
}

static bool save_batch(const struct services *services, struct saving *saving, GError **error)
{
    g_autoptr(GPtrArray) strings = g_ptr_array_new_with_free_func(g_free);
    g_autofree struct ledger_override *rows = g_new(struct ledger_override, saving->count);
    struct ledger_change stored = {.overrides = rows, .also = write_batch, .context = saving};
    for (size_t i = 0; i < saving->count; i++) {
        const char *subject = saving->alterations[i]->subject;
        struct override empty;
        if (subject && fact_read_subject(subject, saving->secret, &empty))
            rows[stored.override_count++] = change_row(
                overrides_find(rules_overrides(services->rules), &empty) ?: &empty, strings);
    }
    return books_ask(services, BOOKS_STORE_CHANGE, &stored, NULL, NULL, error);
}

bool archive_save(const struct services *services, const struct replica *replica,
                  const struct membership *membership, uint32_t now, GPtrArray *alterations,
                  GError **error)
{
    struct saving saving = {replica, membership, rules_secret(services->rules), .now = now};
    guint done = 0;
    bool saved;
    do {
        saving.alterations = done ? saving.alterations + saving.count : (void *)alterations->pdata;
        saving.count = MIN(alterations->len - done, TOPICS_AT_ONCE);
        saved = save_batch(services, &saving, error);
        done += saved ? saving.count : 0;
    } while (saved && done < alterations->len);
    if (done)
        g_ptr_array_remove_range(alterations, 0, done);
    return saved;
}
