/* Does for a segment what the daemon does, apart from lending. */
#include "tests/cluster/machine.h"

#include <unistd.h>

#include "daemon/policy/compile.h"
#include "daemon/segment/harvest.h"
#include "tests/cluster/timeline.h"

struct total {
    struct key key;
    struct quota_amount quota;
};

struct config *machine_read_config(const char *text)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *path = NULL;
    int file = g_file_open_tmp("slotgate-XXXXXX.conf", &path, &error);
    if (file < 0 || write(file, text, strlen(text)) < 0)
        g_error("cannot write a config");
    close(file);
    struct config *config = config_load(path, &error);
    unlink(path);
    if (!config)
        g_error("%s", error->message);
    return config;
}

slotgate *machine_enter(struct machine *machine)
{
    uint64_t now = timeline_now();
    machine->segment->header->heartbeat_ns = machine->uptime_ns + now;
    clock_set(&segment_worker(machine->segment)->clock, machine->uptime_ns + now,
              machine->unix_ns + now);
    return segment_gate(machine->segment);
}

static void publish(struct machine *machine)
{
    const struct config *config = machine->config;
    g_autoptr(GError) error = NULL;
    struct overrides *none = overrides_new();
    struct policy *policy = policy_compile(config, none, &machine->secret, &error);
    if (!policy)
        g_error("%s", error->message);
    struct segment_needs needs = segment_needs_of(policy, config->capacity, config->lease_capacity);
    if (!segment_publish(machine->segment, policy, &needs, &error))
        g_error("%s", error->message);
    free(policy);
    overrides_free(none);
}

static void boot(struct machine *machine)
{
    g_autoptr(GError) error = NULL;
    if (!(machine->segment = segment_open(&(struct segment_settings){.group = (gid_t)-1}, &error)))
        g_error("%s", error->message);
    publish(machine);
    machine->boots++;
    machine->uptime_ns = luck_between(10 * NS_PER_SECOND, 1000 * NS_PER_SECOND);
    machine_enter(machine);
    for (guint i = 0; i < machine->totals->len; i++) {
        struct total *total = &g_array_index(machine->totals, struct total, i);
        total->quota.key = &total->key;
        if (!harvest_restore_counter(machine->segment, &total->quota, 0, &error))
            g_error("%s", error->message);
    }
}

void machine_open(struct machine *machine, struct config *config, uint64_t unix_ns)
{
    *machine = (struct machine){.config = config_ref(config),
                                .unix_ns = unix_ns,
                                .totals = g_array_new(false, false, sizeof(struct total))};
    for (size_t i = 0; i < KEY_SECRET_SIZE; i++)
        machine->secret.bytes[i] = (uint8_t)luck_between(0, UINT8_MAX);
    boot(machine);
}

void machine_close(struct machine *machine)
{
    segment_close(machine->segment);
    config_unref(machine->config);
    g_array_unref(machine->totals);
}

void machine_reload(struct machine *machine, struct config *config)
{
    config_unref(machine->config);
    machine->config = config_ref(config);
    machine_enter(machine);
    publish(machine);
}

void machine_reboot(struct machine *machine)
{
    machine_keep_up(machine);
    segment_close(machine->segment);
    boot(machine);
}

static uint64_t *total_of(struct machine *machine, const struct quota_amount *quota)
{
    for (guint i = 0;; i++) {
        if (i == machine->totals->len) {
            struct total fresh = {*quota->key, {.shape = quota->shape, .ends_at = quota->ends_at}};
            g_array_append_val(machine->totals, fresh);
        }
        struct total *total = &g_array_index(machine->totals, struct total, i);
        if (total->key.tag == quota->key->tag && total->quota.shape == quota->shape &&
            total->quota.ends_at == quota->ends_at)
            return &total->quota.amount;
    }
}

struct harvest {
    struct machine *machine;
    GArray *serials;
};

static void book_lease(const struct booking *booking, void *context)
{
    struct harvest *harvest = context;
    for (size_t i = 0; i < booking->charge_count; i++)
        *total_of(harvest->machine, &booking->charges[i]) += booking->charges[i].amount;
    g_array_append_val(harvest->serials, booking->serial);
}

static void book_count(const struct quota_amount *count, void *machine)
{
    *total_of(machine, count) = count->amount;
}

void machine_keep_up(struct machine *machine)
{
    g_autoptr(GArray) serials = g_array_new(false, false, sizeof(uint64_t));
    machine_enter(machine);
    segment_tend(machine->segment);
    harvest_leases(machine->segment, SIZE_MAX, book_lease, &(struct harvest){machine, serials});
    harvest_release(machine->segment, (uint64_t *)serials->data, serials->len);
    harvest_counts(machine->segment,
                   &(struct count_visitor){.count = book_count, .context = machine});
    harvest_counts_saved(machine->segment);
}
