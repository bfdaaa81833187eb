/* Makes a report in one pass, with a hash table: SQLite's GROUP BY would sort every item. */
#include "daemon/ledger/report.h"

#include "daemon/ledger/anchors.h"
#include "daemon/ledger/names.h"
#include "daemon/ledger/periods.h"

enum { LONGEST_HOUR_SECONDS = 3 * 3600 };

struct group {
    struct span span, uncut;
    int64_t key;
    struct booked_amounts total, estimated;
    int64_t unpriced_tokens;
};

struct report {
    GPtrArray *groups;
};

struct summing {
    const struct report_query *query;
    const struct zone *zone;
    struct selection selection;
    struct periods *periods; /* for billing periods */
    struct anchors *anchors; /* likewise */
    bool billed_by_selected; /* they are the selected key's, and not each row's own */
    bool for_customers;
    struct span recent; /* the last span that the calendar gave */
    GHashTable *index;
    GPtrArray *groups;
};

static guint hash_group(const void *data)
{
    const struct group *group = data;
    return (guint)group->key * 2654435761U + group->span.starts_at;
}

static gboolean equal_groups(const void *first, const void *second)
{
    const struct group *a = first, *b = second;
    return a->key == b->key && a->span.starts_at == b->span.starts_at &&
           a->span.ends_at == b->span.ends_at;
}

static int compare_numbers(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

static int compare_groups(const void *first, const void *second)
{
    const struct group *a = *(void *const *)first, *b = *(void *const *)second;
    if (a->span.starts_at != b->span.starts_at)
        return compare_numbers(a->span.starts_at, b->span.starts_at);
    int by_size = amounts_compare(&b->total, &a->total);
    return by_size ? by_size : compare_numbers(a->key, b->key);
}

/* For usage that is in no billing period. */
static struct span span_of(struct summing *summing, uint32_t at, int64_t payer)
{
    static const enum period calendar[] = {[REPORT_HOUR] = PERIOD_HOUR,
                                           [REPORT_DAY] = PERIOD_DAY,
                                           [REPORT_MONTH] = PERIOD_MONTH,
                                           [REPORT_BILLING_PERIOD] = PERIOD_MONTH};
    const struct report_query *query = summing->query;
    if (query->interval == REPORT_WHOLE)
        return (struct span){query->page.from, query->page.until};
    uint32_t anchor = summing->anchors ? anchors_find(summing->anchors, payer) : 0;
    if (anchor)
        return calendar_span(summing->zone, PERIOD_MONTH, anchor, at);
    if (at < summing->recent.starts_at || at >= summing->recent.ends_at)
        summing->recent = calendar_span(summing->zone, calendar[query->interval], 0, at);
    return summing->recent;
}

static struct group *group_of(struct summing *summing, const struct entry *entry)
{
    struct group wanted;
    wanted.key = entry_key(entry, summing->query->by);
    uint32_t at = (uint32_t)(entry->began_ms / MS_PER_SECOND);
    int64_t payer = summing->billed_by_selected ? summing->selection.key : wanted.key;
    const struct billed_period *period =
        summing->periods ? periods_find(summing->periods, payer, at) : NULL;
    wanted.span = period ? period->span : span_of(summing, at, payer);
    struct group *group = g_hash_table_lookup(summing->index, &wanted);
    if (!group) {
        group = g_new(struct group, 1);
        *group = (struct group){
            .span = wanted.span, .uncut = period ? period->uncut : wanted.span, .key = wanted.key};
        g_hash_table_add(summing->index, group);
        g_ptr_array_add(summing->groups, group);
    }
    return group;
}

static bool sum_entry(const struct entry *entry, void *context)
{
    struct summing *summing = context;
    if (entry->began_ms < summing->selection.from_ms ||
        entry->began_ms >= summing->selection.until_ms ||
        !selection_has_key(&summing->selection, entry))
        return true;
    struct booked_amounts amounts = entry->amounts;
    /* A customer is not billed for what the operator's own budget was passed by. */
    if (summing->for_customers && entry->flags & MARK_OPERATOR_OVERAGE)
        amounts.overage_tokens = amounts.overage_cost = amounts.overage_billed =
            amounts.overage_requests = 0;
    if (summing->for_customers && entry->flags & MARK_OPERATOR_CREDIT)
        amounts.credit_tokens = amounts.credit_cost = amounts.credit_requests = 0;
    struct group *group = group_of(summing, entry);
    if (entry->flags & MARK_UNPRICED)
        group->unpriced_tokens = sum_saturating(
            group->unpriced_tokens, sum_saturating(amounts.input_tokens, amounts.output_tokens));
    amounts_add(&group->total, &amounts, 1);
    if (entry->flags & MARK_ESTIMATED)
        amounts_add(&group->estimated, &amounts, 1);
    return summing->groups->len <= REPORT_ROWS_MAX;
}

static void sum_entries(struct database *database, struct summing *summing)
{
    struct entry_visitor visitor = {sum_entry, summing};
    entry_visit_all(database,
                    "SELECT 1 FROM summaries WHERE since >= ?1 AND since < ?2 AND " ENTRY_VISIT,
                    WITH(INTEGER(summing->selection.from_ms / MS_PER_SECOND - LONGEST_HOUR_SECONDS),
                         INTEGER(summing->selection.until_ms / MS_PER_SECOND)),
                    &visitor);
    g_autoptr(GArray) ranges = items_ranges(database, &summing->selection, 0);
    for (guint i = 0; i < ranges->len; i++) {
        struct item_range range = g_array_index(ranges, struct item_range, i);
        entry_visit_all(database,
                        "SELECT 1 FROM items WHERE number BETWEEN ?1 AND ?2 AND " ENTRY_VISIT,
                        WITH(INTEGER(range.first), INTEGER(range.last)), &visitor);
    }
}

static bool has_quotas(enum tier tier)
{
    return tier >= TIER_TOKEN && tier < TIER_COUNT;
}

static const char *fault_of(const struct report_query *query)
{
    enum tier selected = query->page.has_key ? query->page.key.tier : TIER_GLOBAL;
    if (query->by == TIER_IP || query->by >= TABLE_COUNT || selected == TIER_IP)
        return "usage is booked by token, user, pool, channel and model; name one of those";
    if (query->interval > REPORT_BILLING_PERIOD)
        return "a report goes by hour, day, month or billing period";
    if (query->interval == REPORT_BILLING_PERIOD && !has_quotas(query->by) && !has_quotas(selected))
        return "billing periods belong to keys; report by token, user, pool or channel, or for "
               "one of them";
    if (query->page.until && query->page.until <= query->page.from)
        return "the report would end before it begins; give an end that is after the start";
    return NULL;
}

static void load_periods(struct database *database, struct summing *summing)
{
    const struct selection *selection = &summing->selection;
    enum tier by = summing->query->by;
    summing->billed_by_selected =
        has_quotas(selection->tier) && (tier_is_customer(selection->tier) || !has_quotas(by));
    summing->periods = summing->billed_by_selected
                           ? periods_load(database, selection, selection->tier, selection->key)
                           : periods_load(database, selection, by, 0);
}

struct report *report_make(struct database *database, struct segment *segment,
                           const struct report_query *query, const struct zone *zone,
                           struct outcome *outcome)
{
    const char *fault = fault_of(query);
    if (fault) {
        outcome_fail(outcome, SLOTGATE_ERROR_INVALID, "%s", fault);
        return NULL;
    }
    g_autoptr(GHashTable) index = g_hash_table_new(hash_group, equal_groups);
    g_autoptr(GPtrArray) groups = g_ptr_array_new_with_free_func(g_free);
    struct summing summing = {.query = query,
                              .zone = zone,
                              .selection = selection_of(database, &query->page),
                              .index = index,
                              .groups = groups};
    summing.for_customers = tier_is_customer(query->by) || tier_is_customer(summing.selection.tier);
    if (query->interval == REPORT_BILLING_PERIOD) {
        load_periods(database, &summing);
        summing.anchors = anchors_new(database, segment);
    }
    sum_entries(database, &summing);
    periods_free(summing.periods);
    anchors_free(summing.anchors);
    if (groups->len > REPORT_ROWS_MAX) {
        outcome_fail(outcome, SLOTGATE_ERROR_INVALID, REPORT_TOO_LONG, REPORT_ROWS_MAX);
        return NULL;
    }
    g_ptr_array_sort(groups, compare_groups);
    struct report *report = g_new(struct report, 1);
    report->groups = g_steal_pointer(&groups);
    return report;
}

void report_free(struct report *report)
{
    if (!report)
        return;
    g_ptr_array_unref(report->groups);
    g_free(report);
}

bool report_page(struct database *database, const struct report *report, size_t first, size_t most,
                 GArray *rows)
{
    size_t end = MIN(first + most, report->groups->len);
    for (size_t i = first; i < end; i++) {
        const struct group *group = report->groups->pdata[i];
        struct report_row row = {.span = group->span,
                                 .uncut = group->uncut,
                                 .total = group->total,
                                 .estimated = group->estimated,
                                 .unpriced_tokens = group->unpriced_tokens};
        names_show(database, group->key, &row.key);
        g_array_append_val(rows, row);
    }
    return end < report->groups->len;
}
