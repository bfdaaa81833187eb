/* Turns a request into parties: checks it, hashes its keys, and finds their slots. */
#include "client/engine/call.h"

#include "client/error.h"
#include "proto/address_ipv4.h"
#include "proto/hash.h"

static int check_sizes(const struct call *call)
{
    const slotgate_request *request = call->request;
    static const struct {
        const char *name;
        size_t offset;
    } texts[] = {
#define TEXT(field) {#field, offsetof(slotgate_request, field)}
        TEXT(ip),         TEXT(token),     TEXT(user),  TEXT(channel), TEXT(model),
        TEXT(token_plan), TEXT(user_plan), TEXT(group), TEXT(id),
#undef TEXT
    };
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
        const slotgate_text *text = (const void *)((const char *)request + texts[i].offset);
        if (text->data && text->size > SLOTGATE_TEXT_MAX)
            return error_set(SLOTGATE_ERROR_INVALID, "the %s is %zu bytes long; the most is %d",
                             texts[i].name, text->size, SLOTGATE_TEXT_MAX);
    }
    if (request->group.data && request->channel.data)
        return error_set(SLOTGATE_ERROR_INVALID, "give a channel or a group, not both");
    if ((call->counts.input | call->counts.output | request->requests |
         (call->has_cost ? call->cost_nanodollars : 0)) > CALL_AMOUNT_MAX ||
        call->counts.input + call->counts.output > CALL_AMOUNT_MAX)
        return error_set(SLOTGATE_ERROR_INVALID,
                         "an amount is negative or too large; one call counts less than 2^50");
    return 0;
}

__attribute__((noinline)) static struct party *
add_party(struct call *call, unsigned role, enum tier tier, uint64_t tag, slotgate_text text)
{
    struct party *party = &call->parties[role];
    party->tag = tag;
    party->slot = table_guess(table_home(call->worker, tier, tag), tag);
    party->text = text;
    party->entry = NULL;
    party->asked_plan = NULL;
    party->whole = NULL;
    party->changed_at = 0;
    party->tier = tier;
    party->source = SOURCE_DEFAULT;
    party->named = party->is_humble = false;
    worker_set_hazard(call->worker, role, tag);
    call->roles |= 1U << role;
    return party;
}

static uint64_t tag_of(const struct call *call, slotgate_text text)
{
    return policy_hash(call->worker->policy, text.data, text.size);
}

ALWAYS_INLINE void add_text(struct call *call, enum role role, enum tier tier, slotgate_text text)
{
    if (text.data)
        add_party(call, role, tier, tag_of(call, text), text);
}

ALWAYS_INLINE int add_ip(struct call *call, slotgate_text ip)
{
    const struct policy *policy = call->worker->policy;
    struct address network;
    if (likely(address_parse_ipv4(ip.data, ip.size, &network)))
        call->address = network;
    else if (address_parse(ip.data, ip.size, &call->address))
        network = hash_network_of(call->address, policy->ipv6_prefix);
    else
        return error_set(SLOTGATE_ERROR_INVALID,
                         "the ip is not an address such as 192.0.2.1 or 2001:db8::1, with no port");
    call->network = network;
    add_party(call, ROLE_IP, TIER_IP, hash_pair(&policy->secret, network.high, network.low),
              (slotgate_text){(const char *)&call->network, sizeof network});
    return 0;
}

enum { USUAL_CELLS = 3 };
enum { EXTRA_ROLES = ((1U << EXTRA_TIERS) - 1) << ROLE_EXTRA };

static int add_extra(struct call *call, const slotgate_extra *extra)
{
    const struct policy *policy = call->worker->policy;
    for (unsigned i = 0; i < EXTRA_TIERS && extra->tier.size; i++) {
        struct policy_text name = policy->tiers[TIER_EXTRA_1 + i].name;
        if (name.size != extra->tier.size ||
            memcmp(policy_at(policy, name.bytes), extra->tier.data, name.size) != 0)
            continue;
        if (!extra->key.data)
            return 0;
        if (call_has(call, ROLE_EXTRA + i) || extra->key.size > SLOTGATE_TEXT_MAX)
            return error_set(SLOTGATE_ERROR_INVALID, "give one %.*s, of at most %d bytes",
                             (int)name.size, extra->tier.data, SLOTGATE_TEXT_MAX);
        add_party(call, ROLE_EXTRA + i, TIER_EXTRA_1 + i, tag_of(call, extra->key), extra->key);
        return 0;
    }
    /* What is too long for a tier's name may be a key in the wrong place. */
    return error_set(SLOTGATE_ERROR_INVALID, "the config's `tiers` has none named \"%.*s\"",
                     extra->tier.size < TIER_NAME_SIZE ? (int)extra->tier.size : 0,
                     extra->tier.data ? extra->tier.data : "");
}

/* For a request that is not plainly valid. */
__attribute__((noinline)) static int check_and_add_extras(struct call *call)
{
    const slotgate_request *request = call->request;
    if (request->extra_count > EXTRA_TIERS)
        return error_set(SLOTGATE_ERROR_INVALID, "give at most %d extra tiers", EXTRA_TIERS);
    int result = check_sizes(call);
    for (uint32_t i = 0; result == 0 && i < request->extra_count; i++)
        result = add_extra(call, &request->extras[i]);
    return result;
}

void call_name_extra_tier(const struct call *call, slotgate_decision *decision)
{
    const struct policy *policy = call->worker->policy;
    struct policy_text name = policy->tiers[decision->tier].name;
    memcpy(decision->extra_tier, policy_at(policy, name.bytes), name.size);
    decision->extra_tier[name.size] = '\0';
}

static int ask_for_plan(struct call *call, enum role role, slotgate_text name)
{
    const struct policy *policy = call->worker->policy;
    if (!name.data)
        return 0;
    const struct policy_profile *plan = policy_plan(policy, name.data, name.size);
    if (!plan)
        return error_set(SLOTGATE_ERROR_UNKNOWN_PLAN, "the config has no plan named \"%.*s\"",
                         (int)name.size, name.data);
    if (call_has(call, role)) {
        call->parties[role].asked_plan = plan;
        call->notable |= 1U << role;
    }
    return 0;
}

static void add_linked(struct call *call, enum role role, enum tier tier, struct policy_key key)
{
    slotgate_text name = {policy_at(call->worker->policy, key.name.bytes), key.name.size};
    add_party(call, role, tier, key.tag, name)->named = true;
    call->notable |= 1U << role;
}

/* A token brings its user and its pool. A user that the request names too is counted once. */
static void follow_token(struct call *call, const struct policy_entry *entry)
{
    call->low_priority |= (entry->flags & ENTRY_LOW_PRIORITY) != 0;
    if (!(entry->user.tag || entry->pool.tag))
        return;
    if (entry->user.tag && !call_has(call, ROLE_USER))
        add_linked(call, ROLE_USER, TIER_USER, entry->user);
    else if (entry->user.tag && entry->user.tag != call->parties[ROLE_USER].tag)
        add_linked(call, ROLE_OWNER, TIER_USER, entry->user);
    if (entry->pool.tag)
        add_linked(call, ROLE_POOL, TIER_POOL, entry->pool);
    worker_publish_hazards(call->worker, call->roles);
}

ALWAYS_INLINE int add_request(struct call *call)
{
    const slotgate_request *request = call->request;
    if (unlikely(call->token)) {
        slotgate_text name = {call->token->name.bytes, call->token->name.size};
        add_party(call, ROLE_TOKEN, TIER_TOKEN, call->token->tag, name)->named = true;
    } else {
        add_text(call, ROLE_TOKEN, TIER_TOKEN, request->token);
    }
    add_text(call, ROLE_USER, TIER_USER, request->user);
    int result = request->ip.data ? add_ip(call, request->ip) : 0;
    add_text(call, ROLE_CHANNEL, TIER_CHANNEL, request->channel);
    if (call->mode != CALL_CHECK)
        add_text(call, ROLE_MODEL, TIER_MODEL, request->model);
    add_party(call, ROLE_GLOBAL, TIER_GLOBAL, GLOBAL_TAG, (slotgate_text){"", 0});
    return result;
}

/* Returns the role's bit if it is present and needs a closer look. */
ALWAYS_INLINE uint32_t locate_plainly(struct call *call, uint32_t roles, enum role role,
                                      enum tier tier)
{
    struct party *party = &call->parties[role];
    if (!(roles >> role & 1))
        return 0;
    if (unlikely(!party_locate_plainly(call->worker, party, tier)))
        return 1U << role;
    table_prefetch_cells(call->worker, party->slot, party->slot->cells ? USUAL_CELLS : 0);
    return 0;
}

/* The token comes first, since it may bring other parties. */
static int locate_notable(struct call *call)
{
    const slotgate_request *request = call->request;
    struct party *token = &call->parties[ROLE_TOKEN];
    int result = ask_for_plan(call, ROLE_TOKEN, request->token_plan);
    if (result == 0 && call->notable >> ROLE_TOKEN & 1) {
        party_locate(call->worker, token);
        if (token->entry)
            follow_token(call, token->entry);
    }
    if (result < 0 || (result = ask_for_plan(call, ROLE_USER, request->user_plan)) < 0)
        return result;
    for (uint32_t roles = call->notable & ~(1U << ROLE_TOKEN); roles; roles &= roles - 1)
        party_locate(call->worker, &call->parties[__builtin_ctz(roles)]);
    return 0;
}

int call_gather(struct call *call)
{
    const slotgate_request *request = call->request;
    call->roles = 0;
    int result = likely(request_is_plainly_valid(request)) ? 0 : check_and_add_extras(call);
    call->model = request->model;
    call->channel = request->channel;
    call->price_known = false;
    call->low_priority = request->priority == SLOTGATE_PRIORITY_LOW;
    if (unlikely(result < 0 || (result = add_request(call)) < 0))
        return result;
    uint32_t roles = call->roles;
    worker_publish_hazards(call->worker, roles);

    call->notable = (roles & EXTRA_ROLES) | locate_plainly(call, roles, ROLE_TOKEN, TIER_TOKEN) |
                    locate_plainly(call, roles, ROLE_USER, TIER_USER) |
                    locate_plainly(call, roles, ROLE_IP, TIER_IP) |
                    locate_plainly(call, roles, ROLE_CHANNEL, TIER_CHANNEL) |
                    locate_plainly(call, roles, ROLE_MODEL, TIER_MODEL) |
                    locate_plainly(call, roles, ROLE_GLOBAL, TIER_GLOBAL);
    if (call->notable || request->token_plan.data || request->user_plan.data)
        result = locate_notable(call);
    if (unlikely(call->mode == CALL_REROUTE))
        call->roles &= 1U << ROLE_CHANNEL | 1U << ROLE_MODEL;
    return result;
}

static void locate_late(struct call *call, unsigned role)
{
    worker_publish_hazards(call->worker, call->roles);
    party_locate(call->worker, &call->parties[role]);
    call->notable |= 1U << role;
}

void call_set_channel(struct call *call, slotgate_text channel)
{
    call->channel = channel;
    call->roles &= ~(1U << (ROLE_COUNT + ROLE_CHANNEL));
    add_party(call, ROLE_CHANNEL, TIER_CHANNEL, tag_of(call, channel), channel);
    locate_late(call, ROLE_CHANNEL);
}

void call_set_model(struct call *call, slotgate_text model)
{
    call->model = model;
    call->price_known = false;
    call->roles &= (1U << ROLE_COUNT) - 1;
    if (call->mode != CALL_CHECK) {
        add_party(call, ROLE_MODEL, TIER_MODEL, tag_of(call, model), model);
        locate_late(call, ROLE_MODEL);
    }
}

struct party *call_narrow(struct call *call, enum role role)
{
    const struct key_secret *secret = &call->worker->policy->secret;
    const struct party *whole = &call->parties[role];
    unsigned narrow = ROLE_COUNT + role;
    /* Callers choose models' names, so a flood of those must not lock out the real ones. */
    if (call->shares_models >> whole->tier & 1)
        return &call->parties[role];
    if (!call_has(call, narrow)) {
        /* Requests that name no model share one counter, as if it were the empty name. */
        slotgate_text model = call->model.data ? call->model : (slotgate_text){"", 0};
        struct key_name name;
        key_name_of_text(&name, TIER_MODEL, model.data, model.size);
        uint64_t tag = whole->tag ^ hash_model(secret, &name);
        add_party(call, narrow, whole->tier, tag, model)->whole = whole;
        call->parties[narrow].is_humble = true;
        locate_late(call, narrow);
    }
    return &call->parties[narrow];
}
