/* Runs the engine and the keeper with no daemon around them. */
#include "tests/unit/rig.h"

#include <unistd.h>

#include "daemon/segment/files.h"
#include "daemon/segment/sweep.h"
#include "tests/unit/policy_fixture.h"

enum { START_UNIX_SECONDS = 1800014400 };

struct rig rig;
static char *folder;

void rig_reload(const char *config)
{
    g_autoptr(GError) error = NULL;
    fixture_load(config);
    fixture_compile();
    struct segment_needs needs =
        segment_needs_of(fixture.policy, fixture.config->capacity, fixture.config->lease_capacity);
    ck_assert_msg(segment_publish(rig.segment, fixture.policy, &needs, &error), "%s",
                  error->message);
}

static void remove_files(void)
{
    const char *suffixes[] = {"", POLICY_SUFFIX, WORKERS_SUFFIX, ".lock"};
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        g_autofree char *path = g_strconcat(rig.segment->path, suffixes[i], NULL);
        unlink(path);
    }
    unlink(rig.segment->signpost_path);
    rmdir(folder);
}

void rig_start(const char *config)
{
    folder = g_dir_make_tmp("slotgate-XXXXXX", NULL);
    g_autofree char *socket_path = g_build_filename(folder, "socket", NULL);
    rig = (struct rig){.now = 1000 * SECOND, .unix_ns = START_UNIX_SECONDS * SECOND};
    rig.segment = segment_open(&(struct segment_settings){NULL, socket_path, (gid_t)-1}, NULL);
    ck_assert_ptr_nonnull(rig.segment);
    rig_reload(config);
    ck_assert(files_announce(rig.segment, NULL));
    ck_assert_int_eq(slotgate_open(socket_path, &rig.gate), 0);
    rig_set_clocks();
}

void rig_move(const char *config)
{
    g_autofree char *socket_path = g_build_filename(folder, "socket", NULL);
    uint64_t file_id = rig.segment->header->file_id;
    segment_policy(rig.segment)->geometry.layout--;
    segment_close(rig.segment);
    rig.segment = segment_open(&(struct segment_settings){NULL, socket_path, (gid_t)-1}, NULL);
    ck_assert_ptr_nonnull(rig.segment);
    rig_reload(config);
    ck_assert_uint_ne(rig.segment->header->file_id, file_id);
    rig.segment->left_at = 0;
    rig_set_clocks();
}

void rig_stop(void)
{
    if (!rig.segment)
        return;
    remove_files();
    slotgate_close(rig.gate);
    segment_close(rig.segment);
    g_free(folder);
    rig.segment = NULL;
}

void rig_add_to(TCase *tests)
{
    tcase_add_checked_fixture(tests, fixture_set_up, fixture_tear_down);
    tcase_add_checked_fixture(tests, NULL, rig_stop);
}

void rig_set_clocks(void)
{
    clock_set(&segment_worker(rig.segment)->clock, rig.now, rig.unix_ns);
    struct worker *worker = gate_enter(rig.gate);
    clock_set(&worker->clock, rig.now, rig.unix_ns);
    worker->plain_sampler = worker->notable_sampler =
        (struct sampler){.countdown = UINT32_MAX, .sampled_at = rig.now};
    worker->has_lanes &= !rig.is_never_express;
    rig.segment->header->heartbeat_ns = rig.now;
}

void rig_advance(uint64_t ns)
{
    rig.now += ns;
    rig.unix_ns += ns;
    rig_set_clocks();
}

int rig_check(const slotgate_request *request)
{
    return slotgate_check(rig.gate, request, &rig.decision);
}

int rig_acquire(const slotgate_request *request, slotgate_lease *lease)
{
    return slotgate_acquire(rig.gate, request, &rig.decision, lease);
}

unsigned rig_admitted(const slotgate_request *request, unsigned count)
{
    unsigned admitted = 0;
    while (count--)
        admitted += rig_check(request) == SLOTGATE_OK;
    return admitted;
}

static void book(const struct booking *booking, void *serials)
{
    rig.booked.leases++;
    rig.booked.estimated += booking->estimated;
    rig.booked.tokens += booking->charges_only ? 0 : booking->input_tokens + booking->output_tokens;
    for (size_t i = 0; i < booking->charge_count; i++)
        rig.booked.charged[shape_purse(booking->charges[i].shape)] += booking->charges[i].amount;
    g_array_append_val(serials, booking->serial);
}

static void pass_over_count(const struct quota_amount *total, void *context)
{
    (void)total, (void)context;
}

void rig_tend(void)
{
    rig_advance(SECOND / 3);
    rig.segment->harvest_watch.busy = true;
    segment_tend(rig.segment);
    g_autoptr(GArray) serials = g_array_new(false, false, sizeof(uint64_t));
    harvest_leases(rig.segment, SIZE_MAX, book, serials);
    harvest_release(rig.segment, (uint64_t *)serials->data, serials->len);
    harvest_counts(rig.segment, &(struct count_visitor){.count = pass_over_count});
    harvest_counts_saved(rig.segment);
}

void rig_sweep(enum tier tier)
{
    uint64_t cursor = 0;
    for (int pass = 0; pass < 2; pass++)
        sweep_slots(segment_worker(rig.segment), tier, &cursor, UINT32_MAX, true);
}

struct limit_state rig_limit(enum tier tier, const char *key, size_t index)
{
    struct key_state state;
    struct key found = fixture_key(tier, key);
    inspect_key(rig.segment, &found, &state);
    ck_assert_uint_lt(index, state.limit_count);
    return state.limits[index];
}

struct segment_statistics rig_statistics(void)
{
    struct segment_statistics statistics;
    inspect_statistics(rig.segment, &statistics);
    return statistics;
}

unsigned rig_effort(unsigned usual)
{
    const char *effort = g_getenv("SLOTGATE_EFFORT");
    return usual * (effort ? (unsigned)g_ascii_strtoull(effort, NULL, 10) : 1);
}
