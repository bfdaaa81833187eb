/* Keeps the new_ids table and its copy, and moves its rows to the ids table. */
#include "daemon/ledger/new_ids.h"

#include "proto/hash.h"

enum { STEPS_IN_PASS = 64 };

struct new_ids {
    struct database *database;
    struct id_filter *filter;
    guint seed;       /* callers choose their ids */
    GHashTable *copy; /* struct copied_id, as a set */

    GPtrArray *pass;      /* those of them still to be moved, the next one last */
    int64_t pass_through; /* the last row that there was when it began */
    guint step, added;    /* ids that a step moves, and that have come since the last */
};

struct copied_id {
    struct new_id row;
    guint place;
};

static guint place_of(const void *copied)
{
    return ((const struct copied_id *)copied)->place;
}

static gboolean equal_ids(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct usage_id)) == 0;
}

static int compare_backwards(const void *a, const void *b)
{
    return memcmp(*(void *const *)b, *(void *const *)a, BOOKING_ID_SIZE);
}

static struct copied_id copied_of(const struct new_ids *ids, const struct usage_id *id)
{
    return (struct copied_id){{.id = *id}, (guint)XXH3_64bits_withSeed(id, sizeof *id, ids->seed)};
}

struct new_ids *new_ids_new(struct database *database, struct id_filter *filter, unsigned most)
{
    struct new_ids *ids = g_new(struct new_ids, 1);
    *ids = (struct new_ids){.database = database,
                            .filter = filter,
                            .step = MAX(most / STEPS_IN_PASS, 1),
                            .seed = g_random_int(),
                            .copy = g_hash_table_new_full(place_of, equal_ids, g_free, NULL),
                            .pass = g_ptr_array_new()};
    return ids;
}

void new_ids_free(struct new_ids *ids)
{
    g_ptr_array_unref(ids->pass);
    g_hash_table_unref(ids->copy);
    g_free(ids);
}

const struct new_id *new_ids_find(const struct new_ids *ids, const struct usage_id *id)
{
    struct copied_id wanted = copied_of(ids, id);
    return g_hash_table_lookup(ids->copy, &wanted);
}

/* An id that comes again is changed in place, since the pass may point to it. */
static void copy_row(struct new_ids *ids, const struct new_id *row)
{
    struct copied_id copied = copied_of(ids, &row->id);
    struct copied_id *held = g_hash_table_lookup(ids->copy, &copied);
    copied.row = *row;
    if (held)
        *held = copied;
    else
        g_hash_table_add(ids->copy, g_memdup2(&copied, sizeof copied));
}

static void write_row(struct database *database, const char *sql, const struct new_id *row)
{
    const struct id_record *record = &row->record;
    database_change(database, sql,
                    WITH(BLOB(row->id.hash, sizeof row->id.hash), INTEGER(row->id.scope),
                         INTEGER(row->booked_at), INTEGER(record->input_tokens),
                         INTEGER(record->output_tokens), INTEGER(record->cost),
                         INTEGER(record->fingerprint)));
}

static void begin_pass(struct new_ids *ids)
{
    GHashTableIter each;
    g_hash_table_iter_init(&each, ids->copy);
    for (void *copied; g_hash_table_iter_next(&each, &copied, NULL);)
        g_ptr_array_add(ids->pass, copied);
    g_ptr_array_sort(ids->pass, compare_backwards);
    ids->pass_through = database_number(ids->database, "SELECT max(rowid) FROM new_ids", NULL);
}

void new_ids_load(struct new_ids *ids)
{
    g_ptr_array_set_size(ids->pass, 0);
    g_hash_table_remove_all(ids->copy);
    sqlite3_stmt *row = database_query(ids->database, "SELECT * FROM new_ids ORDER BY rowid", NULL);
    while (database_next(ids->database, row)) {
        struct new_id stored = {.id.scope = sqlite3_column_int64(row, 1),
                                .booked_at = sqlite3_column_int64(row, 2),
                                .record = ids_read_record(row, 3)};
        database_copy(row, 0, stored.id.hash, sizeof stored.id.hash);
        copy_row(ids, &stored);
    }
    begin_pass(ids);
}

/* Rows stay until their pass ends, so after a crash some are simply moved again. The copy is then
 * too large, and longer steps shrink it. */
void new_ids_move_some(struct new_ids *ids)
{
    guint count = MAX(ids->step, g_hash_table_size(ids->copy) / STEPS_IN_PASS);
    for (guint i = 0; i < count && ids->pass->len; i++) {
        struct copied_id *copied = g_ptr_array_steal_index(ids->pass, ids->pass->len - 1);
        write_row(ids->database, "REPLACE INTO ids VALUES (?, ?, ?, ?, ?, ?, ?)", &copied->row);
        id_filter_add(ids->filter, copied->row.id.hash);
        g_hash_table_remove(ids->copy, copied);
        if (!ids->pass->len)
            database_change(ids->database, "DELETE FROM new_ids WHERE rowid <= ?",
                            WITH(INTEGER(ids->pass_through)));
    }
}

void new_ids_add(struct new_ids *ids, const struct new_id *id)
{
    write_row(ids->database, "INSERT INTO new_ids VALUES (?, ?, ?, ?, ?, ?, ?)", id);
    copy_row(ids, id);
    if (++ids->added < ids->step)
        return;
    ids->added = 0;
    if (!ids->pass->len && g_hash_table_size(ids->copy) >= ids->step * STEPS_IN_PASS)
        begin_pass(ids);
    new_ids_move_some(ids);
}
