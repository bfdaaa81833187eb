/* Stores keys by tier, name and tag, and caches their numbers. */
#include "daemon/ledger/names.h"

/* About 20 MB of tokens. A full cache starts again. */
enum { CACHE_KEYS_MAX = 200000 };

struct name_cache {
    struct database *database;
    GHashTable *keys; /* struct cached_key, by tag and tier */
};

/* Tags can collide, so a hit is confirmed by the names. */
struct cached_key {
    uint64_t tag;
    uint8_t tier;
    bool per_model;
    uint16_t name_size, model_size;
    int64_t number;
    char names[];
};

static size_t model_size_of(const struct key *key)
{
    return key->per_model ? key->model.size : 0;
}

#define IDENTITY(key)                                                                              \
    INTEGER((key)->tier), BLOB((key)->name.bytes, (key)->name.size), INTEGER((key)->per_model),    \
        BLOB((key)->model.bytes, model_size_of(key))

int64_t names_find(struct database *database, const struct key *key)
{
    return database_number(
        database, "SELECT id FROM keys WHERE tier = ? AND name = ? AND per_model = ? AND model = ?",
        WITH(IDENTITY(key)));
}

bool names_read(sqlite3_stmt *row, struct key *key)
{
    int64_t tier = sqlite3_column_int64(row, 0);
    bool named = sqlite3_column_type(row, 1) != SQLITE_NULL;
    key->tier = tier >= 0 && tier < TABLE_COUNT ? tier : TIER_GLOBAL;
    key->name.size = database_copy(row, 1, key->name.bytes, KEY_NAME_MAX);
    key->per_model = sqlite3_column_int(row, 2);
    key->model.size = database_copy(row, 3, key->model.bytes, KEY_NAME_MAX);
    key->tag = (uint64_t)sqlite3_column_int64(row, 4);
    return named && key->tier == tier;
}

bool names_load(struct database *database, int64_t number, struct key *key)
{
    sqlite3_stmt *row = database_query(database, "SELECT " KEY_COLUMNS " FROM keys WHERE id = ?",
                                       WITH(INTEGER(number)));
    return database_next(database, row) && names_read(row, key);
}

enum tier names_show(struct database *database, int64_t number, struct booked_name *name)
{
    struct key key = {0};
    bool named = number && names_load(database, number, &key);
    *name = (struct booked_name){number != 0, named ? 0 : (uint64_t)number, key.name};
    if (!named)
        name->name.size = 0;
    return key.tier;
}

size_t names_find_token(struct database *database, const char *hex_prefix, struct key *token)
{
    uint8_t lowest[KEY_DIGEST_SIZE] = {0}, highest[KEY_DIGEST_SIZE];
    memset(highest, 0xff, sizeof highest);
    for (size_t i = 0; hex_prefix[i]; i++) {
        int digit = g_ascii_xdigit_value(hex_prefix[i]);
        if (digit < 0 || i / 2 == KEY_DIGEST_SIZE)
            return 0;
        lowest[i / 2] |= i % 2 ? digit : digit << 4;
        highest[i / 2] = lowest[i / 2] | (i % 2 ? 0 : 0xf);
    }
    sqlite3_stmt *row = database_query(
        database,
        "SELECT " KEY_COLUMNS
        " FROM keys WHERE tier = ? AND name BETWEEN ? AND ? AND NOT per_model",
        WITH(INTEGER(TIER_TOKEN), BLOB(lowest, sizeof lowest), BLOB(highest, sizeof highest)));
    if (!database_next(database, row) || !names_read(row, token))
        return 0;
    return database_next(database, row) ? 2 : 1;
}

void names_forget(struct database *database, const struct key *key)
{
    const struct parameter *name = WITH(INTEGER(key->tier), BLOB(key->name.bytes, key->name.size));
    database_change(
        database,
        "DELETE FROM memories WHERE key IN (SELECT id FROM keys WHERE tier = ? AND name = ?)",
        name);
    database_change(database, "UPDATE keys SET name = NULL, tag = 0 WHERE tier = ? AND name = ?",
                    name);
}

void names_keep_until(struct database *database, int64_t number, uint32_t ends_at)
{
    database_change(database,
                    "UPDATE keys SET needed_until = ?2 WHERE id = ?1 AND needed_until < ?2",
                    WITH(INTEGER(number), INTEGER(ends_at)));
}

/* A token that was first known by its SHA-256 alone gets its tag here. */
static int64_t store(struct database *database, const struct key *key)
{
    int64_t number = names_find(database, key);
    if (!number) {
        int64_t needed_until = tier_is_passing(key->tier) ? g_get_real_time() / G_USEC_PER_SEC : 0;
        database_change(database, "INSERT INTO keys VALUES (NULL, ?, ?, ?, ?, ?, nullif(?, 0))",
                        WITH(IDENTITY(key), INTEGER(key->tag), INTEGER(needed_until)));
        return sqlite3_last_insert_rowid(database_handle(database));
    }
    if (key->tag)
        database_change(database, "UPDATE keys SET tag = ?1 WHERE id = ?2 AND tag != ?1",
                        WITH(INTEGER(key->tag), INTEGER(number)));
    return number;
}

static guint hash_cached(const void *entry)
{
    const struct cached_key *cached = entry;
    return (guint)cached->tag + cached->tier;
}

static gboolean equal_cached(const void *first, const void *second)
{
    const struct cached_key *a = first, *b = second;
    return a->tag == b->tag && a->tier == b->tier;
}

static bool has_names_of(const struct cached_key *cached, const struct key *key)
{
    return cached->per_model == key->per_model && cached->name_size == key->name.size &&
           cached->model_size == model_size_of(key) &&
           memcmp(cached->names, key->name.bytes, cached->name_size) == 0 &&
           memcmp(cached->names + cached->name_size, key->model.bytes, cached->model_size) == 0;
}

struct name_cache *name_cache_new(struct database *database)
{
    struct name_cache *cache = g_new(struct name_cache, 1);
    cache->database = database;
    cache->keys = g_hash_table_new_full(hash_cached, equal_cached, g_free, NULL);
    return cache;
}

void name_cache_free(struct name_cache *cache)
{
    g_hash_table_unref(cache->keys);
    g_free(cache);
}

void name_cache_clear(struct name_cache *cache)
{
    g_hash_table_remove_all(cache->keys);
}

void name_cache_drop(struct name_cache *cache, const struct key *key)
{
    g_hash_table_remove(cache->keys, &(struct cached_key){.tag = key->tag, .tier = key->tier});
}

int64_t name_cache_number(struct name_cache *cache, const struct key *key)
{
    if (!key)
        return 0;
    struct cached_key wanted = {key->tag,       key->tier,          key->per_model,
                                key->name.size, model_size_of(key), 0};
    struct cached_key *cached = g_hash_table_lookup(cache->keys, &wanted);
    if (cached && has_names_of(cached, key))
        return cached->number;

    if (g_hash_table_size(cache->keys) >= CACHE_KEYS_MAX)
        name_cache_clear(cache);
    wanted.number = store(cache->database, key);
    cached = g_malloc(sizeof wanted + wanted.name_size + wanted.model_size);
    *cached = wanted;
    memcpy(cached->names, key->name.bytes, wanted.name_size);
    memcpy(cached->names + wanted.name_size, key->model.bytes, wanted.model_size);
    g_hash_table_add(cache->keys, cached);
    return wanted.number;
}
