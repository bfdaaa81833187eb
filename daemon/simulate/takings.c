/* Harvests a private segment into sums in memory, with the ledger's arithmetic. */
#include "daemon/simulate/takings.h"

#include "client/engine/lease.h"
#include "daemon/ledger/entry.h"

struct takings {
    struct segment *segment;
    GPtrArray *rows;      /* struct report_row, as they first came */
    GHashTable *by_model; /* those, by the model's tag; 0 for none */
    GHashTable *overage;  /* struct overage, as a set */
    GArray *serials;      /* uint64_t: summed, and still to be freed */
};

/* The requests past one quota in one period, as far as they have been summed. */
struct overage {
    uint64_t tag;
    uint32_t tier, shape, ends_at;
    uint64_t requests;
};

static guint hash_overage(const void *data)
{
    const struct overage *overage = data;
    return (guint)overage->tag + overage->shape * 31 + overage->ends_at;
}

static gboolean equal_overages(const void *first, const void *second)
{
    const struct overage *a = first, *b = second;
    return a->tag == b->tag && a->tier == b->tier && a->shape == b->shape &&
           a->ends_at == b->ends_at;
}

struct takings *takings_new(struct segment *segment)
{
    struct takings *takings = g_new(struct takings, 1);
    *takings = (struct takings){
        .segment = segment,
        .rows = g_ptr_array_new_with_free_func(g_free),
        .by_model = g_hash_table_new(NULL, NULL),
        .overage = g_hash_table_new_full(hash_overage, equal_overages, g_free, NULL),
        .serials = g_array_new(false, false, sizeof(uint64_t)),
    };
    return takings;
}

void takings_free(struct takings *takings)
{
    g_ptr_array_unref(takings->rows);
    g_hash_table_unref(takings->by_model);
    g_hash_table_unref(takings->overage);
    g_array_unref(takings->serials);
    g_free(takings);
}

static struct booked_amounts *total_of(struct takings *takings, const struct key *model)
{
    void *tag = GSIZE_TO_POINTER(model ? model->tag : 0);
    struct report_row *row = g_hash_table_lookup(takings->by_model, tag);
    if (!row) {
        row = g_new0(struct report_row, 1);
        if (model)
            row->key = (struct booked_name){.present = true, .name = model->name};
        g_hash_table_insert(takings->by_model, tag, row);
        g_ptr_array_add(takings->rows, row);
    }
    return &row->total;
}

static void sum_lease(const struct booking *booking, void *context)
{
    struct takings *takings = context;
    struct entry entry = entry_of_booking(booking);
    struct charge charges[LEASE_HOLDS_MAX];
    for (size_t i = 0; i < booking->charge_count; i++)
        charges[i] = entry_charge_of(&booking->charges[i]);
    entry_apportion(&entry, charges, booking->charge_count);
    amounts_add(total_of(takings, booking->keys[TIER_MODEL]), &entry.amounts, 1);
    g_array_append_val(takings->serials, booking->serial);
}

void takings_take_leases(struct takings *takings)
{
    g_array_set_size(takings->serials, 0);
    if (harvest_leases(takings->segment, SIZE_MAX, sum_lease, takings))
        harvest_release(takings->segment, &g_array_index(takings->serials, uint64_t, 0),
                        takings->serials->len);
}

static void sum_count(const struct quota_amount *count, void *context)
{
    struct takings *takings = context;
    if (shape_purse(count->shape) != SPILL_OVERAGE || !count->amount)
        return;
    struct overage fresh = {count->key->tag, count->key->tier, count->shape, count->ends_at, 0};
    struct overage *known = g_hash_table_lookup(takings->overage, &fresh);
    if (!known)
        g_hash_table_add(takings->overage, known = g_memdup2(&fresh, sizeof fresh));
    struct booked_amounts more = {.overage_requests = (int64_t)(count->amount - known->requests)};
    amounts_add(total_of(takings, NULL), &more, 1);
    known->requests = count->amount;
}

void takings_take_counts(struct takings *takings)
{
    harvest_counts(takings->segment,
                   &(struct count_visitor){.count = sum_count, .context = takings});
    harvest_counts_saved(takings->segment);
}

static int compare_rows(const void *first, const void *second)
{
    const struct report_row *a = first, *b = second;
    return amounts_compare(&b->total, &a->total);
}

void takings_list(const struct takings *takings, GArray *rows)
{
    for (guint i = 0; i < takings->rows->len; i++)
        g_array_append_vals(rows, takings->rows->pdata[i], 1);
    g_array_sort(rows, compare_rows); /* which is stable */
}
