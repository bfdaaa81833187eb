/* Reads and extends the cooldown in a channel's memory. */
#include "daemon/segment/cooldown.h"

#include "daemon/segment/subject.h"
#include "proto/tally.h"

/* How far the workers' clock is ahead of this process's monotonic one. The worker's was read a
 * moment ago, or longer if the thread has been held up since, so it is read again. */
static int64_t lead_ns(struct segment *segment)
{
    int64_t lead = INT64_MIN;
    for (int i = 0; i < 2; i++) {
        int64_t now_ns = (int64_t)segment_worker(segment)->now;
        lead = MAX(lead, now_ns - g_get_monotonic_time() * 1000);
    }
    return lead;
}

int64_t cooldown_until_us(struct segment *segment, const struct key *channel)
{
    struct worker *worker = segment_worker(segment);
    struct subject subject;
    subject_open(worker, channel, false, &subject);
    struct cell *memory = party_memory(worker, &subject.whole);
    uint64_t until_ns = memory ? atomic_load(&memory->memory.cooldown_until_ns) : 0;
    uint64_t left_ns = MIN(amount_left(until_ns, worker->now), UINT32_MAX * NS_PER_MS);
    int64_t end_ns = (int64_t)(worker->now + left_ns);
    worker_leave(worker);
    return left_ns ? (end_ns - lead_ns(segment)) / 1000 : 0;
}

void cooldown_extend(struct segment *segment, const struct key *channel, int64_t until_us)
{
    uint64_t until_ns = (uint64_t)(until_us * 1000 + lead_ns(segment));
    struct worker *worker = segment_worker(segment);
    struct subject subject;
    subject_open(worker, channel, true, &subject);
    struct cell *memory = party_make_memory(worker, &subject.whole);
    for (uint64_t seen = 0; memory && seen < until_ns;)
        if (atomic_compare_exchange_weak(&memory->memory.cooldown_until_ns, &seen, until_ns))
            break;
    worker_leave(worker);
}
