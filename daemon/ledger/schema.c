/* Defines the ledger's tables. docs/ledger.md describes them. */
#include "daemon/ledger/schema.h"

#include "daemon/ledger/entry.h"

enum { APPLICATION_ID = 0x536c6f74 /* "Slot" */ };

/* Files hold these numbers, so changing one needs a step that rewrites them. */
G_STATIC_ASSERT(TIER_GLOBAL == 0 && TIER_IP == 1 && TIER_EXTRA_1 == 2 && TIER_EXTRA_2 == 3 &&
                TIER_EXTRA_3 == 4 && TIER_TOKEN == 5 && TIER_USER == 6 && TIER_POOL == 7 &&
                TIER_CHANNEL == 8 && TIER_MODEL == 9);
G_STATIC_ASSERT(KIND_RATE == 1 && KIND_WINDOW == 2 && KIND_CONCURRENT == 3 && KIND_QUOTA == 4);
G_STATIC_ASSERT(UNIT_REQUESTS == 0 && UNIT_TOKENS == 1 && UNIT_MONEY == 2);
G_STATIC_ASSERT(PERIOD_LIFETIME == 0 && PERIOD_HOUR == 1 && PERIOD_DAY == 2 && PERIOD_WEEK == 3 &&
                PERIOD_MONTH == 4);
G_STATIC_ASSERT(SPILL_REJECT == 0 && SPILL_OVERAGE == 1 && SPILL_CREDIT == 2);
G_STATIC_ASSERT(REASON_NONE == 0 && REASON_RATE == 1 && REASON_CONCURRENCY == 2 &&
                REASON_QUOTA == 3 && REASON_TOO_LARGE == 4 && REASON_BLOCKED == 5 &&
                REASON_COOLDOWN == 6 && REASON_FULL == 7 && REASON_UNAVAILABLE == 8);
G_STATIC_ASSERT(MARK_ESTIMATED == 1 && MARK_REVERSAL == 2 && MARK_UNPRICED == 4 &&
                MARK_OPERATOR_OVERAGE == 8 && MARK_OPERATOR_CREDIT == 16);
G_STATIC_ASSERT(FOREVER == 4294967295);

#define ENTRY_DEFINITIONS                                                                          \
    "began_ms INTEGER, flags INTEGER,"                                                             \
    "token INTEGER, user INTEGER, pool INTEGER, channel INTEGER, model INTEGER,"                   \
    "items INTEGER, requests INTEGER, input_tokens INTEGER, output_tokens INTEGER, cost INTEGER,"  \
    "overage_tokens INTEGER DEFAULT 0, overage_cost INTEGER DEFAULT 0,"                            \
    "overage_billed INTEGER DEFAULT 0, overage_requests INTEGER DEFAULT 0,"                        \
    "credit_tokens INTEGER DEFAULT 0, credit_cost INTEGER DEFAULT 0,"                              \
    "credit_requests INTEGER DEFAULT 0"

#define ID_DEFINITIONS                                                                             \
    "id BLOB, scope INTEGER, booked_at INTEGER, input_tokens INTEGER,"                             \
    "output_tokens INTEGER, cost INTEGER, fingerprint INTEGER"

/* Step N takes a file from version N to N + 1. A released step never changes: add another. */
static const char *const steps[] = {
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;"
    "INSERT INTO facts VALUES ('ledger_id', randomblob(16)), ('rolled_up_through', 0),"
    "  ('numbered_through', 0), ('pruned_before', 0);"

    "CREATE TABLE keys (id INTEGER PRIMARY KEY AUTOINCREMENT, tier INTEGER NOT NULL, name BLOB,"
    "  per_model INTEGER NOT NULL, model BLOB NOT NULL, tag INTEGER NOT NULL,"
    "  needed_until INTEGER, UNIQUE (tier, name, per_model, model));"
    "CREATE INDEX keys_by_need ON keys (needed_until) WHERE needed_until NOT NULL;"
    "CREATE TABLE memories (key INTEGER PRIMARY KEY, plan_id INTEGER, first_use_at INTEGER);"
    /* By end first, so that the open periods lie together, however many have closed. */
    "CREATE TABLE totals (ends_at INTEGER, key INTEGER, shape INTEGER, starts_at INTEGER,"
    "  amount INTEGER, billed_from INTEGER, PRIMARY KEY (ends_at, key, shape)) WITHOUT ROWID;"
    "CREATE INDEX totals_by_billing ON totals (billed_from) WHERE billed_from NOT NULL;"
    "CREATE TABLE period_ends (label INTEGER, key INTEGER, shape INTEGER, ends_at INTEGER,"
    "  PRIMARY KEY (label, key, shape)) WITHOUT ROWID;"
    "CREATE INDEX period_ends_by_time ON period_ends (ends_at);"
    "CREATE VIEW noted_periods AS SELECT p.*, starts_at, amount, billed_from FROM period_ends p"
    "  LEFT JOIN totals t ON (t.ends_at, t.key, t.shape) = (label, p.key, p.shape);"
    "CREATE VIEW periods AS SELECT key, shape, starts_at, ends_at, amount, billed_from FROM totals "
    "t"
    "  WHERE NOT EXISTS (SELECT 1 FROM period_ends p"
    "    WHERE (label, p.key, p.shape) = (t.ends_at, t.key, t.shape))"
    "  UNION ALL SELECT key, shape, starts_at, ends_at, amount, billed_from FROM noted_periods"
    "  WHERE amount NOT NULL;"
    "CREATE TABLE total_changes (number INTEGER PRIMARY KEY, changes BLOB);"

    "CREATE TABLE items (number INTEGER PRIMARY KEY," ENTRY_DEFINITIONS ","
    "  corrects INTEGER DEFAULT 0, id BLOB);"
    "CREATE TABLE blocks (last_item INTEGER PRIMARY KEY, first_item INTEGER,"
    "  earliest_ms INTEGER, latest_ms INTEGER, sealed_ms INTEGER);"
    "CREATE TABLE summaries (since INTEGER," ENTRY_DEFINITIONS ","
    "  PRIMARY KEY (since, flags, token, user, pool, channel, model)) WITHOUT ROWID;"

    "CREATE TABLE last_batches (segment INTEGER PRIMARY KEY, serials BLOB, booked_ms INTEGER);"
    "CREATE TABLE ids (" ID_DEFINITIONS ", PRIMARY KEY (id, scope)) WITHOUT ROWID;"
    "CREATE TABLE new_ids (" ID_DEFINITIONS ");"
    /* A rerouted lease's second half has no item of its own, and is kept as long as the next. */
    "CREATE TABLE estimates (id INTEGER PRIMARY KEY, segment INTEGER, serial INTEGER, item INTEGER,"
    "  charges_only INTEGER, settled_by INTEGER DEFAULT 0, UNIQUE (segment, serial));"
    "CREATE TABLE estimate_charges (estimate INTEGER, position INTEGER, key INTEGER, shape INTEGER,"
    "  ends_at INTEGER, overage_per_mille INTEGER, amount INTEGER,"
    "  PRIMARY KEY (estimate, position)) WITHOUT ROWID;"

    "CREATE TABLE alerts (number INTEGER PRIMARY KEY, tier INTEGER, name BLOB, message BLOB);"
    "CREATE TABLE alert_deliveries (number INTEGER PRIMARY KEY, tier INTEGER, name BLOB,"
    "  message BLOB, raised_at INTEGER, way INTEGER, address TEXT);"
    "CREATE TABLE alert_marks (identity INTEGER PRIMARY KEY, until INTEGER, level INTEGER,"
    "  basis INTEGER);"

    "CREATE TABLE overrides (identity BLOB PRIMARY KEY, json TEXT NOT NULL) WITHOUT ROWID;"
    "CREATE TABLE audit (number INTEGER PRIMARY KEY AUTOINCREMENT, at_ms INTEGER, key INTEGER,"
    "  action TEXT, detail TEXT, reason TEXT, caller TEXT, id BLOB UNIQUE);"
    "CREATE INDEX audit_by_key ON audit (key);"

    "CREATE TABLE tiers (tier INTEGER PRIMARY KEY, name TEXT NOT NULL);"
    "CREATE TABLE events (number INTEGER PRIMARY KEY AUTOINCREMENT, first_ms INTEGER,"
    "  last_ms INTEGER, count INTEGER, flags INTEGER, reason INTEGER, tier INTEGER, shape INTEGER,"
    "  demand INTEGER, capacity INTEGER, figure TEXT, limit_name TEXT,"
    "  key BLOB, ip BLOB, token BLOB, user BLOB, model BLOB);",

    "ALTER TABLE audit ADD COLUMN host TEXT;"
    "CREATE TABLE shared_facts (name TEXT PRIMARY KEY, text TEXT NOT NULL) WITHOUT ROWID;"
    "CREATE TABLE forgets_due (topic TEXT PRIMARY KEY, tier TEXT) WITHOUT ROWID;",
};

/* secure_delete keeps a forgotten name out of a page's free space. */
static const char settings[] = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                               "PRAGMA secure_delete = FAST; PRAGMA temp_store = MEMORY;"
                               "PRAGMA cache_size = -16384; PRAGMA journal_size_limit = 33554432;"
                               "PRAGMA wal_autocheckpoint = 4096;";

static bool read_version(struct database *database, const char *path, int64_t *version,
                         GError **error)
{
    database_begin_reading(database);
    *version = database_number(database, "PRAGMA user_version", NULL);
    bool ours = database_number(database, "PRAGMA application_id", NULL) == APPLICATION_ID;
    bool empty = database_number(database, "SELECT count(*) FROM sqlite_master", NULL) == 0;
    if (!database_end(database, error))
        return false;
    if (*version < 0 || !(ours || (empty && *version == 0))) {
        g_set_error(error, LEDGER_ERROR, 0,
                    "%s is not a Slotgate ledger; move it away, or set another state_dir", path);
        return false;
    }
    if (*version > (int64_t)G_N_ELEMENTS(steps)) {
        g_set_error(error, LEDGER_ERROR, 0,
                    "%s has schema version %" G_GINT64_FORMAT ", and this slotgated reads up to "
                    "%zu; run the later release that wrote it",
                    path, *version, G_N_ELEMENTS(steps));
        return false;
    }
    return true;
}

static bool upgrade(struct database *database, size_t version, GError **error)
{
    if (version == G_N_ELEMENTS(steps))
        return true;
    g_autofree char *marks =
        g_strdup_printf("PRAGMA application_id = %d; PRAGMA user_version = %zu", APPLICATION_ID,
                        G_N_ELEMENTS(steps));
    database_begin_writing(database);
    for (; version < G_N_ELEMENTS(steps); version++)
        database_script(database, steps[version]);
    database_script(database, marks);
    return database_end(database, error);
}

static bool configure(struct database *database, GError **error)
{
    database_script(database, settings);
    if (database_failure(database))
        g_set_error_literal(error, LEDGER_ERROR, 0, database_failure(database));
    return !database_failure(database);
}

struct database *schema_open(const char *path, GError **error)
{
    /* Counting allocations takes a global lock. This has no effect once SQLite is in use. */
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    struct database *database = database_open(path, SQLITE_OPEN_READWRITE, error);
    int64_t version;
    if (database && read_version(database, path, &version, error) && configure(database, error) &&
        upgrade(database, (size_t)version, error))
        return database;
    database_close(database);
    return NULL;
}
