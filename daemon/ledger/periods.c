/* Finds the billing period that a moment belongs to. */
#include "daemon/ledger/periods.h"

struct periods {
    GHashTable *keys; /* struct key_periods, by number */
};

struct key_periods {
    enum period longest;
    GArray *spans; /* by their ends */
};

static void free_key_periods(void *data)
{
    struct key_periods *periods = data;
    g_array_unref(periods->spans);
    g_free(periods);
}

static void add_period(struct periods *periods, int64_t key, enum period period, struct span span)
{
    struct key_periods *known = g_hash_table_lookup(periods->keys, GSIZE_TO_POINTER(key));
    if (!known) {
        known = g_new(struct key_periods, 1);
        *known = (struct key_periods){period, g_array_new(false, false, sizeof span)};
        g_hash_table_insert(periods->keys, GSIZE_TO_POINTER(key), known);
    }
    if (period > known->longest) {
        known->longest = period;
        g_array_set_size(known->spans, 0);
    }
    if (period == known->longest)
        g_array_append_val(known->spans, span);
}

struct periods *periods_load(struct database *database, const struct selection *selection,
                             enum tier tier, int64_t key)
{
    struct periods *periods = g_new(struct periods, 1);
    periods->keys = g_hash_table_new_full(NULL, NULL, NULL, free_key_periods);
    sqlite3_stmt *row = database_query(
        database,
        "SELECT key, shape, starts_at, ends_at FROM periods CROSS JOIN keys ON keys.id = key"
        " WHERE ends_at > ?1 AND ends_at < ?2 AND starts_at < ?3 AND ?4 IN (0, key) AND tier = ?5"
        " ORDER BY ends_at",
        WITH(INTEGER(selection->from_ms / MS_PER_SECOND), INTEGER(FOREVER),
             INTEGER(selection->until_ms / MS_PER_SECOND), INTEGER(key), INTEGER(tier)));
    while (database_next(database, row))
        add_period(periods, sqlite3_column_int64(row, 0),
                   shape_period(sqlite3_column_int64(row, 1)),
                   (struct span){sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3)});
    return periods;
}

void periods_free(struct periods *periods)
{
    if (!periods)
        return;
    g_hash_table_unref(periods->keys);
    g_free(periods);
}

const struct span *periods_find(const struct periods *periods, int64_t key, uint32_t at)
{
    const struct key_periods *known = g_hash_table_lookup(periods->keys, GSIZE_TO_POINTER(key));
    if (!known)
        return NULL;
    const struct span *spans = &g_array_index(known->spans, struct span, 0);
    guint low = 0, high = known->spans->len;
    while (low < high) {
        guint middle = low + (high - low) / 2;
        if (spans[middle].ends_at > at)
            high = middle;
        else
            low = middle + 1;
    }
    return low < known->spans->len && spans[low].starts_at <= at ? &spans[low] : NULL;
}
