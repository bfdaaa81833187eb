/* Plays the keeper and the ledger, and gives each segment one address in this process. */
#include "tests/threads/host.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/policy/compile.h"
#include "daemon/segment/files.h"
#include "daemon/segment/harvest.h"
#include "daemon/segment/inspect.h"
#include "daemon/segment/sweep.h"

/* --- One address. The linker's --wrap sends the gate's calls here. --- */

int __real_attachment_open(const char *socket_path, struct attachment **attachment);
int __real_attachment_open_own(const char *path, const char *policy_path, const char *workers_path,
                               struct attachment **attachment);
void __real_attachment_close(struct attachment *attachment);

/* ThreadSanitizer knows memory by its address, so it would take two mappings for two segments. */
static int share_mapping(int result, struct attachment **attachment)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct {
        uint64_t id;
        struct segment_header *header;
    } mappings[16];
    if (result < 0)
        return result;
    struct attachment *opened = *attachment;
    size_t at = 0;
    pthread_mutex_lock(&lock);
    while (mappings[at].id && mappings[at].id != opened->file_id)
        g_assert(++at < G_N_ELEMENTS(mappings));
    if (mappings[at].id)
        munmap(opened->header, opened->mapped_bytes);
    else
        mappings[at].header = opened->header;
    mappings[at].id = opened->file_id;
    opened->header = mappings[at].header;
    pthread_mutex_unlock(&lock);
    return result;
}

int __wrap_attachment_open(const char *socket_path, struct attachment **attachment)
{
    return share_mapping(__real_attachment_open(socket_path, attachment), attachment);
}

int __wrap_attachment_open_own(const char *path, const char *policy_path, const char *workers_path,
                               struct attachment **attachment)
{
    return share_mapping(__real_attachment_open_own(path, policy_path, workers_path, attachment),
                         attachment);
}

void __wrap_attachment_close(struct attachment *attachment)
{
    attachment->header = NULL;
    __real_attachment_close(attachment);
}

/* --- The daemon's work --- */

void host_reload(struct host *host, const struct config *config)
{
    GError *error = NULL;
    struct policy *policy = policy_compile(config, NULL, &host->secret, &error);
    g_assert_no_error(error);
    struct segment_needs needs = segment_needs_of(policy, config->capacity, config->lease_capacity);
    segment_publish(host->segment, policy, &needs, &error);
    g_assert_no_error(error);
    free(policy);
}

void host_open(struct host *host, const struct config *config)
{
    GError *error = NULL;
    *host = (struct host){0};
    for (size_t at = 0; at < KEY_SECRET_SIZE; at++)
        host->secret.bytes[at] = (uint8_t)g_random_int();
    host->segment = segment_open(
        &(struct segment_settings){config->segment, config->socket, (gid_t)-1}, &error);
    g_assert_no_error(error);
    host_reload(host, config);
    segment_tend(host->segment);
    files_announce(host->segment, &error);
    g_assert_no_error(error);
}

struct batch {
    struct host *host;
    GArray *serials;
};

static void book(const struct booking *booking, void *context)
{
    struct batch *batch = context;
    if (!booking->estimated && !booking->charges_only)
        batch->host->settled_tokens += booking->input_tokens + booking->output_tokens;
    g_array_append_val(batch->serials, booking->serial);
}

void host_book(struct host *host)
{
    g_autoptr(GArray) serials = g_array_new(false, false, sizeof(uint64_t));
    host->segment->harvest_watch.busy = true;
    harvest_leases(host->segment, SIZE_MAX, book, &(struct batch){host, serials});
    harvest_release(host->segment, (uint64_t *)serials->data, serials->len);
}

static void pass_count(G_GNUC_UNUSED const struct quota_amount *total, G_GNUC_UNUSED void *context)
{
}

static void pass_sample(G_GNUC_UNUSED const struct decision_sample *sample,
                        G_GNUC_UNUSED void *context)
{
}

static void inspect_one(const struct key *key, void *segment)
{
    struct key_state state;
    inspect_key(segment, key, &state);
}

void host_tend(struct host *host)
{
    struct segment *segment = host->segment;
    segment_tend(segment);
    host_book(host);
    harvest_counts(segment, &(struct count_visitor){.count = pass_count});
    harvest_counts_saved(segment);
    inspect_samples(segment, pass_sample, NULL);
    for (enum tier tier = TIER_IP; tier < TABLE_COUNT; tier++)
        segment->keys_reclaimed[tier] +=
            sweep_slots(segment_worker(segment), tier, &(uint64_t){0}, UINT32_MAX, true);
    inspect_keys(segment, TIER_TOKEN, &(uint64_t){0}, SIZE_MAX, inspect_one, segment);
}

void host_withdraw(struct host *host)
{
    const char *suffixes[] = {"", POLICY_SUFFIX, WORKERS_SUFFIX, ".lock"};
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        g_autofree char *path = g_strconcat(host->segment->path, suffixes[i], NULL);
        unlink(path);
    }
    host->segment->header->heartbeat_ns = 0;
}
