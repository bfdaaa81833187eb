/* Sums the counts that workers keep in the segment, and drains their samples. */
#include "daemon/segment/inspect.h"

#include "daemon/segment/reap.h"
#include "daemon/segment/room.h"

enum { SAMPLE_WEIGHT_MAX = 1 << 21 };

static void count_decisions(const struct segment_header *header, struct segment_statistics *totals)
{
    for (uint32_t i = 0; i < segment_worker_count(header); i++) {
        const struct worker_record *record = &header->workers[i];
        totals->admitted += record->admitted;
        totals->workers += record->attached && !record->in_daemon;
    }
    for (const struct refusal_counts *shard = header->refusals;
         shard < header->refusals + STATISTICS_SHARDS; shard++) {
        for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
            for (enum reason reason = 0; reason < REASON_COUNT; reason++) {
                totals->refused[tier][reason] += shard->refused[tier][reason];
                totals->shadowed[tier][reason] += shard->shadowed[tier][reason];
            }
        }
    }
}

void inspect_decisions(struct segment *segment, struct segment_statistics *statistics)
{
    *statistics = (struct segment_statistics){0};
    count_decisions(segment->header, statistics);
}

void inspect_statistics(struct segment *segment, struct segment_statistics *statistics)
{
    const struct worker *worker = segment_worker(segment);
    *statistics = (struct segment_statistics){
        .lease_room = lease_room(worker),
        .leases_expired = segment->leases_expired,
        .leases_orphaned = segment->leases_orphaned,
        .bytes = worker->policy->geometry.backed_bytes,
    };
    count_decisions(worker->header, statistics);
    for (enum tier tier = 0; tier < TABLE_COUNT; tier++) {
        statistics->keys[tier] =
            (struct room_use){room_used(worker, tier, POOL_KEYS), room_capacity(worker, tier)};
        statistics->cells[tier] = (struct room_use){room_used(worker, tier, POOL_CELLS),
                                                    room_size(worker, tier, POOL_CELLS)};
        statistics->keys_reclaimed[tier] = segment->keys_reclaimed[tier];
    }
    struct lease lease;
    for (uint64_t index = 0; reap_next_lease(worker, &index, UINT64_MAX, &lease);) {
        statistics->leases_open += lease.state.phase == PHASE_OPEN;
        statistics->leases_unbooked += lease.state.phase == PHASE_ENDED;
    }
}

static void copy_name(struct key_name *to, const char *bytes, size_t size, size_t most)
{
    to->size = (uint16_t)MIN(size, most);
    memcpy(to->bytes, bytes, to->size);
}

static bool is_limit_shape(uint32_t shape)
{
    return shape_kind(shape) && shape_kind(shape) < KIND_COUNT && shape_unit(shape) < UNIT_COUNT &&
           shape_period(shape) < PERIOD_COUNT;
}

static bool read_sample(struct sample *shared, uint64_t number, struct decision_sample *to)
{
    struct sample sample;
    if (shared->number != number + 1)
        return false;
    word_copy(&sample, shared, sizeof sample);
    atomic_thread_fence(memory_order_acquire);
    if (shared->number != number + 1 || sample.reason >= REASON_COUNT || sample.tier >= TIER_COUNT)
        return false;
    to->weight = MIN(sample.weight, SAMPLE_WEIGHT_MAX);
    to->reason = sample.reason;
    to->shadowed = sample.shadowed < REASON_COUNT ? sample.shadowed : REASON_NONE;
    to->downgraded = sample.downgraded;
    to->has[TIER_IP] = sample.tiers >> TIER_IP & 1;
    to->has[TIER_TOKEN] = sample.tiers >> TIER_TOKEN & 1;
    to->has[TIER_USER] = sample.tiers >> TIER_USER & 1;
    copy_name(&to->names[TIER_IP], sample.ip, KEY_NETWORK_SIZE, sizeof sample.ip);
    copy_name(&to->names[TIER_TOKEN], sample.token, KEY_DIGEST_SIZE, sizeof sample.token);
    copy_name(&to->names[TIER_USER], sample.user, sample.user_size, sizeof sample.user);
    copy_name(&to->model, sample.model, sample.model_size, sizeof sample.model);
    to->tier = sample.tier;
    copy_name(&to->key, sample.key, sample.key_size, sizeof sample.key);
    to->shape = is_limit_shape(sample.shape) ? sample.shape : 0;
    to->length_ns = MIN(sample.length_ns, WINDOW_LENGTH_MAX_NS);
    to->demand = MIN(sample.demand, INT64_MAX);
    to->capacity = MIN(sample.capacity, INT64_MAX);
    memcpy(to->limit_name, sample.limit_name, sizeof to->limit_name - 1);
    return true;
}

void inspect_samples(struct segment *segment, void (*visit)(const struct decision_sample *, void *),
                     void *context)
{
    struct segment_header *header = segment->header;
    struct decision_sample sample = {0};
    uint64_t end = header->sample_count;
    uint64_t number = end - MIN(end - segment->sample_cursor, SAMPLES_MAX);
    for (; number != end; number++)
        if (read_sample(&header->samples[number % SAMPLES_MAX], number, &sample))
            visit(&sample, context);
    segment->sample_cursor = end;
}
