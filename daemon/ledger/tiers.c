/* Keeps the tiers table, and clears a number for its next name. */
#include "daemon/ledger/tiers.h"

#include "daemon/segment/harvest.h"

void tiers_load(struct database *database, struct ledger_tier tiers[EXTRA_TIERS])
{
    for (int i = 0; i < EXTRA_TIERS; i++) {
        tiers[i] = (struct ledger_tier){.number = TIER_EXTRA_1 + i};
        sqlite3_stmt *row = database_query(database, "SELECT name FROM tiers WHERE tier = ?",
                                           WITH(INTEGER(tiers[i].number)));
        if (database_next(database, row))
            database_copy(row, 0, tiers[i].name, TIER_NAME_SIZE - 1);
    }
}

void tiers_assign(struct database *database, struct segment *segment,
                  const struct ledger_tier *tier)
{
    const struct parameter *number = WITH(INTEGER(tier->number));
    harvest_forget_tier(segment, tier->number);
    database_change(
        database, "DELETE FROM memories WHERE key IN (SELECT id FROM keys WHERE tier = ?)", number);
    database_change(database, "UPDATE keys SET name = NULL, tag = 0 WHERE tier = ?", number);
    database_change(database, "DELETE FROM events WHERE tier = ?", number);
    database_change(database,
                    "DELETE FROM overrides WHERE CAST(identity AS TEXT) GLOB ?1 || ':*'"
                    " OR CAST(identity AS TEXT) = 'default:' || ?1",
                    WITH(TEXT(tier_names[tier->number])));
    database_change(database, "REPLACE INTO tiers VALUES (?, ?)",
                    WITH(INTEGER(tier->number), TEXT(tier->name)));
}
