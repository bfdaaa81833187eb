/* The ledger's ids against a plain array, through passes, sweeps, rollbacks and restarts. */
#include "daemon/ledger/ids.h"

#include "daemon/ledger/schema.h"
#include "tests/unit/suite.h"

enum { IDS = 6000, RECENT_MOST = 256, TRANSACTIONS = 400, CALLS_MOST = 200 };
enum { DAY_MS = 86400 * MS_PER_SECOND, LIFE_MS = 7 * DAY_MS };

struct model {
    int64_t booked_ms[IDS], cost[IDS];
};

/* Ids share hashes, in different scopes, and crowd into few words of the filter. */
static struct item item_of(unsigned number, int64_t cost)
{
    uint32_t mixed = number / 2 * 2654435761U;
    struct item item = {.entry = {.keys = {1 + number % 2}, .amounts.cost = cost},
                        .id = {mixed >> 24, mixed >> 16 & 0x81}};
    memcpy(item.id + 4, &mixed, sizeof mixed);
    return item;
}

static void find_and_put(struct ids *ids, struct model *model, GRand *random, int64_t now_ms)
{
    unsigned number = g_rand_int_range(random, 0, IDS);
    struct item item = item_of(number, g_rand_int(random));
    struct usage_id id = ids_of_item(&item);
    struct id_record record;
    bool found = ids_find(ids, &id, now_ms, &record);
    if (found != (model->booked_ms[number] >= now_ms - LIFE_MS) ||
        (found && record.cost != model->cost[number]))
        ck_abort_msg("id %u is wrong", number);
    if (found && g_rand_int_range(random, 0, 4))
        return;
    ids_put(ids, &item, 0, now_ms);
    model->booked_ms[number] = now_ms;
    model->cost[number] = item.entry.amounts.cost;
}

/* A sweep that cannot read finds the table empty. */
static struct ids *restart(struct ids *ids, struct database *database, bool badly, int64_t now_ms)
{
    ids_free(ids);
    ids = ids_new(database, RECENT_MOST);
    if (badly) {
        database_begin_writing(database);
        database_script(database, "fail");
        ids_recall(ids);
        ids_keep_up(ids, now_ms);
        ck_assert(!database_end(database, NULL));
    }
    return ids;
}

static int64_t rows_of(struct database *database, const char *sql)
{
    return database_number(database, sql, NULL);
}

START_TEST(an_id_is_found_for_seven_days_whatever_happens)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    struct database *database = schema_open(":memory:", NULL);
    struct ids *ids = ids_new(database, RECENT_MOST);
    static struct model model, committed;
    model = committed = (struct model){0};
    int64_t now_ms = 1000 * (int64_t)DAY_MS;
    bool sure = false;
    for (int transaction = 0; transaction < TRANSACTIONS; transaction++) {
        database_begin_writing(database);
        if (!sure)
            ids_recall(ids);
        if (g_rand_boolean(random))
            ids_keep_up(ids, now_ms);
        for (int calls = g_rand_int_range(random, 0, CALLS_MOST); calls--;)
            find_and_put(ids, &model, random, now_ms);
        int fate = g_rand_int_range(random, 0, 40);
        if (fate == 0)
            database_script(database, "fail");
        if (database_end(database, NULL))
            committed = model;
        model = committed;
        if (fate == 1)
            ids = restart(ids, database, g_rand_boolean(random), now_ms);
        sure = fate > 1;
        now_ms += (int64_t)g_rand_int_range(random, 0, 4 * 3600) * MS_PER_SECOND;
    }

    database_begin_writing(database);
    ck_assert_int_lt(rows_of(database, "SELECT count(*) FROM new_ids"), 8 * RECENT_MOST);
    ck_assert_int_gt(rows_of(database, "SELECT count(*) FROM ids"), 2000);
    ids_recall(ids);
    for (int tick = 0; tick < 1000; tick++)
        ids_keep_up(ids, now_ms + LIFE_MS);
    ck_assert_int_eq(rows_of(database, "SELECT count(*) FROM new_ids"), 0);
    ck_assert_int_eq(rows_of(database, "SELECT count(*) FROM ids"), 0);
    ck_assert(database_end(database, NULL));
    ids_free(ids);
    database_close(database);
}
END_TEST

SUITE(ids)
{
    tcase_add_loop_test(tests, an_id_is_found_for_seven_days_whatever_happens, 0, 3);
}
