/* events: pages of the log of refusals. */
#include "daemon/call/books.h"
#include "daemon/call/reply.h"
#include "daemon/call/span.h"
#include "daemon/call/subject.h"
#include "daemon/cluster/survey/survey.h"
#include "daemon/control/handlers.h"
#include "daemon/defence/event_log.h"
#include "daemon/tiers.h"

enum { PAGE_DEFAULT = 100, PAGE_MAX = 1000 };

static struct key_name key_name_of(const struct event_name *name)
{
    struct key_name whole = {.size = name->size};
    memcpy(whole.bytes, name->bytes, name->size);
    return whole;
}

/* A token shows as its name, if it has one. */
static ProtobufCBinaryData describe_caller(struct call *call, const struct policy *policy,
                                           enum tier tier, const struct event_name *given)
{
    struct key_name name = key_name_of(given);
    ProtobufCBinaryData label =
        tier == TIER_TOKEN ? reply_label(call, policy, tier, &name) : (ProtobufCBinaryData){0};
    return label.len ? label : reply_key(call, tier, &name);
}

static void describe_names(struct call *call, const struct event *event, Slotgate__Event *shown)
{
    const struct policy *policy = rules_policy(call->services->rules);
    if (event->names[EVENT_KEY].present) {
        struct key_name name = key_name_of(&event->names[EVENT_KEY]);
        shown->has_key_case = SLOTGATE__EVENT__HAS_KEY_KEY;
        shown->key = reply_key(call, event->tier, &name);
        shown->name = reply_label(call, policy, event->tier, &name);
    }
#define DESCRIBE(field, ROLE)                                                                      \
    if (event->names[EVENT_##ROLE].present) {                                                      \
        shown->has_##field##_case = SLOTGATE__EVENT__HAS_##ROLE##_##ROLE;                          \
        shown->field = describe_caller(call, policy, TIER_##ROLE, &event->names[EVENT_##ROLE]);    \
    }
    DESCRIBE(ip, IP)
    DESCRIBE(token, TOKEN)
    DESCRIBE(user, USER)
    DESCRIBE(model, MODEL)
#undef DESCRIBE
}

static void describe_limit(struct call *call, const struct event *event, Slotgate__Event *shown)
{
    enum unit unit = shape_unit(event->shape) % UNIT_COUNT;
    shown->figure = reply_string(call, event->figure);
    shown->limit_name = reply_string(call, event->limit_name);
    shown->kind = reply_string(call, kind_names[shape_kind(event->shape) % KIND_COUNT]);
    shown->unit = reply_string(call, unit_names[unit]);
    shown->demand = reply_amount(call, unit, event->demand);
    shown->limit = reply_amount(call, unit, event->capacity);
}

static Slotgate__Event *describe(struct call *call, const struct event *event)
{
    Slotgate__Event *shown = REPLY_NEW(call, event);
    shown->event = event->number;
    shown->first_at = (double)event->first_ms / 1000;
    shown->last_at = (double)event->last_ms / 1000;
    shown->count = event->count;
    shown->estimated = (event->flags & EVENT_ESTIMATED) != 0;
    shown->shadow = (event->flags & EVENT_SHADOW) != 0;
    shown->many_keys = (event->flags & EVENT_MANY_KEYS) != 0;
    shown->reason = reply_string(call, reason_names[event->reason]);
    shown->tier = reply_string(call, tier_name(event->tier));
    describe_names(call, event, shown);
    if (event->shape)
        describe_limit(call, event, shown);
    return shown;
}

static void take_events(const struct ledger_answer *answer, void *context)
{
    struct call *call = context;
    Slotgate__EventPage *page = REPLY_ANSWER(call, EVENTS, events, event_page);
    page->cluster = survey_coverage(call, true);
    page->n_events = answer->count;
    page->events = reply_list(call, answer->count);
    for (size_t at = 0; at < answer->count; at++)
        page->events[at] = describe(call, &answer->events[at]);
    page->more = answer->more;
    page->after = answer->cursor;
}

static bool read_times(struct call *call, struct event_query *query, GError **error)
{
    const Slotgate__Events *given = call->request->events;
    struct page_query span = {0};
    if (!span_read(call, given->from, given->to, &span, error))
        return false;
    int64_t kept_from_ms = event_log_kept_from_ms(rules_defence(call->services->rules).events);
    query->from_ms = MAX((int64_t)span.from * 1000, kept_from_ms);
    query->until_ms = *given->to ? (int64_t)span.until * 1000 : INT64_MAX;
    return true;
}

static bool read_subject(struct call *call, struct event_query *query, GError **error)
{
    const Slotgate__Subject *given = call->request->events->subject;
    struct subject subject;
    if (!given)
        return true;
    if (!subject_find(call, given, &subject, error))
        return false;
    query->tier = subject.key.tier;
    if (given->has_key_case)
        query->key = event_name_of(&subject.key.name);
    return true;
}

bool handle_events(struct call *call, GError **error)
{
    const Slotgate__Events *given = call->request->events;
    int reason = subject_find_name(given->reason, reason_names, REASON_COUNT);
    if (reason < 0)
        return CALL_FAIL(error, INVALID,
                         "the reason must be rate, concurrency, quota, too_large, blocked, "
                         "cooldown, full or unavailable");
    struct event_query query = {
        .has_after = given->has_after_case,
        .after = given->has_after_case ? given->after : 0,
        .most = given->most ? MIN(given->most, PAGE_MAX) : PAGE_DEFAULT,
        .reason = reason,
        .tier = TIER_COUNT,
    };
    if (!read_times(call, &query, error) || !read_subject(call, &query, error))
        return false;
    /* A follower asks often, and would leave nothing to fold. */
    if (!query.after)
        lane_post(call->services->loop, event_log_flush, call->services->events);
    return books_ask(call->services, BOOKS_EVENTS, &query, take_events, call, error);
}
