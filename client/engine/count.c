/* Counts a call's outcome in the segment, and now and then writes a sample of it. */
#include "client/engine/call.h"

#include "proto/hash.h"
#include "proto/tally.h"

enum {
    STRIDE_MAX = 1 << 20,
    PACE_SAMPLES = 256,      /* that the thread's pace is the mean of */
    UNTHINNED_SAMPLES = 256, /* in a burst after a lull */
};

static uint8_t copy_name(const struct worker *worker, const struct party *party, char *to,
                         size_t room)
{
    struct key_name name;
    party_name(worker, party->whole ? party->whole : party, &name);
    size_t size = amount_least(name.size, room);
    memcpy(to, name.bytes, size);
    return (uint8_t)size;
}

static void copy_caller(const struct worker *worker, const struct party *party,
                        struct sample *sample)
{
    sample->tiers |= 1U << party->tier;
    if (party->tier == TIER_IP)
        copy_name(worker, party, sample->ip, sizeof sample->ip);
    else if (party->tier == TIER_TOKEN)
        copy_name(worker, party, sample->token, sizeof sample->token);
    else
        sample->user_size = copy_name(worker, party, sample->user, sizeof sample->user);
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
        sample->key_size =
            copy_name(call->worker, objection->party, sample->key, sizeof sample->key);
    if (!limit)
        return;
    sample->shape = limit->shape;
    sample->length_ns = limit->length_ns;
    sample->demand = objection->demand;
    sample->capacity = objection->capacity;
    memcpy(sample->limit_name, limit->name, sizeof sample->limit_name);
}

/* A kill in the middle leaves a sample with no number, which the daemon passes over. */
static void write_sample(struct segment_header *header, const struct sample *made)
{
    uint64_t number = atomic_fetch_add(&header->sample_count, 1);
    struct sample *sample = &header->samples[number % SAMPLES_MAX];
    atomic_exchange(&sample->number, 0);
    size_t start = offsetof(struct sample, weight);
    word_copy((char *)sample + start, (const char *)made + start, sizeof *made - start);
    atomic_store_explicit(&sample->number, number + 1, memory_order_release);
}

/* Every decision is sampled until they come faster than one an interval for long. The stride then
 * follows the thread's pace, and is drawn at random so that it keeps step with no pattern. */
static void take_sample(struct worker *worker, struct sampler *sampler,
                        const slotgate_request *request, struct sample *made)
{
    uint64_t passed_ns = worker->now - sampler->sampled_at;
    /* After a lull, the decisions passed over before it were not like this one. */
    uint32_t weight = passed_ns > SAMPLE_PATIENCE_NS ? 1 : sampler->weight;
    made->weight = weight;
    made->model_size = copy_text(request->model, made->model, sizeof made->model);
    write_sample(worker->header, made);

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

__attribute__((noinline)) static void sample_call(const struct call *call, struct sampler *sampler)
{
    static const enum role callers[] = {ROLE_IP, ROLE_TOKEN, ROLE_USER};
    const struct verdict *verdict = &call->verdict;
    struct sample made = {.reason = verdict->refusal.reason};
    for (size_t i = 0; i < sizeof callers / sizeof *callers; i++)
        if (call_has(call, callers[i]))
            copy_caller(call->worker, &call->parties[callers[i]], &made);
    made.downgraded = !made.reason && call_is_downgraded(call);
    made.shadowed = made.reason ? REASON_NONE : verdict->shadow.reason;
    if (made.reason || made.shadowed)
        copy_objection(call, made.reason ? &verdict->refusal : &verdict->shadow, &made);
    take_sample(call->worker, sampler, call->request, &made);
}

void express_sample(struct worker *worker, const slotgate_request *request)
{
    struct sample made = {0};
    struct address address;
    if (request->ip.data && address_parse(request->ip.data, request->ip.size, &address)) {
        address = hash_network_of(address, worker->policy->ipv6_prefix);
        copy_caller(worker,
                    &(struct party){.tier = TIER_IP, .text = {(char *)&address, sizeof address}},
                    &made);
    }
    if (request->token.data)
        copy_caller(worker, &(struct party){.tier = TIER_TOKEN, .text = request->token}, &made);
    if (request->user.data)
        copy_caller(worker, &(struct party){.tier = TIER_USER, .text = request->user}, &made);
    take_sample(worker, &worker->plain_sampler, request, &made);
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
        sample_call(call, sampler);
    else
        sampler->countdown--;
}
