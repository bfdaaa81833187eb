/* Hosts make seeded changes and exchange facts through a model of the script, which loses requests,
 * replies and its data. They must end with the same records, and every payment counted once. */
#include "daemon/cluster/sharing/exchange.h"
#include "daemon/cluster/sharing/translate.h"
#include "tests/unit/suite.h"

enum { HOSTS = 4, USERS = 3, IDS = 12, STEPS = 300, SEEDS = 60, PAGE = 4 };
#define START_US (INT64_C(1800000000) * G_USEC_PER_SEC)

struct stored {
    char *name, *text;
    int64_t number;
};

struct host {
    struct replica *replica;
    struct position position;
    bool has_refilled;
    int64_t skew_us; /* of its idea of the cluster's clock */
};

struct world {
    GRand *random;
    int64_t now_us;
    struct host hosts[HOSTS];
    GPtrArray *redis; /* struct stored, by number */
    int64_t last, era;
    int64_t cursor; /* of the host that is writing */
    uint64_t paid[USERS];
    bool is_used[IDS];
};

static void free_stored(void *pointer)
{
    struct stored *stored = pointer;
    g_free(stored->name);
    g_free(stored->text);
    g_free(stored);
}

static int pick(struct world *world, int count)
{
    return g_rand_int_range(world->random, 0, count);
}

static struct lens lens_of(const struct world *world, const struct host *host)
{
    static const struct key_secret secret;
    return (struct lens){&secret, "host", .now_us = world->now_us + host->skew_us};
}

static struct override *fold(const struct world *world, const struct host *host, int user)
{
    g_autofree char *subject = g_strdup_printf("key/user/u%d", user);
    struct lens lens = lens_of(world, host);
    return translate_fold(host->replica, &lens, subject);
}

static void write_fact(const char *name, const char *text, uint32_t seconds G_GNUC_UNUSED,
                       void *context)
{
    struct world *world = context;
    for (guint i = 0; i < world->redis->len; i++) {
        const struct stored *stored = world->redis->pdata[i];
        if (strcmp(stored->name, name) == 0 && stored->number > world->cursor)
            return;
        if (strcmp(stored->name, name) == 0)
            g_ptr_array_remove_index(world->redis, i);
    }
    struct stored stored = {g_strdup(name), g_strdup(text), ++world->last};
    g_ptr_array_add(world->redis, g_memdup2(&stored, sizeof stored));
}

/* Returns whether the host has nothing more to do. */
static bool trade(struct world *world, struct host *host, bool loses_reply)
{
    uint32_t now = (uint32_t)(world->now_us / G_USEC_PER_SEC);
    g_autoptr(GPtrArray) texts = g_ptr_array_new();
    struct exchange exchange = {host->position, .to.number = 0, .texts = texts};
    g_snprintf(exchange.to.era, ERA_SIZE, "%" G_GINT64_FORMAT, world->era);
    bool same_era = strcmp(exchange.to.era, host->position.era) == 0;
    exchange.to.number = world->cursor = same_era ? host->position.number : 0;
    replica_each_unsent(host->replica, PAGE, now, write_fact, world);
    if (loses_reply)
        return false;
    for (guint i = 0; i < world->redis->len && texts->len < 4 * PAGE; i++) {
        struct stored *stored = world->redis->pdata[i];
        if (stored->number <= world->cursor)
            continue;
        g_ptr_array_add(texts, stored->name);
        g_ptr_array_add(texts, stored->text);
        exchange.to.number = stored->number;
    }
    exchange.has_more = exchange.to.number < world->last;
    host->has_refilled &= same_era;
    bool is_caught_up = exchange_absorb(&exchange, &host->position, host->replica, now);
    if (is_caught_up && !host->has_refilled)
        replica_refill(host->replica, now);
    host->has_refilled |= is_caught_up;
    return is_caught_up && !texts->len && !replica_has_unsent(host->replica);
}

/* A flush, or a rollback to when only some of the facts were there. */
static void lose_data(struct world *world)
{
    g_ptr_array_set_size(world->redis, pick(world, (int)world->redis->len + 1));
    const struct stored *last =
        world->redis->len ? world->redis->pdata[world->redis->len - 1] : NULL;
    world->last = last ? last->number : 0;
    world->era++;
}

static const struct policy_grant credit = {.shape = 4, .ends_at = FOREVER};

/* An id always names the same payment, and is often sent to several hosts. */
static void change(struct world *world, struct host *host)
{
    int kind = pick(world, 7), id = pick(world, IDS);
    int user = kind == 0 ? id % USERS : pick(world, USERS);
    g_autoptr(Override) before = fold(world, host, user);
    g_autoptr(Override) after = override_copy(before);
    g_autoptr(GPtrArray) facts = g_ptr_array_new();
    g_autofree char *deed = g_strdup_printf("%" G_GINT64_FORMAT, kind == 0 ? id : world->now_us);
    g_autofree char *subject = fact_subject_of(after);
    struct lens lens = lens_of(world, host);
    struct policy_grant paid = credit;
    char topic[DIGEST_SIZE];
    fact_digest(subject, strlen(subject), topic);
    if (kind <= 1) {
        paid.added = kind == 0 ? 1000 + id : 1;
        override_add_grant(after, &paid, NULL);
        world->paid[user] += kind == 0 && world->is_used[id] ? 0 : paid.added;
        world->is_used[id] |= kind == 0;
    } else if (kind == 2) {
        override_set_plan(after, pick(world, 2) ? "free" : "pro");
    } else if (kind == 3) {
        override_unset(after);
    } else if (kind <= 5) {
        override_block(after, kind == 4 ? FOREVER : 0, NULL);
    } else if (user == 0) {
        translate_forgetting(&lens, after, replica_next_stamp(host->replica, topic, lens.now_us),
                             facts);
    }
    translate_edit(host->replica, &lens, &(struct edit){before, after, .deed = deed}, facts);
    for (guint i = 0; i < facts->len; i++)
        replica_merge(host->replica, facts->pdata[i], ORIGIN_HERE, lens_seconds(&lens));
}

static void come_to_rest(struct world *world)
{
    bool is_at_rest = false;
    for (int round = 0; !is_at_rest; round++) {
        ck_assert_int_lt(round, 200);
        is_at_rest = true;
        for (int i = 0; i < HOSTS; i++)
            is_at_rest &= trade(world, &world->hosts[i], false);
    }
}

/* Only the first user is ever forgotten. */
static void assert_agreement(const struct world *world, int user)
{
    g_autoptr(Override) first = fold(world, &world->hosts[0], user);
    g_autofree char *expected = override_to_json(first);
    const struct policy_grant *grant = override_find_grant(first, &credit);
    if (user)
        ck_assert_uint_eq(grant ? grant->added : 0, world->paid[user]);
    for (int i = 1; i < HOSTS; i++) {
        g_autoptr(Override) record = fold(world, &world->hosts[i], user);
        g_autofree char *json = override_to_json(record);
        ck_assert_str_eq(json, expected);
    }
}

/* The last host does nothing until the end, and so has only what Redis was given again. */
START_TEST(hosts_converge)
{
    struct world world = {g_rand_new_with_seed(_i), START_US,
                          .redis = g_ptr_array_new_with_free_func(free_stored)};
    for (int i = 0; i < HOSTS; i++)
        world.hosts[i] = (struct host){replica_new(), .skew_us = (int64_t)i * 2500000};
    for (int step = 0; step < STEPS; step++) {
        struct host *host = &world.hosts[pick(&world, HOSTS - 1)];
        int roll = pick(&world, 100);
        world.now_us += 1 + pick(&world, G_USEC_PER_SEC);
        if (roll < 40)
            change(&world, host);
        else if (roll < 98)
            trade(&world, host, roll < 55);
        else
            lose_data(&world);
    }
    come_to_rest(&world);
    for (int user = 0; user < USERS; user++)
        assert_agreement(&world, user);
    for (guint i = 0; i < world.redis->len; i++) {
        const struct stored *stored = world.redis->pdata[i];
        const struct fact *fact = replica_find(world.hosts[0].replica, stored->name, 0);
        ck_assert_str_eq(stored->text, fact ? fact->text : "");
    }
    for (int i = 0; i < HOSTS; i++)
        replica_free(world.hosts[i].replica);
    g_ptr_array_unref(world.redis);
    g_rand_free(world.random);
}
END_TEST

static void note_seconds(const char *name G_GNUC_UNUSED, const char *text G_GNUC_UNUSED,
                         uint32_t seconds, void *noted)
{
    *(uint32_t *)noted = seconds;
}

START_TEST(an_old_deletion_leaves_redis_but_still_answers_a_stale_host)
{
    enum { THEN = 1000, NOW = THEN + 2 * FACT_LINGER_SECONDS };
    json_auto_t *nothing = json_object(), *plan = json_pack("{ss}", "plan", "pro");
    struct replica *replica = replica_new();
    uint32_t seconds = 0;
    replica_merge(
        replica,
        fact_new("key/user/a", true, FIELD_PROFILE, (struct fact_times){2, THEN, FOREVER}, nothing),
        ORIGIN_LEDGER, NOW);
    replica_refill(replica, NOW);
    ck_assert(!replica_has_unsent(replica));
    replica_merge(
        replica,
        fact_new("key/user/a", true, FIELD_PROFILE, (struct fact_times){1, FOREVER, FOREVER}, plan),
        ORIGIN_REDIS, NOW);
    replica_each_unsent(replica, 1, NOW, note_seconds, &seconds);
    ck_assert_uint_eq(seconds, FACT_LINGER_SECONDS);
    replica_free(replica);
}
END_TEST

SUITE(replicas)
{
    tcase_add_loop_test(tests, hosts_converge, 0, SEEDS);
    tcase_add_test(tests, an_old_deletion_leaves_redis_but_still_answers_a_stale_host);
}
