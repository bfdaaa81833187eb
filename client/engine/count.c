/* Counts a call's outcome in the segment, and now and then writes a sample of it. */
#include "client/engine/call.h"

#include "proto/tally.h"

enum {
    STRIDE_MAX = 1 << 20,
    PACE_SAMPLES = 256,      /* that the thread's pace is the mean of */
    UNTHINNED_SAMPLES = 256, /* in a burst after a lull */
};

static uint8_t copy_name(const struct call *call, const struct party *party, char *to, size_t room)
{
    struct key_name name;
    party_name(call->worker, party->whole ? party->whole : party, &name);
    size_t size = amount_least(name.size, room);
    memcpy(to, name.bytes, size);
    return (uint8_t)size;
}

static uint8_t copy_caller(const struct call *call, enum role role, struct sample *sample, char *to,
                           size_t room)
{
    if (!call_has(call, role))
        return 0;
    sample->tiers |= 1U << call->parties[role].tier;
    return copy_name(call, &call->parties[role], to, room);
}

static uint8_t copy_text(slotgate_text text, char *to, size_t room)
{
    size_t size = text.data ? amount_least(text.size, room) : 0;
    if (size)
        memcpy(to, text.data, size);
    return (uint8_t)size;
}

static void copy_objection(const struct call *call, const struct objection *objection,
                           struct sample *sample)
{
    const struct policy_limit *limit = objection->limit;
    sample->tier = objection_tier(objection);
    if (objection->party)
        sample->key_size = copy_name(call, objection->party, sample->key, sizeof sample->key);
    if (!limit)
        return;
    sample->shape = limit->shape;
    sample->length_ns = limit->length_ns;
    sample->demand = objection->demand;
    sample->capacity = objection->capacity;
    memcpy(sample->limit_name, limit->name, sizeof sample->limit_name);
}

/* A kill in the middle leaves a sample with no number, which the daemon passes over. */
static void write_sample(const struct call *call, uint32_t weight)
{
    struct segment_header *header = call->worker->header;
    const struct verdict *verdict = &call->verdict;
    struct sample made = {.weight = weight, .reason = verdict->refusal.reason};
    copy_caller(call, ROLE_IP, &made, made.ip, sizeof made.ip);
    copy_caller(call, ROLE_TOKEN, &made, made.token, sizeof made.token);
    made.user_size = copy_caller(call, ROLE_USER, &made, made.user, sizeof made.user);
    made.model_size = copy_text(call->request->model, made.model, sizeof made.model);
    made.downgraded = !made.reason && call_is_downgraded(call);
    made.shadowed = made.reason ? REASON_NONE : verdict->shadow.reason;
    if (made.reason || made.shadowed)
        copy_objection(call, made.reason ? &verdict->refusal : &verdict->shadow, &made);

    uint64_t number = atomic_fetch_add(&header->sample_count, 1);
    struct sample *sample = &header->samples[number % SAMPLES_MAX];
    atomic_exchange(&sample->number, 0);
    size_t start = offsetof(struct sample, weight);
    word_copy((char *)sample + start, (char *)&made + start, sizeof made - start);
    atomic_store_explicit(&sample->number, number + 1, memory_order_release);
}

/* Every decision is sampled until they come faster than one an interval for long. The stride then
 * follows the thread's pace, and is drawn at random so that it keeps step with no pattern. */
static void sample(const struct call *call, struct sampler *sampler)
{
    struct worker *worker = call->worker;
    uint64_t passed_ns = worker->now - sampler->sampled_at;
    /* After a lull, the decisions passed over before it were not like this one. */
    uint32_t weight = passed_ns > SAMPLE_PATIENCE_NS ? 1 : sampler->weight;
    write_sample(call, weight);

    uint64_t interval_ns = atomic_load(&worker->header->sample_interval_ns);
    uint64_t budget_ns = 2 * UNTHINNED_SAMPLES * interval_ns;
    sampler->spent_ns =
        amount_least(amount_left(sampler->spent_ns, passed_ns) + interval_ns, budget_ns);
    sampler->recent_decisions +=
        PACE_SAMPLES * (uint64_t)weight - sampler->recent_decisions / PACE_SAMPLES;
    sampler->recent_ns += PACE_SAMPLES * amount_least(passed_ns, SAMPLE_PATIENCE_NS) -
                          sampler->recent_ns / PACE_SAMPLES;
    uint64_t stride = sampler->spent_ns < budget_ns / 2
                          ? 1
                          : sampler->recent_decisions * interval_ns / (sampler->recent_ns + 1);
    stride = amount_least(stride, amount_least(2 * (uint64_t)sampler->stride, STRIDE_MAX));
    sampler->stride = stride ? (uint32_t)stride : 1;
    sampler->weight = 1 + (uint32_t)worker_random(worker, 2 * (uint64_t)sampler->stride - 1);
    sampler->countdown = sampler->weight - 1;
    sampler->sampled_at = worker->now;
}

void call_count(const struct call *call)
{
    struct worker *worker = call->worker;
    const struct objection *refusal = &call->verdict.refusal, *shadow = &call->verdict.shadow;
    if (unlikely(call->verdict.is_paused))
        return;
    if (refusal->reason)
        worker_count_refusal(worker, objection_tier(refusal), refusal->reason);
    else
        worker_count(&worker->record->admitted);
    if (unlikely(shadow->reason) && !refusal->reason)
        atomic_fetch_add(&worker_refusals(worker)->shadowed[objection_tier(shadow)][shadow->reason],
                         1);

    bool is_notable = refusal->reason || shadow->reason || call_is_downgraded(call);
    struct sampler *sampler = is_notable ? &worker->notable_sampler : &worker->plain_sampler;
    if (unlikely(sampler_is_due(worker, sampler)))
        sample(call, sampler);
    else
        sampler->countdown--;
}
