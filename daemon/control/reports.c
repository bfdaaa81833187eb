/* report, export and audit: pages from the ledger. */
#include <inttypes.h>
#include <nettle/base16.h>

#include "daemon/call/books.h"
#include "daemon/call/reply.h"
#include "daemon/call/span.h"
#include "daemon/call/subject.h"
#include "daemon/cluster/survey/questions.h"
#include "daemon/cluster/survey/survey.h"
#include "daemon/control/handlers.h"
#include "daemon/tiers.h"

enum { AUDIT_PAGE = 200 }; /* an entry may hold sixteen limits */

static const char *const interval_names[] = {[REPORT_WHOLE] = "",
                                             [REPORT_HOUR] = "hour",
                                             [REPORT_DAY] = "day",
                                             [REPORT_MONTH] = "month",
                                             [REPORT_BILLING_PERIOD] = "billing"};

/* Besides the tiers' keys, the books know models, and the audit trail networks. */
static bool read_key(struct call *call, const Slotgate__Subject *given, struct page_query *query,
                     GError **error)
{
    struct subject subject;
    struct network network;
    if (!given)
        return true;
    int table = tier_find(given->tier, TABLE_COUNT);
    if (table == TIER_MODEL && given->has_key_case)
        key_from_text(&subject.key, rules_secret(call->services->rules), TIER_MODEL,
                      text_of(given->key), given->key.len);
    else if (table == TIER_IP ? !subject_find_network(call, given, &subject, &network, error)
                              : !subject_find_key(call, given, &subject, error))
        return false;
    query->has_key = true;
    query->key = subject.key;
    return true;
}

static bool read_booked_key(struct call *call, const Slotgate__Subject *given,
                            struct page_query *query, GError **error)
{
    return read_key(call, given, query, error) &&
           (!query->has_key || query->key.tier >= TIER_TOKEN ||
            CALL_FAIL(error, INVALID, "usage is booked by token, user, pool, channel and model"));
}

static ProtobufCBinaryData describe_name(struct call *call, enum tier tier,
                                         const struct booked_name *name)
{
    if (!name->forgotten)
        return reply_key(call, tier, &name->name);
    g_autofree char *text =
        g_strdup_printf("forgotten-%" PRIu64 "%s%.*s", name->forgotten, name->name.size ? "@" : "",
                        name->name.size, name->name.bytes);
    return reply_bytes(call, text, strlen(text));
}

struct report {
    struct call *call;
    struct report_query query;
};

static Slotgate__ReportRow *describe_row(struct call *call, const struct policy *policy,
                                         enum tier by, const struct report_row *booked)
{
    Slotgate__ReportRow *row = REPLY_NEW(call, report_row);
    const struct booked_amounts *total = &booked->total;
    row->starts_at = booked->span.starts_at;
    row->ends_at = reply_time(booked->span.ends_at);
    if (booked->key.present) {
        row->has_key_case = SLOTGATE__REPORT_ROW__HAS_KEY_KEY;
        row->key = describe_name(call, by, &booked->key);
        if (!booked->key.forgotten)
            row->name = reply_label(call, policy, by, &booked->key.name);
    }
    row->requests = total->requests;
    row->input_tokens = total->input_tokens;
    row->output_tokens = total->output_tokens;
    row->cost = reply_money(call, total->cost);
    row->estimated_tokens = booked->estimated.input_tokens + booked->estimated.output_tokens;
    row->estimated_cost = reply_money(call, booked->estimated.cost);
    row->overage_tokens = total->overage_tokens;
    row->overage_cost = reply_money(call, total->overage_cost);
    row->overage_billed = reply_money(call, total->overage_billed);
    row->overage_requests = total->overage_requests;
    row->credit_tokens = total->credit_tokens;
    row->credit_cost = reply_money(call, total->credit_cost);
    row->credit_requests = total->credit_requests;
    row->unpriced_tokens = booked->unpriced_tokens;
    return row;
}

static void take_report(const struct ledger_answer *answer, void *context)
{
    const struct report *report = context;
    struct call *call = report->call;
    const struct policy *policy = rules_policy(call->services->rules);
    Slotgate__ReportPage *page = REPLY_ANSWER(call, REPORT, report, report_page);
    page->n_rows = answer->count;
    page->rows = reply_list(call, answer->count);
    for (size_t at = 0; at < answer->count; at++)
        page->rows[at] = describe_row(call, policy, report->query.by, &answer->rows[at]);
    if (answer->more)
        page->cursor = reply_cursor(call, answer->cursor);
}

static bool fetch_report(struct report *report, bool local, GError **error)
{
    struct call *call = report->call;
    Slotgate__Coverage *coverage = NULL;
    if (call->services->survey && !local) {
        coverage = ask_report(call, &report->query, take_report, report, error);
        if (!coverage)
            return false;
    } else if (!books_ask(call->services, BOOKS_REPORT, &report->query, take_report, report,
                          error)) {
        return false;
    }
    call->response.report->cluster = coverage ? coverage : survey_coverage(call, true);
    return true;
}

bool handle_report(struct call *call, GError **error)
{
    const Slotgate__Report *given = call->request->report;
    int by = *given->by ? tier_find(given->by, TABLE_COUNT) : TIER_GLOBAL;
    int interval = subject_find_name(given->per, interval_names, G_N_ELEMENTS(interval_names));
    if (by != TIER_GLOBAL && by < TIER_TOKEN)
        return CALL_FAIL(error, INVALID, "a report is by token, user, pool, channel or model");
    if (interval < 0)
        return CALL_FAIL(error, INVALID, "a report is per hour, day, month or billing");
    struct report report = {call, {.by = by, .interval = interval}};
    struct page_query *page = &report.query.page;
    if (!span_read(call, given->from, given->to, page, error) ||
        !read_booked_key(call, given->subject, page, error))
        return false;
    /* So that one key's rows bear its name. */
    if (page->has_key && by == TIER_GLOBAL)
        report.query.by = page->key.tier;
    return reply_read_cursor(given->cursor, &page->cursor, error) &&
           fetch_report(&report, given->local, error);
}

static void describe_item_keys(struct call *call, const struct booked_name keys[TABLE_COUNT],
                               Slotgate__LineItem *item)
{
#define DESCRIBE(field, TIER)                                                                      \
    if (keys[TIER_##TIER].present) {                                                               \
        item->has_##field##_case = SLOTGATE__LINE_ITEM__HAS_##TIER##_##TIER;                       \
        item->field = describe_name(call, TIER_##TIER, &keys[TIER_##TIER]);                        \
    }
    DESCRIBE(token, TOKEN)
    DESCRIBE(user, USER)
    DESCRIBE(pool, POOL)
    DESCRIBE(channel, CHANNEL)
    DESCRIBE(model, MODEL)
#undef DESCRIBE
}

static Slotgate__LineItem *describe_item(struct call *call, const struct line_item *booked)
{
    Slotgate__LineItem *item = REPLY_NEW(call, line_item);
    const struct booked_amounts *amounts = &booked->amounts;
    char id[2 * sizeof booked->id + 1] = "";
    item->item = booked->number;
    item->began_at = (double)booked->began_unix_ms / 1000;
    describe_item_keys(call, booked->keys, item);
    item->requests = amounts->requests;
    item->input_tokens = amounts->input_tokens;
    item->output_tokens = amounts->output_tokens;
    item->cost = booked->priced ? reply_money(call, amounts->cost) : NULL;
    item->overage_tokens = amounts->overage_tokens;
    item->overage_cost = reply_money(call, amounts->overage_cost);
    item->overage_billed = reply_money(call, amounts->overage_billed);
    item->overage_requests = amounts->overage_requests;
    item->credit_tokens = amounts->credit_tokens;
    item->credit_cost = reply_money(call, amounts->credit_cost);
    item->credit_requests = amounts->credit_requests;
    item->estimated = booked->estimated;
    item->reversal = booked->reversal;
    item->operator_overage = booked->operator_overage;
    item->operator_credit = booked->operator_credit;
    item->corrects = booked->corrects;
    if (booked->has_id)
        base16_encode_update(id, sizeof booked->id, booked->id);
    item->id_sha256 = reply_string(call, id);
    return item;
}

static void take_export(const struct ledger_answer *answer, void *context)
{
    struct call *call = context;
    Slotgate__ExportPage *page = REPLY_ANSWER(call, EXPORT, export, export_page);
    page->n_items = answer->count;
    page->items = reply_list(call, answer->count);
    for (size_t at = 0; at < answer->count; at++)
        page->items[at] = describe_item(call, &answer->items[at]);
    page->more = answer->more;
    page->after = answer->cursor;
    page->rolled_up_through = answer->rolled_up_through;
    page->cluster = survey_coverage(call, true);
}

bool handle_export(struct call *call, GError **error)
{
    const Slotgate__Export *given = call->request->export;
    struct page_query query = {.cursor = given->after, .most = given->most};
    /* An invoice made from one host's items would be too small, and nothing else would show it. */
    if (call->services->survey && !given->local)
        return CALL_FAIL(error, INVALID,
                         "in a cluster each host has only its own line items; export on every "
                         "host with %s, or use report, which sums them all",
                         call->caller.over_http ? "\"local\": true" : "--local");
    return span_read(call, given->from, given->to, &query, error) &&
           read_booked_key(call, given->subject, &query, error) &&
           books_ask(call->services, BOOKS_EXPORT, &query, take_export, call, error);
}

static Slotgate__AuditRow *describe_change(struct call *call, const struct audit_entry *entry)
{
    Slotgate__AuditRow *row = REPLY_NEW(call, audit_row);
    row->made_at = (double)entry->at_unix_ms / 1000;
    row->action = reply_string(call, entry->action);
    if (entry->key.present) {
        row->tier = reply_string(call, tier_name(entry->tier));
        row->key = describe_name(call, entry->tier, &entry->key);
    }
    row->detail = reply_string(call, entry->detail);
    row->reason = reply_string(call, entry->reason);
    row->caller = reply_string(call, entry->caller);
    row->host = reply_string(call, entry->host);
    row->id = reply_bytes(call, entry->id.data, entry->id.size);
    return row;
}

static void take_audit(const struct ledger_answer *answer, void *context)
{
    struct call *call = context;
    Slotgate__AuditPage *page = REPLY_ANSWER(call, AUDIT, audit, audit_page);
    page->n_changes = answer->count;
    page->changes = reply_list(call, answer->count);
    for (size_t at = 0; at < answer->count; at++)
        page->changes[at] = describe_change(call, &answer->entries[at]);
    if (answer->more)
        page->cursor = reply_cursor(call, answer->cursor);
}

bool handle_audit(struct call *call, GError **error)
{
    const Slotgate__Audit *given = call->request->audit;
    struct page_query query = {.most = AUDIT_PAGE};
    return span_read(call, given->from, given->to, &query, error) &&
           read_key(call, given->subject, &query, error) &&
           reply_read_cursor(given->cursor, &query.cursor, error) &&
           books_ask(call->services, BOOKS_AUDIT, &query, take_audit, call, error);
}
