/* overrides: lists the admin's lasting changes, a page at a time. */
#include "daemon/call/reply.h"
#include "daemon/control/change.h"
#include "daemon/control/handlers.h"
#include "daemon/tiers.h"
#include "proto/frame.h"

enum { PAGE_RECORDS = 500, PAGE_BYTES = FRAME_RESPONSE_MAX / 2 };

/* The mode shows in `status`. */
static const enum override_kind listed_kinds[] = {OVERRIDE_TIER, OVERRIDE_NETWORK, OVERRIDE_ALLOWED,
                                                  OVERRIDE_KEY};

static ProtobufCBinaryData describe_text(struct call *call, const char *text)
{
    return reply_bytes(call, text, text ? strlen(text) : 0);
}

static ProtobufCBinaryData describe_owner(struct call *call, GBytes *owner)
{
    return owner ? reply_bytes(call, g_bytes_get_data(owner, NULL), g_bytes_get_size(owner))
                 : (ProtobufCBinaryData){0};
}

static char *describe_limit(struct call *call, json_t *limit)
{
    g_autoptr(GString) text = g_string_new("");
    const char *setting;
    json_t *value;
    json_object_foreach(limit, setting, value)
    {
        g_autofree char *quoted = json_dumps(value, JSON_ENCODE_ANY);
        g_string_append_printf(text, "%s%s = %s;", text->len ? " " : "", setting, quoted);
    }
    return reply_string(call, text->str);
}

static Slotgate__Grant *describe_grant(struct call *call, const struct policy_grant *given)
{
    Slotgate__Grant *grant = REPLY_NEW(call, grant);
    enum unit unit = shape_unit(given->shape);
    enum spill purse = shape_purse(given->shape);
    grant->unit = reply_string(call, unit_names[unit]);
    grant->period =
        reply_string(call, purse == SPILL_REJECT ? period_names[shape_period(given->shape)]
                                                 : spill_names[purse]);
    grant->added = reply_amount(call, unit, given->added);
    grant->forgiven = reply_amount(call, unit, given->forgiven);
    grant->ends_at = reply_time(given->ends_at);
    return grant;
}

/* The record keeps a grant for a while after its period. */
static void describe_grants(struct call *call, const GArray *grants, Slotgate__Override *shown)
{
    size_t count = grants ? grants->len : 0;
    shown->grants = reply_list(call, count);
    for (size_t at = 0; at < count; at++) {
        const struct policy_grant *grant = &g_array_index(grants, struct policy_grant, at);
        if (grant->ends_at > ev_time())
            shown->grants[shown->n_grants++] = describe_grant(call, grant);
    }
}

static bool has_only_grants(const struct override *record)
{
    struct override rest = *record;
    rest.grants = NULL;
    return override_is_empty(&rest);
}

static void describe_subject(struct call *call, const struct override *record,
                             Slotgate__Override *shown)
{
    char network[ADDRESS_TEXT_MAX];
    shown->allowed = record->kind == OVERRIDE_ALLOWED;
    bool is_network = record->kind == OVERRIDE_NETWORK || shown->allowed;
    shown->tier = reply_string(call, tier_name(is_network ? TIER_IP : record->tier));
    shown->is_default = record->kind == OVERRIDE_TIER;
    if (is_network)
        shown->key = reply_bytes(call, network, network_format(record->network, network));
    if (record->kind == OVERRIDE_KEY) {
        shown->key = reply_key(call, record->tier, &record->name);
        shown->name =
            reply_label(call, rules_policy(call->services->rules), record->tier, &record->name);
    }
}

static Slotgate__Override *describe(struct call *call, const struct override *record)
{
    Slotgate__Override *shown = REPLY_NEW(call, override);
    describe_subject(call, record, shown);
    shown->plan = describe_text(call, record->plan);
    shown->n_limits = json_array_size(record->limits);
    shown->unlimited = record->limits && shown->n_limits == 0;
    shown->limits = reply_list(call, shown->n_limits);
    for (size_t at = 0; at < shown->n_limits; at++)
        shown->limits[at] = describe_limit(call, json_array_get(record->limits, at));
    shown->anchor_at = record->anchor;
    shown->priority = reply_string(call, priority_names[record->priority]);
    shown->user = describe_owner(call, record->user);
    shown->contact = reply_string(call, record->contact);
    shown->pool = describe_owner(call, record->pool);
    shown->blocked = record->blocked_until != 0;
    shown->blocked_until = reply_time(record->blocked_until);
    shown->block_reason = reply_string(call, record->block_reason);
    shown->cooldown_until = (double)record->cooldown_until_ms / 1000;
    describe_grants(call, record->grants, shown);
    return shown;
}

/* The record after this one, in the order of listed_kinds. With NULL, the first. */
static const struct override *next_record(const struct overrides *overrides,
                                          const struct override *record)
{
    const struct override *next = record ? overrides_next(overrides, record) : NULL;
    bool passed = !record;
    for (size_t at = 0; !next && at < G_N_ELEMENTS(listed_kinds); at++) {
        if (passed)
            next = overrides_first(overrides, listed_kinds[at]);
        else
            passed = record->kind == listed_kinds[at];
    }
    return next;
}

/* `tier` is TIER_COUNT for all. The cursor is the identity of the last record given. */
static void fill_page(struct call *call, enum tier tier, const struct override *after)
{
    const struct overrides *overrides = rules_overrides(call->services->rules);
    Slotgate__OverrideList *list = REPLY_ANSWER(call, OVERRIDES, overrides, override_list);
    list->overrides = reply_list(call, PAGE_RECORDS);
    size_t bytes = 0;
    for (const struct override *record = after; (record = next_record(overrides, record));) {
        if (tier != TIER_COUNT &&
            tier != (record->kind == OVERRIDE_NETWORK ? TIER_IP : record->tier))
            continue;
        if (!tier_is_in_use(record->tier))
            continue;
        Slotgate__Override *shown = describe(call, record);
        if (shown->n_grants == 0 && has_only_grants(record))
            continue;
        list->overrides[list->n_overrides++] = shown;
        bytes += slotgate__override__get_packed_size(shown);
        if (list->n_overrides == PAGE_RECORDS || bytes > PAGE_BYTES) {
            g_autofree char *identity = override_identity(record);
            list->cursor = describe_text(call, identity);
            return;
        }
    }
}

bool handle_overrides(struct call *call, GError **error)
{
    const Slotgate__Overrides *query = call->request->overrides;
    enum tier tier = TIER_COUNT;
    if (*query->tier && !subject_parse_tier(query->tier, &tier, error))
        return false;
    g_autofree char *identity = g_strndup(text_of(query->cursor), query->cursor.len);
    g_autoptr(Override) after = *identity ? override_from_json(identity, "{}", NULL) : NULL;
    if (*identity && !after)
        return CALL_FAIL(error, INVALID, "the cursor is not one that an answer gave");
    rules_lock(call->services->rules);
    fill_page(call, tier, after);
    rules_unlock(call->services->rules);
    return true;
}
