/* No bytes in the segment crash or hang the daemon. `segment` is quick, and makes the segment's own
 * calls in virtual time. `adoption` starts the whole daemon, with its ledger, alerts and metrics.
 */
#include "daemon/segment/harvest.h"
#include "daemon/segment/inspect.h"
#include "daemon/segment/state.h"
#include "daemon/segment/sweep.h"
#include "tests/fuzz/stage.h"
#include "tests/fuzz/wreck.h"

static void check_key(const struct key *key)
{
    char shown[KEY_SHOWN_MAX];
    REQUIRE(key->tier < TABLE_COUNT && key->name.size <= KEY_NAME_MAX);
    REQUIRE(!key->per_model || key->model.size <= KEY_NAME_MAX);
    REQUIRE(key_show(key->tier, &key->name, shown) < KEY_SHOWN_MAX);
}

static void check_count(const struct quota_amount *count, G_GNUC_UNUSED void *context)
{
    check_key(count->key);
    REQUIRE(shape_kind(count->shape) == KIND_QUOTA && shape_unit(count->shape) < UNIT_COUNT);
    REQUIRE(shape_period(count->shape) < PERIOD_COUNT && count->amount <= INT64_MAX);
}

static void check_period(const struct period_end *period, G_GNUC_UNUSED void *context)
{
    check_key(period->key);
}

static void check_memory(const struct key_memory *memory, G_GNUC_UNUSED void *context)
{
    check_key(memory->key);
}

static void check_booking(const struct booking *booking, void *serials)
{
    for (enum tier tier = 0; tier < TABLE_COUNT; tier++)
        if (booking->keys[tier])
            check_key(booking->keys[tier]);
    for (size_t i = 0; i < booking->charge_count; i++)
        check_count(&booking->charges[i], NULL);
    REQUIRE(booking->cost_nanodollars <= CALL_AMOUNT_MAX);
    g_array_append_val(serials, booking->serial);
}

static void check_sample(const struct decision_sample *sample, G_GNUC_UNUSED void *context)
{
    REQUIRE(sample->reason < REASON_COUNT && sample->tier < TIER_COUNT);
    REQUIRE(strlen(sample->limit_name) < LIMIT_NAME_SIZE);
}

static void check_model(G_GNUC_UNUSED enum tier tier, const struct key_name *name,
                        G_GNUC_UNUSED uint64_t leases, G_GNUC_UNUSED void *context)
{
    REQUIRE(name->size <= KEY_NAME_MAX);
}

static void inspect_one(const struct key *key, void *segment)
{
    struct key_state state;
    check_key(key);
    inspect_key(segment, key, &state);
    REQUIRE(state.limit_count <= PROFILE_LIMITS_MAX);
}

static void inspect(struct segment *segment)
{
    struct segment_statistics statistics;
    inspect_statistics(segment, &statistics);
    REQUIRE(statistics.leases_open + statistics.leases_unbooked <= statistics.lease_room);
    inspect_concurrency(segment, TIER_MODEL, statistics.leases_open, 4, check_model, NULL);
    inspect_samples(segment, check_sample, NULL);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        for (uint64_t cursor = 0; inspect_keys(segment, tier, &cursor, 64, inspect_one, segment);)
            continue;
}

static void tend(struct segment *segment)
{
    g_autoptr(GArray) serials = g_array_new(false, false, sizeof(uint64_t));
    segment_tend(segment);
    harvest_leases(segment, SIZE_MAX, check_booking, serials);
    harvest_release(segment, (uint64_t *)serials->data, serials->len);
    harvest_counts(segment, &(struct count_visitor){check_count, check_period, check_memory, NULL});
    harvest_counts_saved(segment);
    for (enum tier tier = 0; tier < TABLE_COUNT; tier++)
        sweep_slots(segment_worker(segment), tier, &(uint64_t){0}, UINT32_MAX, true);
}

static void decide(struct segment *segment, unsigned caller)
{
    slotgate_request request = wreck_request(caller);
    slotgate_decision decision;
    slotgate_headers headers;
    uint64_t serial;
    if (slotgate_check(segment_gate(segment), &request, &decision) >= 0)
        slotgate_http_headers(&decision, &headers);
    harvest_consume(segment, &request, NULL, &(slotgate_usage){.input_tokens = 70}, &serial);
}

static void forget(struct segment *segment)
{
    struct key key;
    key_from_text(&key, &inspect_policy(segment)->secret, TIER_USER, "bob", strlen("bob"));
    harvest_charge_rates(segment, &key, &(struct key_name){3, "big"}, 100, 100);
    harvest_forget(segment, &key);
    harvest_forget_tier(segment, TIER_EXTRA_1);
}

static void run_segment(slotgate_text input)
{
    static const uint64_t seconds_passed[] = {1, 3, 4000000};
    wreck_damage(input);
    struct segment *segment = wreck_adopt();
    for (size_t round = 0; segment && round < G_N_ELEMENTS(seconds_passed); round++) {
        wreck_set_time(segment, seconds_passed[round] * NS_PER_SECOND);
        inspect(segment);
        for (unsigned caller = 0; round < 2 && caller <= WRECK_CALLERS; caller++)
            decide(segment, caller);
        tend(segment);
        if (round == 1)
            forget(segment);
    }
    segment_close(segment);
}

TARGET(segment, .run = run_segment, .set_up = wreck_prepare, .mutate = wreck_mutate);

/* A new daemon passes over the samples that it finds, so they come round again. */
static void repeat_samples(struct segment_header *header)
{
    for (size_t i = 0; i < SAMPLES_MAX; i++)
        if (header->samples[i].number)
            header->samples[i].number += SAMPLES_MAX;
    header->sample_count += SAMPLES_MAX;
}

static void run_adoption(slotgate_text input)
{
    static const char *const requests[] = {
        "GET /api/user/ann",
        "GET /api/usage?tier=token",
        "GET /api/status",
        "POST /api/consume\n\n{\"user\":\"bob\",\"model\":\"big\",\"input_tokens\":5}",
        "POST /api/check\n\n{\"ip\":\"192.0.2.1\",\"token\":\"ann\",\"model\":\"big\"}",
        "POST /api/user/ann/quota/add\n\n{\"amount\":\"5 requests\"}",
        "POST /api/user/ann/quota/reset",
        "POST /api/user/bob/forget",
        "GET /api/traffic",
        "GET /api/report?by=user",
        "GET /api/export",
        "GET /api/events",
        "GET /api/alerts",
    };
    wreck_damage(input);
    stage_remove_ledger();
    struct segment *segment = stage_try_to_start(NULL);
    if (segment) {
        repeat_samples(segment->header);
        stage_tick();
        stage_http(DOOR_CHECK,
                   slotgate_string("GET /check\nx-api-key: ann\nX-Slotgate-User: ann\n"
                                   "X-Slotgate-Model: big\nX-Forwarded-For: 192.0.2.1"));
        for (size_t i = 0; i < G_N_ELEMENTS(requests); i++) {
            REQUIRE(stage_http(DOOR_HTTP, slotgate_string(requests[i])));
            stage_tick();
        }
        REQUIRE(stage_http(DOOR_HTTP, slotgate_string("GET /metrics")) == 200);
        REQUIRE(stage_http(DOOR_HTTP, slotgate_string("GET /healthz")) == 200);
    }
    stage_stop();
    /* What was booked from it must not stop the next daemon. */
    stage_remove_segment();
    stage_start();
    stage_stop();
}

TARGET(adoption, .run = run_adoption, .set_up = wreck_prepare, .mutate = wreck_mutate);
