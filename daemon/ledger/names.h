/* The keys table, which gives each key the small number that every other table knows it by. */
#pragma once

#include "daemon/ledger/database.h"
#include "daemon/ledger/records.h"

#define KEY_COLUMNS "keys.tier, keys.name, keys.per_model, keys.model, keys.tag"

/* IPs and extra tiers' keys come and go without end, and no line item names them. */
static inline bool tier_is_passing(int64_t tier)
{
    return tier >= TIER_IP && tier < TIER_TOKEN;
}

/* The key's number, or 0 if it has none. */
int64_t names_find(struct database *database, const struct key *key);
/* Reads KEY_COLUMNS from the start of a row. False for a forgotten key. */
bool names_read(sqlite3_stmt *row, struct key *key);
bool names_load(struct database *database, int64_t number, struct key *key);
/* Returns its tier. Number 0 gives a name that is not present. */
enum tier names_show(struct database *database, int64_t number, struct booked_name *name);
/* How many tokens' SHA-256 begin with these hex digits, up to 2, and the first of them. */
size_t names_find_token(struct database *database, const char *hex_prefix, struct key *token);
/* Leaves its number, and its per-model keys' numbers, without a name. Clear any cache after. */
void names_forget(struct database *database, const struct key *key);
/* Notes that a passing key has a period with this end, and so is not to be pruned before it. */
void names_keep_until(struct database *database, int64_t number, uint32_t ends_at);

struct name_cache;

struct name_cache *name_cache_new(struct database *database);
void name_cache_free(struct name_cache *cache);
/* For after a rollback, which takes new numbers back. */
void name_cache_clear(struct name_cache *cache);
/* For a key whose row is deleted. */
void name_cache_drop(struct name_cache *cache, const struct key *key);
/* The key's number, given now if need be. 0 for NULL. */
int64_t name_cache_number(struct name_cache *cache, const struct key *key);
