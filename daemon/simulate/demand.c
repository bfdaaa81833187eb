/* Measures demand beside the engine, which counts only what it admits. */
#include "daemon/simulate/demand.h"

#include "proto/address_set.h"
#include "proto/glob.h"
#include "proto/hash.h"

enum { CACHE_LINE_BYTES = 64, PREFETCH_BYTES = 3 * CACHE_LINE_BYTES };

/* What one key is asking of one limit. */
struct gauge {
    struct limit_demand *total;
    uint64_t level;
    union {
        struct {
            double debt;
            uint64_t debt_at_ns;
        };
        struct {
            uint32_t period_ends_at, anchor;
        };
    };
    GHashTable *by_model; /* struct gauge, for an `each_model` limit */
};

struct subject {
    const struct policy_entry *entry;
    struct subject *user, *pool; /* a token's */
    GBytes *name;
    uint32_t gauge_count;
    struct gauge gauges[];
};

struct demand {
    const struct policy *policy;
    const struct trace *trace;
    struct subject *global;
    struct subject **by_place[TEXT_COLUMNS];
    GHashTable *subjects[TIER_COUNT]; /* by name */
    GHashTable *totals[TIER_COUNT];   /* struct limit_demand, by its limit */
    GPtrArray *limits;
};

struct call {
    const struct trace_row *row;
    slotgate_text model;
    uint64_t amounts[UNIT_COUNT];
};

/* The search for the limit that refused a row. */
struct blame {
    const slotgate_decision *refusal; /* NULL outside the tier that refused */
    struct limit_demand *culprit;
    int likeness;
};

static void free_subject(void *data)
{
    struct subject *subject = data;
    for (uint32_t i = 0; i < subject->gauge_count; i++)
        g_clear_pointer(&subject->gauges[i].by_model, g_hash_table_unref);
    g_bytes_unref(subject->name);
    g_free(subject);
}

static void free_total(void *data)
{
    struct limit_demand *total = data;
    agenda_clear(&total->expiry);
    g_free(total);
}

static struct limit_demand *total_of(struct demand *demand, enum tier tier,
                                     const struct policy_profile *profile,
                                     const struct policy_limit *limit)
{
    struct limit_demand *total = g_hash_table_lookup(demand->totals[tier], limit);
    if (!total) {
        total = g_new(struct limit_demand, 1);
        *total = (struct limit_demand){.tier = tier,
                                       .profile = profile,
                                       .limit = limit,
                                       .expiry.in_order = limit->kind != KIND_CONCURRENT};
        g_hash_table_insert(demand->totals[tier], (void *)limit, total);
        g_ptr_array_add(demand->limits, total);
    }
    return total;
}

static struct subject *subject_named(struct demand *demand, enum tier tier, const char *bytes,
                                     size_t size)
{
    const struct policy *policy = demand->policy;
    g_autoptr(GBytes) name = g_bytes_new(bytes, size);
    struct subject *subject = g_hash_table_lookup(demand->subjects[tier], name);
    if (subject)
        return subject;
    policy_ref found = policy_find(policy, &policy->tiers[tier].entries, bytes, size);
    const struct policy_entry *entry = found ? policy_at(policy, found) : NULL;
    const struct policy_profile *profile =
        policy_at(policy, entry && entry->profile ? entry->profile : policy->tiers[tier].profile);
    subject = g_malloc0(sizeof *subject + profile->count * sizeof *subject->gauges);
    subject->entry = entry;
    subject->name = g_steal_pointer(&name);
    subject->gauge_count = profile->count;
    for (uint32_t i = 0; i < profile->count; i++)
        subject->gauges[i].total = total_of(demand, tier, profile, &profile->limits[i]);
    g_hash_table_insert(demand->subjects[tier], subject->name, subject);
    return subject;
}

static struct subject *subject_linked(struct demand *demand, enum tier tier, struct policy_key key)
{
    const char *name = policy_at(demand->policy, key.name.bytes);
    return key.tag ? subject_named(demand, tier, name, key.name.size) : NULL;
}

static struct subject *subject_of_text(struct demand *demand, enum tier tier, slotgate_text text)
{
    const struct policy *policy = demand->policy;
    struct key_name name;
    struct address address;
    if (tier != TIER_IP) {
        key_name_of_text(&name, tier, text.data, text.size);
    } else if (!address_parse(text.data, text.size, &address) ||
               (policy->allowed &&
                address_set_contains(policy_at(policy, policy->allowed), address))) {
        return NULL;
    } else {
        key_name_of_network(&name, hash_network_of(address, policy->ipv6_prefix),
                            policy->ipv6_prefix);
    }
    struct subject *subject = subject_named(demand, tier, name.bytes, name.size);
    if (tier == TIER_TOKEN && subject->entry) {
        subject->user = subject_linked(demand, TIER_USER, subject->entry->user);
        subject->pool = subject_linked(demand, TIER_POOL, subject->entry->pool);
    }
    return subject;
}

static struct subject *subject_in(struct demand *demand, const struct trace_row *row,
                                  enum column column, enum tier tier)
{
    struct subject **known = &demand->by_place[column][row->texts[column]];
    if (!*known && row->texts[column])
        *known = subject_of_text(demand, tier, trace_text(demand->trace, row, column));
    return *known;
}

struct demand *demand_new(const struct policy *policy, const struct trace *trace)
{
    struct demand *demand = g_new(struct demand, 1);
    *demand = (struct demand){
        .policy = policy, .trace = trace, .limits = g_ptr_array_new_with_free_func(free_total)};
    for (enum column column = 0; column < TEXT_COLUMNS; column++)
        demand->by_place[column] = g_new0(struct subject *, trace->texts[column]->len);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        demand->subjects[tier] =
            g_hash_table_new_full(g_bytes_hash, g_bytes_equal, NULL, free_subject);
        demand->totals[tier] = g_hash_table_new(NULL, NULL);
    }
    demand->global = subject_named(demand, TIER_GLOBAL, "", 0);
    return demand;
}

void demand_free(struct demand *demand)
{
    for (enum column column = 0; column < TEXT_COLUMNS; column++)
        g_free(demand->by_place[column]);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        g_hash_table_unref(demand->subjects[tier]);
        g_hash_table_unref(demand->totals[tier]);
    }
    g_ptr_array_unref(demand->limits);
    g_free(demand);
}

GPtrArray *demand_limits(const struct demand *demand)
{
    return demand->limits;
}

/* The gauge that counts this call, or NULL if the limit is for other models. */
static struct gauge *gauge_for(const struct policy *policy, struct gauge *gauge,
                               slotgate_text model)
{
    const struct policy_limit *limit = gauge->total->limit;
    if (limit->model.bytes &&
        (!model.data || !glob_matches(policy_at(policy, limit->model.bytes), limit->model.size,
                                      model.data, model.size)))
        return NULL;
    if (!(limit->flags & LIMIT_EACH_MODEL))
        return gauge;
    if (!gauge->by_model)
        gauge->by_model = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    void *tag =
        GSIZE_TO_POINTER(hash_text(&policy->secret, model.data ? model.data : "", model.size));
    struct gauge *own = g_hash_table_lookup(gauge->by_model, tag);
    if (!own) {
        own = g_new0(struct gauge, 1);
        own->total = gauge->total;
        g_hash_table_insert(gauge->by_model, tag, own);
    }
    return own;
}

static void enter_period(const struct policy *policy, const struct subject *subject,
                         struct gauge *gauge, uint32_t now)
{
    const struct policy_limit *limit = gauge->total->limit;
    if (!gauge->period_ends_at)
        gauge->anchor = subject->entry && subject->entry->anchor ? subject->entry->anchor
                        : limit->flags & LIMIT_FROM_FIRST_USE    ? now
                                                                 : limit->anchor;
    gauge->level = 0;
    gauge->period_ends_at = calendar_span(policy_at(policy, limit->zone),
                                          shape_period(limit->shape), gauge->anchor, now)
                                .ends_at;
}

/* A bucket with no bottom: how deep it gets is the burst that would have been needed. */
static void deepen_debt(struct gauge *gauge, uint64_t now_ns, uint64_t amount)
{
    struct limit_demand *total = gauge->total;
    double refilled = (double)(now_ns - gauge->debt_at_ns) * (double)total->limit->amount /
                      (double)total->limit->length_ns;
    gauge->debt = MAX(gauge->debt - refilled, 0) + (double)amount;
    gauge->debt_at_ns = now_ns;
    total->burst_needed = MAX(total->burst_needed, gauge->debt);
}

static void add_to_gauge(const struct policy *policy, const struct subject *subject,
                         struct gauge *gauge, const struct call *call)
{
    struct limit_demand *total = gauge->total;
    const struct policy_limit *limit = total->limit;
    bool seats = limit->kind == KIND_CONCURRENT;
    uint64_t now_ns = call->row->unix_ns, amount = seats ? 1 : call->amounts[limit->unit];
    if (limit->kind == KIND_RATE)
        deepen_debt(gauge, now_ns, amount);
    if (limit->kind == KIND_QUOTA && now_ns / NS_PER_SECOND >= gauge->period_ends_at)
        enter_period(policy, subject, gauge, now_ns / NS_PER_SECOND);
    for (struct appointment due; agenda_take(&total->expiry, now_ns, &due);)
        ((struct gauge *)due.subject)->level -= due.amount;

    amount = MIN(amount, AMOUNT_MAX - gauge->level);
    gauge->level += amount;
    if (limit->kind != KIND_QUOTA)
        agenda_add(&total->expiry, (struct appointment){
                                       now_ns + (seats ? call->row->duration_ns : limit->length_ns),
                                       amount, gauge});
    if (gauge->level <= total->peak)
        return;
    size_t size;
    const void *name = g_bytes_get_data(subject->name, &size);
    total->peak = gauge->level;
    total->busiest.size = size;
    memcpy(total->busiest.bytes, size ? name : "", size);
}

/* A decision describes its limit without naming it. 0 means that this cannot be the one. */
static int likeness(const struct gauge *gauge, const slotgate_decision *decision)
{
    const struct policy_limit *limit = gauge->total->limit;
    if (limit->kind != decision->kind || limit->unit != decision->unit ||
        limit->flags & LIMIT_SHADOW)
        return 0;
    bool named = strncmp(limit->name, decision->limit_name, sizeof limit->name) == 0;
    bool sized = decision->limit == limit->amount || decision->limit == limit->capacity;
    bool timed = limit->kind == KIND_QUOTA ? decision->reset == gauge->period_ends_at
                                           : gauge->level > limit->capacity;
    return 1 + 4 * named + 2 * sized + timed;
}

static void note_subject(const struct policy *policy, struct subject *subject,
                         const struct call *call, struct blame *blame)
{
    for (uint32_t i = 0; i < subject->gauge_count; i++) {
        struct gauge *gauge = gauge_for(policy, &subject->gauges[i], call->model);
        if (!gauge)
            continue;
        add_to_gauge(policy, subject, gauge, call);
        if (blame->refusal && likeness(gauge, blame->refusal) > blame->likeness) {
            blame->likeness = likeness(gauge, blame->refusal);
            blame->culprit = gauge->total;
        }
    }
}

static struct call call_of(const struct demand *demand, const struct trace_row *row,
                           const slotgate_decision *decision)
{
    struct call call = {
        .row = row,
        .model =
            decision->downgraded ? decision->model : trace_text(demand->trace, row, COLUMN_MODEL),
        .amounts = {[UNIT_REQUESTS] = row->requests,
                    [UNIT_TOKENS] = row->input_tokens + row->output_tokens},
    };
    const struct price *price =
        call.model.data ? policy_price(demand->policy, call.model.data, call.model.size) : NULL;
    if (price && price->step_count)
        call.amounts[UNIT_MONEY] =
            price_cost(price, &(struct token_counts){.input = row->input_tokens,
                                                     .output = row->output_tokens});
    return call;
}

static void prefetch_subjects(const struct demand *demand, const struct trace_row *row)
{
    const struct trace_row *near = trace_ahead(demand->trace, row, 1);
    const struct trace_row *far = trace_ahead(demand->trace, row, 2);
    for (enum column column = 0; column < COLUMN_MODEL; column++) {
        const char *subject = (const char *)demand->by_place[column][near->texts[column]];
        __builtin_prefetch(&demand->by_place[column][far->texts[column]]);
        for (size_t offset = 0; subject && offset < PREFETCH_BYTES; offset += CACHE_LINE_BYTES)
            __builtin_prefetch(subject + offset);
    }
}

bool demand_note(struct demand *demand, const struct trace_row *row,
                 const slotgate_decision *decision)
{
    prefetch_subjects(demand, row);
    struct subject *token = subject_in(demand, row, COLUMN_TOKEN, TIER_TOKEN);
    struct subject *user = subject_in(demand, row, COLUMN_USER, TIER_USER);
    const struct {
        enum tier tier;
        struct subject *subject;
    } parties[] = {
        {TIER_GLOBAL, demand->global},
        {TIER_IP, subject_in(demand, row, COLUMN_IP, TIER_IP)},
        {TIER_EXTRA_1, subject_in(demand, row, COLUMN_EXTRA, TIER_EXTRA_1)},
        {TIER_EXTRA_2, subject_in(demand, row, COLUMN_EXTRA + 1, TIER_EXTRA_2)},
        {TIER_EXTRA_3, subject_in(demand, row, COLUMN_EXTRA + 2, TIER_EXTRA_3)},
        {TIER_TOKEN, token},
        {TIER_USER, user},
        {TIER_USER, token && token->user != user ? token->user : NULL},
        {TIER_POOL, token ? token->pool : NULL},
        {TIER_CHANNEL, decision->downgraded && decision->channel.data
                           ? subject_of_text(demand, TIER_CHANNEL, decision->channel)
                           : subject_in(demand, row, COLUMN_CHANNEL, TIER_CHANNEL)},
    };
    struct call call = call_of(demand, row, decision);
    struct blame blame = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(parties); i++) {
        bool refused = !decision->allowed && decision->tier == (int)parties[i].tier;
        blame.refusal = refused ? decision : NULL;
        if (parties[i].subject)
            note_subject(demand->policy, parties[i].subject, &call, &blame);
    }
    if (blame.culprit)
        blame.culprit->refused++;
    return blame.culprit;
}
