/* What the engine does when room runs out, and when calls or changes overlap. */
#include "client/engine/table.h"
#include "client/gate.h"
#include "daemon/segment/state.h"
#include "tests/unit/policy_fixture.h"
#include "tests/unit/rig.h"
#include "tests/unit/stepper.h"

#define ANN_WITH(...) REQUEST(.user = TEXT("ann"), __VA_ARGS__)

START_TEST(a_shadow_limit_refuses_no_one_when_its_tier_is_full)
{
    rig_start(
        "capacity = { user = 10; }; user = { limits = ( { rate = '1/day'; shadow = true; } ); };");
    for (int user = 0; user < 200; user++)
        ck_assert_int_eq(rig_check(REQUEST(.user = {(char *)&user, sizeof user})), SLOTGATE_OK);
}
END_TEST

START_TEST(models_past_the_room_share_one_counter)
{
    rig_start("capacity = { user = 10; }; user = { limits = ( { quota = '500/day'; each_model = "
              "true; } ); };");
    unsigned admitted = 0;
    for (int model = 0; model < 1000; model++)
        admitted += rig_check(ANN_WITH(.model = {(char *)&model, sizeof model})) == SLOTGATE_OK;
    ck_assert_uint_gt(admitted, 500);
    ck_assert_uint_lt(admitted, 530);
    ck_assert_int_eq(rig.decision.reason, SLOTGATE_QUOTA);
    ck_assert_int_eq(rig_check(REQUEST(.user = TEXT("bob"), .model = TEXT("new"))), SLOTGATE_OK);
}
END_TEST

static void note_model(const struct booking *booking, void *has_model)
{
    *(bool *)has_model |= booking->priced && booking->keys[TIER_MODEL];
}

START_TEST(a_flood_of_models_leaves_room_for_one_with_a_cost)
{
    slotgate_lease lease;
    rig_start("");
    for (int model = 0; model < 20000; model++)
        rig_acquire(REQUEST(.model = {(char *)&model, sizeof model}), &lease);
    rig_acquire(REQUEST(.model = TEXT("real"), .cost_nanodollars = 1), &lease);
    slotgate_settle(rig.gate, &lease, TOKENS(1), 0);
    bool has_model = false;
    harvest_leases(rig.segment, SIZE_MAX, note_model, &has_model);
    ck_assert(has_model);
}
END_TEST

START_TEST(a_forgotten_key_starts_afresh_on_an_earlier_calendar)
{
    slotgate_lease lease;
    struct key ann = fixture_key(TIER_USER, "ann");
    rig_start(
        "user = { limits = ( { quota = '900 tokens/month'; from = '2027-01-15 00:00'; } ); };");
    rig_acquire(ANN_WITH(.input_tokens = 900), &lease);
    slotgate_settle(rig.gate, &lease, TOKENS(900), 0);
    rig_tend();
    ck_assert(harvest_forget(rig.segment, &ann));
    rig_reload("user = { limits = ( { quota = '900 tokens/month'; } ); };");
    ck_assert_int_eq(rig_acquire(ANN_WITH(.input_tokens = 900), &lease), SLOTGATE_OK);
}
END_TEST

START_TEST(a_quota_that_spills_shows_its_call_once)
{
    slotgate_lease lease;
    rig_start("user = { limits = ( { quota = '1000 tokens'; when_spent = 'overage'; } ); };");
    rig_acquire(ANN_WITH(.input_tokens = 400), &lease);
    ck_assert_uint_eq(rig.decision.quota.used, 400);
    ck_assert_uint_eq(rig.decision.quota.remaining, 600);
}
END_TEST

START_TEST(a_cost_needs_no_flag)
{
    slotgate_lease lease;
    rig_start("user = { limits = ( { quota = '$9'; } ); };");
    ck_assert_int_eq(rig_acquire(ANN_WITH(.cost_nanodollars = 1), &lease), SLOTGATE_OK);
    slotgate_settle(rig.gate, &lease, &(slotgate_usage){.cost_nanodollars = 5}, 0);
    ck_assert_uint_eq(rig_limit(TIER_USER, "ann", 0).own.used, 5);
}
END_TEST

START_TEST(a_million_tiny_charges_stay_within_a_nanodollar_each)
{
    enum { CHARGES = 1000000 };
    rig_start(
        "user = { limits = ( { quota = '$1'; } ); };"
        "prices = { models = ( { name = 'm'; input = '$0.0125/1M'; output = '$1/1M'; } ); };");
    for (int charge = 0; charge < CHARGES; charge++) {
        slotgate_lease lease;
        if (rig_acquire(ANN_WITH(.model = TEXT("m"), .input_tokens = 1), &lease) == SLOTGATE_OK)
            slotgate_settle(rig.gate, &lease, TOKENS(1), 0);
        if (charge % 20000 == 19999)
            rig_tend();
    }
    uint64_t used = rig_limit(TIER_USER, "ann", 0).own.used;
    ck_assert_uint_eq(rig.booked.leases, CHARGES);
    ck_assert_uint_eq(rig.booked.charged[SPILL_REJECT], used);
    ck_assert_double_eq_tol((double)used, 12.5 * CHARGES, 0.51 * CHARGES);
}
END_TEST

static const char *const limits_of_one_call[] = {
    "rate = '1/day'",  "rate = '9 tokens/day'",  "window = '1/day'",  "window = '9 tokens/day'",
    "quota = '1/day'", "quota = '9 tokens/day'", "quota = '9 tokens'"};

static void ignore_count(const struct quota_amount *count, void *context)
{
    (void)count, (void)context;
}

/* Once it is booked and saved, nothing but its counter keeps the key. */
START_TEST(a_sweep_for_room_leaves_a_key_that_has_usage)
{
    slotgate_lease lease;
    g_autofree char *config =
        g_strdup_printf("user = { limits = { %s; }; };", limits_of_one_call[_i]);
    rig_start(config);
    ck_assert_int_eq(rig_acquire(ANN_WITH(.input_tokens = 9), &lease), SLOTGATE_OK);
    slotgate_settle(rig.gate, &lease, TOKENS(9), 0);
    rig_tend();
    harvest_counts(rig.segment, &(struct count_visitor){.count = ignore_count});
    harvest_counts_saved(rig.segment);
    rig_sweep(TIER_USER);
    ck_assert_int_gt(rig_acquire(ANN_WITH(.input_tokens = 9), &lease), SLOTGATE_OK);
    rig_advance(2 * DAY);
    rig_sweep(TIER_USER);
    ck_assert_uint_eq(rig_statistics().keys[TIER_USER].used, !strchr(config, '/'));
}
END_TEST

START_TEST(a_cost_is_rounded_to_the_nearest_nanodollar)
{
    struct price price = {.step_count = 1, .steps = {{.input = 100000000}}}; /* a tenth of one */
    ck_assert_uint_eq(price_cost(&price, &(struct token_counts){.input = 14}), 1);
    ck_assert_uint_eq(price_cost(&price, &(struct token_counts){.input = 15}), 2);
}
END_TEST

/* Random damage seldom makes a loop. A walk that never ends runs into the test's time limit. */
START_TEST(the_daemon_leaves_a_list_that_loops)
{
    rig_start("user = { limits = { window = '5/s'; }; };");
    rig_check(ANN_WITH(.requests = 1));
    rig_reload("user = { limits = { quota = 7; }; };");
    const struct worker *worker = gate_enter(rig.gate);
    uint64_t binding;
    struct key_slot *slot =
        table_find(worker, TIER_USER, fixture_key(TIER_USER, "ann").tag, &binding);
    worker_cell(worker, slot->cells)->next = slot->cells;
    ck_assert_uint_eq(rig_limit(TIER_USER, "ann", 0).own.remaining, 7);
    rig_advance(DAY);
    rig_sweep(TIER_USER);
    ck_assert_uint_eq(rig_statistics().keys[TIER_USER].used, 0);
}
END_TEST

#ifdef __x86_64__

/* Runs `interruption` on a thread of its own after one access of the call under test. */
static unsigned accesses_left;
static void (*interruption)(void);
static slotgate_lease shared_lease;

static void *interrupt(void *unused)
{
    rig_set_clocks();
    interruption();
    return unused;
}

static void count_down(void)
{
    if (--accesses_left)
        return;
    stepper_stop();
    g_thread_join(g_thread_new("interruption", interrupt, NULL));
}

static void interrupt_after(unsigned accesses, void (*with)(void))
{
    accesses_left = accesses;
    interruption = with;
    stepper_start(count_down, true);
}

/* Returns false if the call ended first. */
static bool was_interrupted(void)
{
    stepper_stop();
    return accesses_left == 0;
}

static void settle_shared(void)
{
    slotgate_lease copy = shared_lease;
    slotgate_settle(rig.gate, &copy, TOKENS(5000), 0);
}

START_TEST(a_settle_wins_over_an_update_in_progress)
{
    rig_start("user = { limits = ( { quota = '1B tokens'; } ); };");
    for (unsigned accesses = 1;; accesses++) {
        rig_acquire(ANN_WITH(.input_tokens = 1), &shared_lease);
        interrupt_after(accesses, settle_shared);
        slotgate_update(rig.gate, &shared_lease, TOKENS(7));
        if (!was_interrupted())
            break;
        rig_tend();
        ck_assert_uint_eq(rig.booked.tokens, 5000 * accesses);
    }
    ck_assert_uint_gt(rig.booked.leases, 5);
}
END_TEST

static unsigned admitted_meanwhile;

static void lower_and_drain(void)
{
    rig_reload("capacity = { ip = 1; token = 1; user = 1; leases = 1; };"
               "user = { limits = ( { rate = '1/s'; burst = 10; } ); };");
    admitted_meanwhile = rig_admitted(ANN_WITH(.requests = 1), 20);
    rig_advance(20 * MS);
}

START_TEST(a_call_stopped_across_a_reload_leaves_the_new_rate_alone)
{
    const char *fast = "capacity = { ip = 1; token = 1; user = 1; leases = 1; };"
                       "user = { limits = ( { rate = '1000/s'; burst = 10; } ); };";
    rig_start(fast);
    for (unsigned accesses = 1;; accesses++) {
        rig_reload(fast);
        rig_advance(60 * SECOND);
        rig_check(ANN_WITH(.requests = 1));
        rig_advance(SECOND);
        interrupt_after(accesses, lower_and_drain);
        unsigned admitted = rig_admitted(ANN_WITH(.requests = 1), 1);
        if (!was_interrupted())
            break;
        rig_set_clocks();
        ck_assert_uint_eq(admitted + admitted_meanwhile + rig_admitted(ANN_WITH(.requests = 1), 20),
                          10);
    }
}
END_TEST

#endif

/* Any worker can write the header, so the daemon's own calls go by none of it. */
START_TEST(the_daemon_decides_whatever_the_header_says)
{
    rig_start("user = { limits = ( { rate = '2/day'; } ); };");
    slotgate *own = segment_gate(rig.segment);
    slotgate_request request = {.user = TEXT("ann")};
    rig.segment->header->move_stage = MOVE_DONE;
    rig.segment->header->revision += 5;
    rig.segment->header->policy_serial += 5;
    for (int call = 0; call < 3; call++)
        ck_assert_int_eq(slotgate_check(own, &request, NULL),
                         call < 2 ? SLOTGATE_OK : SLOTGATE_RATE);
}
END_TEST

/* A call that is under way during a reload must not take a bucket back to its old rate. */
START_TEST(the_daemon_knows_when_a_reload_has_overtaken_it)
{
    rig_start("user = { limits = ( { rate = '1/day'; } ); };");
    slotgate_request request = {.user = TEXT("ann")};
    ck_assert_int_eq(rig_check(&request), SLOTGATE_OK);
    struct worker behind = *segment_worker(rig.segment);
    ck_assert(!worker_is_behind(&behind));
    segment_revise(rig.segment);
    ck_assert(worker_is_behind(&behind));
}
END_TEST

SUITE(edges)
{
    rig_add_to(tests);
    tcase_add_test(tests, the_daemon_decides_whatever_the_header_says);
    tcase_add_test(tests, the_daemon_knows_when_a_reload_has_overtaken_it);
    tcase_add_test(tests, a_shadow_limit_refuses_no_one_when_its_tier_is_full);
    tcase_add_test(tests, models_past_the_room_share_one_counter);
    tcase_add_test(tests, a_flood_of_models_leaves_room_for_one_with_a_cost);
    tcase_add_test(tests, a_forgotten_key_starts_afresh_on_an_earlier_calendar);
    tcase_add_test(tests, a_quota_that_spills_shows_its_call_once);
    tcase_add_test(tests, the_daemon_leaves_a_list_that_loops);
    tcase_add_loop_test(tests, a_sweep_for_room_leaves_a_key_that_has_usage, 0,
                        G_N_ELEMENTS(limits_of_one_call));
    tcase_add_test(tests, a_cost_is_rounded_to_the_nearest_nanodollar);
    tcase_add_test(tests, a_cost_needs_no_flag);
    tcase_add_test(tests, a_million_tiny_charges_stay_within_a_nanodollar_each);
#ifdef __x86_64__
    tcase_add_test(tests, a_settle_wins_over_an_update_in_progress);
    tcase_add_test(tests, a_call_stopped_across_a_reload_leaves_the_new_rate_alone);
#endif
}
