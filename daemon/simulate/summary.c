/* Lays out the simulator's totals, costs and limits as tables. */
#include "daemon/simulate/summary.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "daemon/config/datetime.h"
#include "daemon/ledger/entry.h"
#include "daemon/tiers.h"
#include "proto/amount.h"

enum { HEADROOM_PERCENT = 20, TABLE_COLUMNS_MAX = 6, LISTED_MAX = 100 };

struct text_table {
    const char *alignments; /* 'l' or 'r' for each column */
    GPtrArray *cells;
};

static struct text_table table_new(const char *alignments, const char *titles)
{
    g_autofree char **cells = g_strsplit(titles, ",", -1);
    struct text_table table = {alignments, g_ptr_array_new_with_free_func(g_free)};
    for (char **cell = cells; *cell; cell++)
        g_ptr_array_add(table.cells, *cell);
    return table;
}

/* Keys and models are anyone's bytes, so those that could act on a terminal are replaced. */
__attribute__((format(printf, 2, 3))) static void add_cell(struct text_table *table,
                                                           const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *cell = g_string_new(NULL);
    for (const char *next = valid; *next; next = g_utf8_next_char(next))
        g_string_append_unichar(
            cell, g_unichar_iscntrl(g_utf8_get_char(next)) ? '?' : g_utf8_get_char(next));
    g_ptr_array_add(table->cells, g_string_free(cell, false));
}

/* Prints nothing for a table that has only its titles. */
static void table_finish(struct text_table *table)
{
    size_t columns = strlen(table->alignments);
    int widths[TABLE_COLUMNS_MAX] = {0};
    g_autoptr(GPtrArray) cells = table->cells;
    g_autoptr(GString) line = g_string_new(NULL);
    if (cells->len <= columns)
        return;
    for (guint i = 0; i < cells->len; i++)
        widths[i % columns] = MAX(widths[i % columns], (int)g_utf8_strlen(cells->pdata[i], -1));
    putchar('\n');
    for (guint i = 0; i < cells->len; i++) {
        const char *cell = cells->pdata[i];
        int padding = widths[i % columns] - (int)g_utf8_strlen(cell, -1);
        int before = table->alignments[i % columns] == 'r' ? padding : 0;
        g_string_append_printf(line, "%*s%s%*s  ", before, "", cell, padding - before, "");
        if ((i + 1) % columns == 0) {
            puts(g_strchomp(line->str));
            g_string_truncate(line, 0);
        }
    }
}

static void print_part(const char *title, int64_t tokens, int64_t cost)
{
    char dollars[AMOUNT_TEXT_MAX];
    if (tokens || cost)
        printf("%-11s %" PRId64 " tokens, $%s\n", title, tokens,
               amount_format_dollars(cost, dollars));
}

static void print_totals(const struct summary *summary)
{
    const GArray *rows = summary->trace->rows;
    struct booked_amounts all = {0};
    for (guint i = 0; i < summary->models->len; i++)
        amounts_add(&all, &g_array_index(summary->models, struct report_row, i).total, 1);
    char first[DATETIME_TEXT_MAX], last[DATETIME_TEXT_MAX], dollars[AMOUNT_TEXT_MAX];
    uint64_t first_ns = g_array_index(rows, struct trace_row, 0).unix_ns;
    uint64_t last_ns = g_array_index(rows, struct trace_row, rows->len - 1).unix_ns;
    uint64_t refused = rows->len - summary->admitted;

    printf("Rows        %u, from %s to %s\n", rows->len,
           datetime_format(first_ns / NS_PER_SECOND, summary->zone, first),
           datetime_format(last_ns / NS_PER_SECOND, summary->zone, last));
    printf("Admitted    %" PRIu64 "\n", summary->admitted);
    printf("Refused     %" PRIu64 " (%.1f%%)\n", refused, 100.0 * (double)refused / rows->len);
    if (summary->downgraded)
        printf("Downgraded  %" PRIu64 "\n", summary->downgraded);
    printf("Tokens      %" PRId64 " input, %" PRId64 " output\n", all.input_tokens,
           all.output_tokens);
    printf("Cost        $%s\n", amount_format_dollars(all.cost, dollars));
    print_part("Overage", all.overage_tokens, all.overage_cost);
    if (all.overage_cost)
        printf("  billed    $%s\n", amount_format_dollars(all.overage_billed, dollars));
    if (all.overage_requests)
        printf("Overage     %" PRId64 " requests\n", all.overage_requests);
}

static void print_models(const struct summary *summary)
{
    struct text_table table = table_new("lrrrr", "MODEL,REQUESTS,INPUT,OUTPUT,COST");
    for (guint i = 0; i < MIN(summary->models->len, LISTED_MAX); i++) {
        const struct report_row *row = &g_array_index(summary->models, struct report_row, i);
        const struct key_name *name = &row->key.name;
        const struct price *price = policy_price(summary->policy, name->bytes, name->size);
        char dollars[AMOUNT_TEXT_MAX];
        if (!row->total.requests)
            continue;
        if (row->key.present)
            add_cell(&table, "%.*s", name->size, name->bytes);
        else
            add_cell(&table, "(none)");
        add_cell(&table, "%" PRId64, row->total.requests);
        add_cell(&table, "%" PRId64, row->total.input_tokens);
        add_cell(&table, "%" PRId64, row->total.output_tokens);
        if (row->total.cost || (price && price->step_count))
            add_cell(&table, "$%s", amount_format_dollars(row->total.cost, dollars));
        else
            add_cell(&table, "no price");
    }
    table_finish(&table);
    if (summary->models->len > LISTED_MAX)
        printf("and %u cheaper models\n", summary->models->len - LISTED_MAX);
}

static char *format_like(const struct policy_limit *limit, uint64_t amount,
                         char text[AMOUNT_TEXT_MAX])
{
    if (limit->kind == KIND_QUOTA)
        return amount_format_quota(amount, limit->unit, shape_period(limit->shape), text);
    if (limit->kind == KIND_CONCURRENT)
        return amount_format(amount, UNIT_REQUESTS, text);
    return amount_format_rate(amount, limit->unit, limit->length_ns, text);
}

/* Rounded up to two significant digits. */
static uint64_t with_headroom(uint64_t peak)
{
    uint64_t amount = (peak * (100 + HEADROOM_PERCENT) + 99) / 100, step = 1;
    while (amount / step >= 100)
        step *= 10;
    return MIN((amount + step - 1) / step * step, AMOUNT_MAX);
}

static void add_limit_cell(struct text_table *table, const struct policy *policy,
                           const struct limit_demand *demand)
{
    const struct policy_limit *limit = demand->limit;
    struct policy_text plan = demand->profile->plan;
    char text[AMOUNT_TEXT_MAX];
    g_autoptr(GString) cell = g_string_new(NULL);
    g_string_printf(cell, "%s %s", kind_names[limit->kind],
                    format_like(limit, limit->amount, text));
    if (limit->capacity != limit->amount)
        g_string_append_printf(cell, ", burst %s",
                               amount_format(limit->capacity, limit->unit, text));
    if (limit->model.bytes)
        g_string_append_printf(cell, ", model %.*s", (int)limit->model.size,
                               (const char *)policy_at(policy, limit->model.bytes));
    if (limit->flags & LIMIT_EACH_MODEL)
        g_string_append(cell, ", each model");
    if (limit->flags & LIMIT_SHADOW)
        g_string_append(cell, ", shadow");
    if (*limit->name)
        g_string_append_printf(cell, ", \"%s\"", limit->name);
    if (plan.size)
        g_string_append_printf(cell, " (plan %.*s)", (int)plan.size,
                               (const char *)policy_at(policy, plan.bytes));
    add_cell(table, "%s", cell->str);
}

static void add_key_cell(struct text_table *table, const struct policy *policy, enum tier tier,
                         const struct key_name *name)
{
    char shown[KEY_SHOWN_MAX];
    policy_ref found = policy_find(policy, &policy->tiers[tier].entries, name->bytes, name->size);
    const struct policy_entry *entry = policy_at(policy, found);
    key_show(tier, name, shown);
    if (found && entry->label.size)
        add_cell(table, "%.*s", (int)entry->label.size,
                 (const char *)policy_at(policy, entry->label.bytes));
    else
        add_cell(table, "%s", tier == TIER_GLOBAL ? "-" : shown);
}

static void add_suggestion_cell(struct text_table *table, const struct limit_demand *demand)
{
    const struct policy_limit *limit = demand->limit;
    char amount[AMOUNT_TEXT_MAX], burst[AMOUNT_TEXT_MAX];
    format_like(limit, with_headroom(demand->peak), amount);
    uint64_t needed = (uint64_t)MIN(ceil(demand->burst_needed), (double)AMOUNT_MAX);
    if (limit->kind == KIND_RATE && limit->amount)
        add_cell(table, "%s, or burst %s", amount,
                 amount_format(with_headroom(needed), limit->unit, burst));
    else
        add_cell(table, "%s", amount);
}

/* Those that refused most, and then those that came nearest to it. */
static int compare_demands(const void *first, const void *second)
{
    const struct limit_demand *a = *(void *const *)first, *b = *(void *const *)second;
    if (a->refused != b->refused)
        return a->refused > b->refused ? -1 : 1;
    uint128 a_share = (uint128)a->peak * MAX(b->limit->amount, 1);
    uint128 b_share = (uint128)b->peak * MAX(a->limit->amount, 1);
    return (a_share < b_share) - (a_share > b_share);
}

static void print_limits(const struct summary *summary)
{
    struct text_table table =
        table_new("llrrll", "TIER,LIMIT,REFUSED,PEAK DEMAND,BUSIEST KEY,SUGGESTED");
    GPtrArray *limits = summary->limits;
    g_ptr_array_sort(limits, compare_demands);
    for (guint i = 0; i < MIN(limits->len, LISTED_MAX); i++) {
        const struct limit_demand *demand = limits->pdata[i];
        char peak[AMOUNT_TEXT_MAX];
        add_cell(&table, "%s", tier_name(demand->tier));
        add_limit_cell(&table, summary->policy, demand);
        add_cell(&table, "%" PRIu64, demand->refused);
        add_cell(&table, "%s", format_like(demand->limit, demand->peak, peak));
        if (demand->peak) {
            add_key_cell(&table, summary->policy, demand->tier, &demand->busiest);
            add_suggestion_cell(&table, demand);
        } else {
            add_cell(&table, "-");
            add_cell(&table, "-");
        }
    }
    table_finish(&table);
    if (limits->len > LISTED_MAX)
        printf("and %u limits under less pressure\n", limits->len - LISTED_MAX);
    if (limits->len)
        printf("\nA suggestion is the peak and %d%% headroom, rounded up.\n", HEADROOM_PERCENT);
}

static void print_by_reason(const uint64_t counts[TIER_COUNT][REASON_COUNT], const char *titles)
{
    struct text_table table = table_new("llr", titles);
    for (int tier = 0; tier < TIER_COUNT; tier++) {
        for (int reason = 1; reason < REASON_COUNT; reason++) {
            if (!counts[tier][reason])
                continue;
            add_cell(&table, "%s", tier_name(tier));
            add_cell(&table, "%s", reason_names[reason]);
            add_cell(&table, "%" PRIu64, counts[tier][reason]);
        }
    }
    table_finish(&table);
}

void summary_print(const struct summary *summary)
{
    print_totals(summary);
    print_models(summary);
    print_limits(summary);
    print_by_reason(summary->unexplained, "TIER,OTHER REASON,REFUSED");
    print_by_reason(summary->statistics.shadowed, "TIER,SHADOW LIMITS,WOULD HAVE REFUSED");
}
