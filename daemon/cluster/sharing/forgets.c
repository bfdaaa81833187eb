/* Redis holds only the digest of a forgotten key, so each host looks for the name among those that
 * it knows. One search serves all the forgets that are due. */
#include "daemon/cluster/sharing/forgets.h"

#include "daemon/call/books.h"
#include "daemon/cluster/sharing/fact.h"
#include "daemon/control/change.h"
#include "daemon/defence/event_log.h"
#include "daemon/ledger/books.h"
#include "daemon/ledger/names.h"
#include "daemon/log.h"
#include "daemon/segment/inspect.h"

enum { RETRY_US = 500000, SLICE_US = 200000 };

struct due {
    char topic[DIGEST_SIZE];
    bool is_found;
    struct key key;
};

struct forgets {
    GHashTable *due; /* by topic */
    bool is_expecting;
    int64_t next_try_us;
};

struct forgets *forgets_new(void)
{
    struct forgets *forgets = g_new0(struct forgets, 1);
    forgets->due = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    forgets->is_expecting = true;
    return forgets;
}

void forgets_free(struct forgets *forgets)
{
    g_hash_table_unref(forgets->due);
    g_free(forgets);
}

void forgets_expect(struct forgets *forgets)
{
    forgets->is_expecting = true;
    forgets->next_try_us = 0;
}

static void consider(const struct key *key, void *table)
{
    char topic[DIGEST_SIZE];
    fact_topic_of_key(key->tier, &key->name, topic);
    struct due *due = g_hash_table_lookup(table, topic);
    if (!due || due->key.tag)
        return;
    due->is_found = true;
    due->key = (struct key){key->per_model ? 0 : key->tag, key->tier, .name = key->name};
}

static void search(GHashTable *table, const struct services *services, struct database *stored,
                   enum tier tier)
{
    uint64_t cursor = 0;
    inspect_keys(services->segment, tier, &cursor, SIZE_MAX, consider, table);
    sqlite3_stmt *row = database_query(
        stored,
        "SELECT " KEY_COLUMNS " FROM keys WHERE tier = ?1"
        " UNION ALL SELECT tier, name, 0, '', 0 FROM alerts WHERE tier = ?1"
        " UNION ALL SELECT tier, key, 0, '', 0 FROM events WHERE tier = ?1"
        " UNION ALL SELECT ?1, CASE ?1 WHEN ?2 THEN ip WHEN ?3 THEN token ELSE user END, 0, '', 0"
        "  FROM events WHERE ?1 IN (?2, ?3, ?4)",
        WITH(INTEGER(tier), INTEGER(TIER_IP), INTEGER(TIER_TOKEN), INTEGER(TIER_USER)));
    for (struct key key; database_next(stored, row);)
        if (names_read(row, &key))
            consider(&key, table);
}

/* Returns their tiers, as bits. */
static unsigned list_due(GHashTable *table, struct database *stored)
{
    unsigned tiers = 0;
    sqlite3_stmt *row = database_query(stored, "SELECT topic, tier FROM forgets_due", NULL);
    while (database_next(stored, row)) {
        struct due *due = g_new0(struct due, 1);
        int tier = fact_find_tier((const char *)sqlite3_column_text(row, 1) ?: "");
        database_copy(row, 0, due->topic, DIGEST_DIGITS);
        g_hash_table_replace(table, due->topic, due);
        tiers |= tier >= 0 ? 1U << tier : 0;
    }
    return tiers;
}

static bool find_due(GHashTable *table, const struct services *services, GError **error)
{
    lane_post(services->loop, event_log_flush, services->events);
    struct database *stored =
        books_ask(services, BOOKS_CATCH_UP, NULL, NULL, NULL, error)
            ? database_open(ledger_path(services->ledger), SQLITE_OPEN_READONLY, error)
            : NULL;
    if (!stored)
        return false;
    database_begin_reading(stored);
    unsigned tiers = list_due(table, stored);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        if (tiers & 1U << tier)
            search(table, services, stored, tier);
    bool found = database_end(stored, error);
    database_close(stored);
    return found;
}

static void strike_off(struct books *books, void *due)
{
    database_change(books->database, "DELETE FROM forgets_due WHERE topic = ?",
                    WITH(TEXT(((struct due *)due)->topic)));
}

static bool clear(struct due *due, const struct services *services)
{
    struct key *key = &due->key;
    struct ledger_change change = {.also = strike_off, .context = due};
    if (!due->is_found)
        return books_ask(services, BOOKS_STORE_CHANGE, &change, NULL, NULL, NULL);
    key->tag = key->tag ?: fact_tag_of(rules_secret(services->rules), key->tier, &key->name);
    change.key = key;
    lane_post(services->loop, event_log_flush, services->events);
    if (!books_ask(services, BOOKS_FORGET, &change, NULL, NULL, NULL))
        return false;
    change_tell_forgotten(services, key);
    return true;
}

void forgets_carry_out(struct forgets *forgets, const struct services *services)
{
    if (g_get_monotonic_time() < forgets->next_try_us)
        return;
    g_autoptr(GError) error = NULL;
    if (forgets->is_expecting && !find_due(forgets->due, services, &error)) {
        log_line("cannot look for keys that other hosts have forgotten: %s", error->message);
        forgets->next_try_us = g_get_monotonic_time() + G_TIME_SPAN_MINUTE;
        return;
    }
    forgets->is_expecting = false;
    int64_t until_us = g_get_monotonic_time() + SLICE_US;
    GHashTableIter place;
    g_hash_table_iter_init(&place, forgets->due);
    for (void *due;
         g_get_monotonic_time() < until_us && g_hash_table_iter_next(&place, NULL, &due);) {
        if (clear(due, services))
            g_hash_table_iter_remove(&place);
        else
            forgets->next_try_us = g_get_monotonic_time() + RETRY_US;
    }
}
