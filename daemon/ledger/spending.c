/* Rows are never dropped, since a counter that vanished and came back would be counted wrongly. */
#include "daemon/ledger/spending.h"

#include <glib.h>

/* For each tier. Made-up models have no price, so they cannot take the room of real ones. */
enum { ROWS_MAX = 150, UNPRICED_ROWS_MAX = 50 };

struct row {
    struct key_name name;
    struct spent booked, pending;
};

struct breakdown {
    enum tier tier;
    GHashTable *by_tag; /* the writer's own */
    size_t count, unpriced;
    struct row rows[ROWS_MAX], others;
};

struct spending {
    GMutex lock; /* for the counts of rows, and what is booked */
    struct breakdown models, channels;
};

struct spending *spending_new(void)
{
    struct spending *spending = g_new0(struct spending, 1);
    g_mutex_init(&spending->lock);
    spending->models.tier = TIER_MODEL;
    spending->channels.tier = TIER_CHANNEL;
    spending->models.by_tag = g_hash_table_new(NULL, NULL);
    spending->channels.by_tag = g_hash_table_new(NULL, NULL);
    return spending;
}

void spending_free(struct spending *spending)
{
    g_hash_table_unref(spending->models.by_tag);
    g_hash_table_unref(spending->channels.by_tag);
    g_mutex_clear(&spending->lock);
    g_free(spending);
}

static void add_to(struct spent *sum, const struct spent *more)
{
    sum->input_tokens += more->input_tokens;
    sum->output_tokens += more->output_tokens;
    sum->cost_nanodollars += more->cost_nanodollars;
}

static struct row *row_for(struct spending *spending, struct breakdown *breakdown,
                           const struct key *key, bool priced)
{
    void *tag = GSIZE_TO_POINTER(key ? key->tag : 0);
    struct row *row = g_hash_table_lookup(breakdown->by_tag, tag);
    if (row)
        return row;
    if (breakdown->count == ROWS_MAX || (!priced && breakdown->unpriced == UNPRICED_ROWS_MAX))
        return &breakdown->others;
    row = &breakdown->rows[breakdown->count];
    if (key)
        row->name = key->name;
    g_hash_table_insert(breakdown->by_tag, tag, row);
    breakdown->unpriced += !priced;
    g_mutex_lock(&spending->lock);
    breakdown->count++;
    g_mutex_unlock(&spending->lock);
    return row;
}

void spending_add(struct spending *spending, enum tier tier, const struct key *key, bool priced,
                  const struct spent *spent)
{
    struct breakdown *breakdown = tier == TIER_MODEL ? &spending->models : &spending->channels;
    if (spent->input_tokens || spent->output_tokens || spent->cost_nanodollars)
        add_to(&row_for(spending, breakdown, key, priced || tier != TIER_MODEL)->pending, spent);
}

static void end_rows(struct breakdown *breakdown, bool committed)
{
    for (size_t i = 0; i <= breakdown->count; i++) {
        struct row *row = i < breakdown->count ? &breakdown->rows[i] : &breakdown->others;
        if (committed)
            add_to(&row->booked, &row->pending);
        row->pending = (struct spent){0};
    }
}

void spending_end(struct spending *spending, bool committed)
{
    g_mutex_lock(&spending->lock);
    end_rows(&spending->models, committed);
    end_rows(&spending->channels, committed);
    g_mutex_unlock(&spending->lock);
}

static void visit_rows(const struct breakdown *breakdown, spending_visitor *visit, void *context)
{
    for (const struct row *row = breakdown->rows; row < breakdown->rows + breakdown->count; row++)
        visit(breakdown->tier, &row->name, &row->booked, context);
    visit(breakdown->tier, NULL, &breakdown->others.booked, context);
}

void spending_visit(struct spending *spending, spending_visitor *visit, void *context)
{
    g_mutex_lock(&spending->lock);
    g_autofree struct spending *copy = g_memdup2(spending, sizeof *spending);
    g_mutex_unlock(&spending->lock);
    visit_rows(&copy->models, visit, context);
    visit_rows(&copy->channels, visit, context);
}
