/* Keeps the events table. */
#include "daemon/ledger/events.h"

#include <string.h>

#include "daemon/ledger/database.h"

enum {
    FIRST_NAME_COLUMN = 12,
    TRIMMED_AT_ONCE = 20000, /* so that a shorter `keep` holds no booking back */
};

/* ?1 is a tier and ?2 a key's name. ?3 is the key's role as a caller, if it has one. */
#define NAMES_KEY                                                                                  \
    "((tier = ?1 AND key = ?2) OR ?2 = CASE ?3 WHEN 1 THEN ip WHEN 2 THEN token WHEN 3 THEN user " \
    "END)"
G_STATIC_ASSERT(EVENT_IP == 1 && EVENT_TOKEN == 2 && EVENT_USER == 3);

#define EVENT_QUERY(order)                                                                         \
    "SELECT * FROM events WHERE number > ?4 AND last_ms >= ?5 AND first_ms < ?6"                   \
    " AND ?7 IN (0, reason) AND iif(?2 IS NULL, ?1 IN (-1, tier), " NAMES_KEY ") ORDER BY " order

struct event_name event_name_of(const struct key_name *name)
{
    struct event_name cut = {.present = true, .size = (uint8_t)MIN(name->size, EVENT_NAME_MAX)};
    memcpy(cut.bytes, name->bytes, cut.size);
    return cut;
}

static struct parameter blob_of(const struct event_name *name)
{
    return BLOB(name->present ? name->bytes : NULL, name->size);
}

static enum event_role role_of(enum tier tier)
{
    return tier == TIER_IP      ? EVENT_IP
           : tier == TIER_TOKEN ? EVENT_TOKEN
           : tier == TIER_USER  ? EVENT_USER
                                : EVENT_KEY;
}

static void insert(struct database *database, const struct event *event)
{
    const struct event_name *names = event->names;
    database_change(
        database,
        "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        WITH(INTEGER(event->first_ms), INTEGER(event->last_ms), INTEGER(event->count),
             INTEGER(event->flags), INTEGER(event->reason), INTEGER(event->tier),
             INTEGER(event->shape), INTEGER(event->demand), INTEGER(event->capacity),
             TEXT(event->figure), TEXT(event->limit_name), blob_of(&names[EVENT_KEY]),
             blob_of(&names[EVENT_IP]), blob_of(&names[EVENT_TOKEN]), blob_of(&names[EVENT_USER]),
             blob_of(&names[EVENT_MODEL])));
}

static int64_t last_number(struct database *database)
{
    return database_number(database, "SELECT seq FROM sqlite_sequence WHERE name = 'events'", NULL);
}

/* Events come nearly in order of time, so the search for the first to keep is short. */
static void trim(struct database *database, const struct event_batch *batch)
{
    int64_t last = last_number(database);
    int64_t bound = database_number(database, "SELECT min(number) FROM events", NULL) +
                    TRIMMED_AT_ONCE + (int64_t)batch->count;
    int64_t first_fresh = database_number(
        database,
        "SELECT number FROM events WHERE number < ? AND last_ms >= ? ORDER BY number LIMIT 1",
        WITH(INTEGER(bound), INTEGER(batch->keep_from_ms)));
    int64_t first_kept = MAX(first_fresh ? first_fresh : bound, last + 1 - batch->keep_most);
    database_change(database, "DELETE FROM events WHERE number < ?",
                    WITH(INTEGER(MIN(first_kept, bound))));
}

void events_store(struct database *database, const struct event_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        insert(database, &batch->events[i]);
    trim(database, batch);
}

static struct event read_event(sqlite3_stmt *row)
{
    struct event event = {
        .number = (uint64_t)sqlite3_column_int64(row, 0),
        .first_ms = sqlite3_column_int64(row, 1),
        .last_ms = sqlite3_column_int64(row, 2),
        .count = (uint64_t)sqlite3_column_int64(row, 3),
        .flags = (uint8_t)sqlite3_column_int(row, 4),
        .reason = (unsigned)sqlite3_column_int(row, 5) % REASON_COUNT,
        .tier = (unsigned)sqlite3_column_int(row, 6) % TIER_COUNT,
        .shape = (uint32_t)sqlite3_column_int64(row, 7),
        .demand = (uint64_t)sqlite3_column_int64(row, 8),
        .capacity = (uint64_t)sqlite3_column_int64(row, 9),
    };
    database_copy(row, 10, event.figure, sizeof event.figure - 1);
    database_copy(row, 11, event.limit_name, sizeof event.limit_name - 1);
    for (int role = 0; role < EVENT_ROLES; role++) {
        struct event_name *name = &event.names[role];
        name->present = sqlite3_column_type(row, FIRST_NAME_COLUMN + role) != SQLITE_NULL;
        name->size =
            (uint8_t)database_copy(row, FIRST_NAME_COLUMN + role, name->bytes, EVENT_NAME_MAX);
    }
    return event;
}

static int compare_numbers(const void *first, const void *second)
{
    const struct event *a = first, *b = second;
    return (a->number > b->number) - (a->number < b->number);
}

bool events_find(struct database *database, const struct event_query *query, GArray *page,
                 uint64_t *after)
{
    sqlite3_stmt *row = database_query(
        database, query->has_after ? EVENT_QUERY("number") : EVENT_QUERY("number DESC"),
        WITH(INTEGER(query->tier == TIER_COUNT ? -1 : (int)query->tier), blob_of(&query->key),
             INTEGER(role_of(query->tier)), INTEGER(MIN(query->after, INT64_MAX)),
             INTEGER(query->from_ms), INTEGER(query->until_ms), INTEGER(query->reason)));
    bool more;
    while ((more = database_next(database, row)) && page->len < query->most) {
        struct event event = read_event(row);
        g_array_append_val(page, event);
    }
    g_array_sort(page, compare_numbers);
    /* Going on from the log's end spares a follower a second look at what did not match. */
    *after = more && query->has_after ? g_array_index(page, struct event, page->len - 1).number
                                      : (uint64_t)last_number(database);
    return more;
}

void events_forget(struct database *database, const struct key *key)
{
    struct event_name name = event_name_of(&key->name);
    database_change(database, "DELETE FROM events WHERE " NAMES_KEY,
                    WITH(INTEGER(key->tier), blob_of(&name), INTEGER(role_of(key->tier))));
}
