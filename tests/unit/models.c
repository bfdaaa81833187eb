/* Buckets and windows beside plain reference models, on seeded random traffic. */
#include <inttypes.h>

#include "tests/unit/rig.h"

enum { CALLS = 6000, OPEN_LEASES = 8 };

/* Check's assertions each write to a file, which is too slow for these loops. */
#define EXPECT(condition)                                                                          \
    if (!(condition))                                                                              \
    ck_abort_msg("seed %d, call %d: %s", _i, call, #condition)

static uint64_t draw(GRand *random, uint64_t least, uint64_t most)
{
    return least + (uint64_t)(g_rand_double(random) * (double)(most - least + 1));
}

/* Bursts, a pace near the limit's, and now and then a long lull. */
static uint64_t draw_gap(GRand *random, uint64_t amount, uint64_t length_ns)
{
    uint64_t kind = draw(random, 0, 999);
    return kind < 300 ? 0 : kind < 998 ? draw(random, 0, 3 * length_ns / amount) : 2 * length_ns;
}

static uint64_t retry_ns(void)
{
    return (uint64_t)(rig.decision.retry_after * 1e9 + 0.5);
}

static void start(const char *kind, uint64_t amount, const char *unit, uint64_t length_ms,
                  uint64_t burst)
{
    g_autofree char *more = g_strdup_printf("burst = '%" PRIu64 " %s';", burst, unit);
    g_autofree char *config =
        g_strdup_printf("capacity = { ip = 1; token = 1; user = 1; leases = '8K'; };"
                        "user = { limits = ( { %s = '%" PRIu64 " %s/%" PRIu64 "ms'; %s } ); };",
                        kind, amount, unit, length_ms, burst ? more : "");
    rig_start(config);
    rig.is_never_express = amount % 2;
}

/* The model keeps the bucket's content, in units of 1/length. */
START_TEST(a_bucket_decides_as_the_model_does)
{
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    uint64_t amount = draw(random, 1, 5000), length_ns = draw(random, 1, 90000) * MS;
    uint64_t burst = draw(random, 3, 300);
    start("rate", amount, "requests", length_ns / MS, burst);
    uint128 full = (uint128)burst * length_ns, content = full;
    for (int call = 0; call < CALLS; call++) {
        uint64_t gap = draw_gap(random, amount, length_ns), weight = draw(random, 1, 3);
        rig_advance(gap);
        content = MIN(full, content + (uint128)gap * amount);
        uint128 cost = (uint128)weight * length_ns;
        int result = rig_check(REQUEST(.user = TEXT("ann"), .requests = weight));
        EXPECT(result == (cost <= content ? SLOTGATE_OK : SLOTGATE_RATE));
        if (result == SLOTGATE_OK)
            content -= cost;
        else
            EXPECT(retry_ns() == (cost - content + amount - 1) / amount);
        EXPECT(rig.decision.remaining == content / length_ns);
    }
}
END_TEST

struct charge {
    uint64_t at, amount;
};

static uint64_t sum_since(const struct charge *charges, int count, uint64_t span_ns)
{
    uint64_t sum = 0;
    while (count-- && rig.now - charges[count].at < span_ns)
        sum += charges[count].amount;
    return sum;
}

START_TEST(a_window_of_requests_is_exact_to_the_millisecond)
{
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    uint64_t amount = _i % 2 ? draw(random, 3, 70) : draw(random, 900, 1000);
    uint64_t length_ns = draw(random, 1, _i % 3 ? 90000 : 40) * MS;
    start("window", amount, "requests", length_ns / MS, 0);
    static struct charge charges[CALLS];
    for (int call = 0, count = 0; call < CALLS; call++) {
        rig_advance(draw_gap(random, amount, length_ns) / MS * MS);
        slotgate_request request = {.user = TEXT("ann"),
                                    .requests = draw(random, 1, _i % 4 ? 3 : 1)};
        uint64_t used = sum_since(charges, count, length_ns);
        int result = rig_check(&request);
        EXPECT(result == (used + request.requests <= amount ? SLOTGATE_OK : SLOTGATE_RATE));
        if (result != SLOTGATE_OK && draw(random, 0, 9) == 0) {
            rig_advance(retry_ns() - 1);
            EXPECT(rig_check(&request) == SLOTGATE_RATE);
            rig_advance(1);
            EXPECT((result = rig_check(&request)) == SLOTGATE_OK);
        }
        if (result == SLOTGATE_OK)
            charges[count++] = (struct charge){rig.now, request.requests};
        EXPECT(rig.decision.remaining == amount - sum_since(charges, count, length_ns));
    }
}
END_TEST

struct open_lease {
    slotgate_lease lease;
    struct charge *charge;
};

/* Settles for no more than was held, which the model books as if it had been known all along. */
static void settle_lower(GRand *random, struct open_lease *open)
{
    if (!open->charge)
        return;
    open->charge->amount = draw(random, 0, open->charge->amount);
    slotgate_settle(rig.gate, &open->lease, TOKENS(open->charge->amount), 0);
    open->charge = NULL;
}

START_TEST(a_window_of_tokens_is_never_over_and_lingers_two_percent_at_most)
{
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    uint64_t amount = draw(random, 2000, 9000000), length_ns = draw(random, 1, 90000) * MS;
    start("window", amount, "tokens", length_ns / MS, 0);
    static struct charge charges[CALLS];
    struct open_lease leases[OPEN_LEASES] = {0};
    unsigned refused = 0;
    for (int call = 0, count = 0; call < CALLS; call++) {
        rig_advance(draw_gap(random, 250, length_ns));
        struct open_lease *open = &leases[draw(random, 0, OPEN_LEASES - 1)];
        settle_lower(random, open);
        uint64_t tokens = draw(random, 1, amount / 30);
        if (rig_acquire(REQUEST(.user = TEXT("ann"), .input_tokens = tokens), &open->lease) == 0) {
            *(open->charge = &charges[count++]) = (struct charge){rig.now, tokens};
            EXPECT(sum_since(charges, count, length_ns) <= amount);
        } else {
            refused++;
            EXPECT(sum_since(charges, count, length_ns + length_ns / 50) + tokens > amount);
        }
    }
    ck_assert_uint_gt(refused, CALLS / 100);
}
END_TEST

/* Played again with each lease at its settled amount, the traffic must fit the bucket. */
START_TEST(refunds_never_let_a_bucket_admit_too_much)
{
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    uint64_t amount = draw(random, 1000, 9000), length_ns = draw(random, 1000, 90000) * MS;
    start("rate", amount, "tokens", length_ns / MS, 0);
    static struct charge charges[CALLS];
    struct open_lease leases[OPEN_LEASES] = {0};
    int count = 0;
    for (int call = 0; call < CALLS; call++) {
        rig_advance(draw_gap(random, 12, length_ns));
        struct open_lease *open = &leases[draw(random, 0, OPEN_LEASES - 1)];
        settle_lower(random, open);
        uint64_t tokens = draw(random, 1, amount / 2);
        if (rig_acquire(REQUEST(.user = TEXT("ann"), .input_tokens = tokens), &open->lease) == 0)
            *(open->charge = &charges[count++]) = (struct charge){rig.now, tokens};
    }
    ck_assert_int_lt(count, CALLS - CALLS / 100);
    double owed = 0, pace = (double)amount / (double)length_ns;
    for (int call = 1; call < count; call++) {
        owed = MAX(0, owed - (double)(charges[call].at - charges[call - 1].at) * pace);
        owed += (double)charges[call].amount;
        EXPECT(owed <= (double)amount + 1e-3);
    }
}
END_TEST

/* More entries than a window's numbers can count, with no lull to restart them. */
START_TEST(a_window_stays_exact_when_its_numbers_wrap)
{
    start("window", 5, "requests", 100, 0);
    for (int call = 0; call < 70000; call++) {
        EXPECT(rig_admitted(REQUEST(.user = TEXT("ann")), call < 4 ? 1 : 2) == 1);
        rig_advance(20 * MS);
    }
}
END_TEST

SUITE(models)
{
    int seeds = (int)rig_effort(12);
    rig_add_to(tests);
    tcase_add_loop_test(tests, a_bucket_decides_as_the_model_does, 0, seeds);
    tcase_add_loop_test(tests, a_window_of_requests_is_exact_to_the_millisecond, 0, seeds);
    tcase_add_loop_test(tests, a_window_of_tokens_is_never_over_and_lingers_two_percent_at_most, 0,
                        seeds);
    tcase_add_loop_test(tests, refunds_never_let_a_bucket_admit_too_much, 0, seeds);
    tcase_add_test(tests, a_window_stays_exact_when_its_numbers_wrap);
}
