/* Finds the billing period that a moment belongs to. */
#include "daemon/ledger/periods.h"

/* A period is cut to fit its neighbours, so those just outside a selection are read too. */
enum { LONGEST_PERIOD_SECONDS = 32 * SECONDS_PER_DAY };

struct periods {
    GHashTable *keys; /* by number: arrays of struct billed_period, in order, with no overlap */
};

static struct billed_period *last_of(GArray *list)
{
    return list->len ? &g_array_index(list, struct billed_period, list->len - 1) : NULL;
}

/* After a change of plan, the new period takes over from the old one at its first use. */
static void add_period(GArray *list, struct billed_period next)
{
    struct billed_period *last = last_of(list);
    if (last && last->length == next.length && last->span.ends_at == next.span.ends_at)
        return;
    if (last && last->first_used_at == next.first_used_at) {
        g_array_set_size(list, list->len - 1);
        last = last_of(list);
    }
    if (last && last->span.ends_at > next.span.starts_at) {
        last->span.ends_at = MIN(last->span.ends_at, next.first_used_at);
        next.span.starts_at = last->span.ends_at;
    }
    g_array_append_val(list, next);
}

static GArray *list_of(struct periods *periods, int64_t key)
{
    GArray *list = g_hash_table_lookup(periods->keys, GSIZE_TO_POINTER(key));
    if (!list) {
        list = g_array_new(false, false, sizeof(struct billed_period));
        g_hash_table_insert(periods->keys, GSIZE_TO_POINTER(key), list);
    }
    return list;
}

struct periods *periods_load(struct database *database, const struct selection *selection,
                             enum tier tier, int64_t key)
{
    struct periods *periods = g_new(struct periods, 1);
    periods->keys = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
    sqlite3_stmt *row =
        database_query(database,
                       "SELECT key, starts_at, ends_at, billed_from, shape FROM periods"
                       " CROSS JOIN keys ON keys.id = key WHERE ends_at > ?1 AND starts_at < ?2"
                       " AND billed_from < ends_at AND ?3 IN (0, key) AND tier = ?4"
                       " ORDER BY billed_from, ends_at - starts_at",
                       WITH(INTEGER(selection->from_ms / MS_PER_SECOND - LONGEST_PERIOD_SECONDS),
                            INTEGER(selection->until_ms / MS_PER_SECOND + LONGEST_PERIOD_SECONDS),
                            INTEGER(key), INTEGER(tier)));
    while (database_next(database, row)) {
        struct span span = {sqlite3_column_int64(row, 1), sqlite3_column_int64(row, 2)};
        struct billed_period period = {span, span, sqlite3_column_int64(row, 3),
                                       shape_period(sqlite3_column_int64(row, 4))};
        add_period(list_of(periods, sqlite3_column_int64(row, 0)), period);
    }
    return periods;
}

void periods_free(struct periods *periods)
{
    if (!periods)
        return;
    g_hash_table_unref(periods->keys);
    g_free(periods);
}

const struct billed_period *periods_find(const struct periods *periods, int64_t key, uint32_t at)
{
    const GArray *list = g_hash_table_lookup(periods->keys, GSIZE_TO_POINTER(key));
    if (!list)
        return NULL;
    const struct billed_period *all = &g_array_index(list, struct billed_period, 0);
    guint low = 0, high = list->len;
    while (low < high) {
        guint middle = low + (high - low) / 2;
        if (all[middle].span.ends_at > at)
            high = middle;
        else
            low = middle + 1;
    }
    return low < list->len && all[low].span.starts_at <= at ? &all[low] : NULL;
}
