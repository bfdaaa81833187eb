/* Books each ended lease exactly once. */
#include "daemon/ledger/books.h"

#include "daemon/ledger/progress.h"
#include "daemon/ledger/prune.h"

enum { RECENT_IDS = 32768 };

/* A change to the segment that waits on the transaction. */
struct correction {
    struct key key;
    struct charge change; /* for a counter */
    bool for_rates, has_model;
    struct key_name model;
    uint64_t tokens, nanodollars;
};

struct lease_visit {
    struct books *books;
    int64_t fingerprint;
};

struct books *books_new(struct database *database, struct segment *segment)
{
    struct books *books = g_new(struct books, 1);
    *books = (struct books){
        .database = database,
        .segment = segment,
        .names = name_cache_new(database),
        .totals = totals_new(database, segment),
        .spending = spending_new(),
        .ids = ids_new(database, RECENT_IDS),
        .serials = g_array_new(false, false, sizeof(uint64_t)),
        .repeats = g_array_new(false, false, sizeof(uint64_t)),
        .seen = g_hash_table_new(NULL, NULL),
        .corrections = g_array_new(false, false, sizeof(struct correction)),
        .charges = g_array_new(false, false, sizeof(struct charge)),
    };
    entry_define_visit(database);
    return books;
}

void books_free(struct books *books)
{
    name_cache_free(books->names);
    totals_free(books->totals);
    ids_free(books->ids);
    spending_free(books->spending);
    g_array_unref(books->serials);
    g_array_unref(books->repeats);
    g_hash_table_unref(books->seen);
    g_array_unref(books->corrections);
    g_array_unref(books->charges);
    g_free(books);
}

/* Returns whether the serial is new to this transaction. */
static bool see(struct books *books, uint64_t serial)
{
    return g_hash_table_add(books->seen, GSIZE_TO_POINTER(serial));
}

/* Carries the last batch into this one. Its commit may be readable yet never have reached the disk,
 * so it is released only after this transaction has been synced behind it. */
static void recall_last_batch(struct books *books)
{
    sqlite3_stmt *row =
        database_query(books->database, "SELECT serials FROM last_batches WHERE segment = ?",
                       WITH(INTEGER(segment_id(books->segment))));
    if (database_next(books->database, row)) {
        const void *serials = sqlite3_column_blob(row, 0);
        g_array_append_vals(books->serials, serials,
                            sqlite3_column_bytes(row, 0) / sizeof(uint64_t));
    }
    sqlite3_reset(row);
    for (guint i = 0; i < books->serials->len; i++)
        see(books, g_array_index(books->serials, uint64_t, i));
    books->last_item = progress_numbered_through(books->database);
}

void books_begin(struct books *books, int64_t now_ms, const struct zone *zone)
{
    books->now_ms = now_ms;
    books->zone = zone;
    books->has_counts = false;
    books->counts = (struct batch_counts){0};
    books->changes_before = sqlite3_total_changes64(database_handle(books->database));
    g_array_set_size(books->serials, 0);
    g_array_set_size(books->repeats, 0);
    g_array_set_size(books->corrections, 0);
    g_hash_table_remove_all(books->seen);
    database_begin_writing(books->database);
    if (!books->sure) {
        recall_last_batch(books);
        ids_recall(books->ids);
    }
}

static void correct_counter(struct books *books, const struct correction *correction, int sign)
{
    const struct charge *change = &correction->change;
    struct quota_amount counter = {&correction->key, change->shape, change->ends_at,
                                   change->overage_per_mille, 0};
    harvest_correct(books->segment, &counter, sign * change->amount);
    if (books->feed)
        feed_note(books->feed, &correction->key);
}

/* A rise is made before the commit and a fall after it, so that a daemon killed between the two
 * leaves a counter too high for the rest of its period, and never too low. */
static void correct_counters(struct books *books, bool rises, int sign)
{
    for (guint i = 0; i < books->corrections->len; i++) {
        const struct correction *each = &g_array_index(books->corrections, struct correction, i);
        if (!each->for_rates && (each->change.amount > 0) == rises)
            correct_counter(books, each, sign);
    }
}

static void charge_rates(struct books *books)
{
    for (guint i = 0; i < books->corrections->len; i++) {
        const struct correction *each = &g_array_index(books->corrections, struct correction, i);
        if (each->for_rates)
            harvest_charge_rates(books->segment, &each->key, each->has_model ? &each->model : NULL,
                                 each->tokens, each->nanodollars);
    }
}

static void release(struct books *books, const GArray *serials)
{
    if (serials->len)
        harvest_release(books->segment, &g_array_index(serials, uint64_t, 0), serials->len);
}

bool books_commit(struct books *books, GError **error)
{
    totals_write(books->totals, books->zone);
    /* When unsure this always writes, which is how a disk that has failed is tried again. */
    if (books->serials->len || !books->sure)
        database_change(books->database, "REPLACE INTO last_batches VALUES (?, ?, ?)",
                        WITH(INTEGER(segment_id(books->segment)),
                             BLOB(books->serials->data, books->serials->len * sizeof(uint64_t)),
                             INTEGER(books->now_ms)));
    books->counts.wrote =
        sqlite3_total_changes64(database_handle(books->database)) != books->changes_before;

    struct ledger_progress progress =
        books->counts.wrote ? progress_read(books->database) : (struct ledger_progress){0};
    correct_counters(books, true, 1);
    books->sure = database_end(books->database, error);
    spending_end(books->spending, books->sure);
    if (!books->sure) {
        correct_counters(books, true, -1);
        name_cache_clear(books->names);
        harvest_look_again(books->segment);
        return false;
    }
    if (books->counts.wrote)
        segment_note_progress(books->segment, progress);
    release(books, books->serials);
    release(books, books->repeats);
    correct_counters(books, false, 1);
    charge_rates(books);
    if (books->has_counts)
        harvest_counts_saved(books->segment);
    return true;
}

void books_add_item(struct books *books, struct item *item)
{
    item->number = ++books->last_item;
    items_add(books->database, item);
}

void books_correct(struct books *books, const struct key *key, const struct charge *change)
{
    struct correction correction = {.key = *key, .change = *change};
    if (change->amount)
        g_array_append_val(books->corrections, correction);
}

void books_charge_rates(struct books *books, const struct key *key, const struct key_name *model,
                        uint64_t tokens, uint64_t nanodollars)
{
    struct correction correction = {.key = *key,
                                    .for_rates = true,
                                    .has_model = model,
                                    .tokens = tokens,
                                    .nanodollars = nanodollars};
    if (model)
        correction.model = *model;
    g_array_append_val(books->corrections, correction);
}

static struct charge charge_of(struct books *books, const struct quota_amount *amount,
                               int64_t began_at)
{
    if (books->feed)
        feed_note(books->feed, amount->key);
    struct charge charge = entry_charge_of(amount);
    charge.key = name_cache_number(books->names, amount->key);
    charge.began_at = (uint32_t)began_at;
    return charge;
}

static struct item item_of(struct books *books, const struct booking *booking)
{
    struct item item = {
        .entry = entry_of_booking(booking),
        .has_id = booking->has_id,
    };
    memcpy(item.id, booking->id, sizeof item.id);
    for (int i = 0; i < ENTRY_KEYS; i++)
        item.entry.keys[i] = name_cache_number(books->names, booking->keys[TIER_TOKEN + i]);
    return item;
}

static void add_charges(struct books *books, const struct booking *booking)
{
    g_array_set_size(books->charges, booking->charge_count);
    for (size_t i = 0; i < booking->charge_count; i++) {
        struct charge *charge = &g_array_index(books->charges, struct charge, i);
        *charge = charge_of(books, &booking->charges[i],
                            (int64_t)(booking->began_unix_ns / NS_PER_SECOND));
        totals_add(books->totals, charge);
    }
}

/* A repeat writes nothing, so after a crash it is simply found to be one again. */
static void take_back(struct books *books, const struct booking *booking)
{
    for (size_t i = 0; i < booking->charge_count; i++) {
        struct charge change = charge_of(books, &booking->charges[i], 0);
        change.amount = -change.amount;
        books_correct(books, booking->charges[i].key, &change);
    }
    g_array_append_val(books->repeats, booking->serial);
    books->counts.repeated_ids++;
}

/* Keeps what a late settle will need. */
static void keep_estimate(struct books *books, const struct booking *booking)
{
    database_change(
        books->database,
        "REPLACE INTO estimates (segment, serial, item, charges_only) VALUES (?, ?, ?, ?)",
        WITH(INTEGER(segment_id(books->segment)), INTEGER(booking->serial),
             INTEGER(books->last_item + booking->charges_only), INTEGER(booking->charges_only)));
    int64_t estimate = sqlite3_last_insert_rowid(database_handle(books->database));
    for (guint i = 0; i < books->charges->len; i++) {
        const struct charge *charge = &g_array_index(books->charges, struct charge, i);
        database_change(books->database,
                        "INSERT INTO estimate_charges VALUES (?, ?, ?, ?, ?, ?, ?)",
                        WITH(INTEGER(estimate), INTEGER(i), INTEGER(charge->key),
                             INTEGER(charge->shape), INTEGER(charge->ends_at),
                             INTEGER(charge->overage_per_mille), INTEGER(charge->amount)));
    }
}

static void count_item(struct batch_counts *counts, const struct entry *entry)
{
    const struct booked_amounts *amounts = &entry->amounts;
    counts->items++;
    counts->estimated_items += (entry->flags & MARK_ESTIMATED) != 0;
    counts->input_tokens += (uint64_t)amounts->input_tokens;
    counts->output_tokens += (uint64_t)amounts->output_tokens;
    counts->cost_nanodollars += (uint64_t)amounts->cost;
}

static void count_spending(struct spending *spending, const struct booking *booking,
                           const struct booked_amounts *amounts)
{
    struct spent spent = {amounts->input_tokens, amounts->output_tokens, amounts->cost};
    spending_add(spending, TIER_MODEL, booking->keys[TIER_MODEL], booking->priced, &spent);
    spending_add(spending, TIER_CHANNEL, booking->keys[TIER_CHANNEL], booking->priced, &spent);
}

/* Returns false for a repeat. */
static bool book_item(struct books *books, const struct booking *booking, int64_t fingerprint)
{
    struct item item = item_of(books, booking);
    /* A call that cost nothing leaves its id free for the next try. */
    bool claims_id = booking->has_id && (fingerprint || booking->input_tokens ||
                                         booking->output_tokens || booking->cost_nanodollars);
    /* A consume, which has a fingerprint, has only just been looked up. */
    if (claims_id && fingerprint)
        ids_put(books->ids, &item, fingerprint, books->now_ms);
    /* Equal estimates do not mean equal usage, and each may yet be settled. */
    else if (claims_id && !ids_claim(books->ids, &item, books->now_ms) && !booking->estimated)
        return false;
    add_charges(books, booking);
    entry_apportion(&item.entry, (struct charge *)books->charges->data, books->charges->len);
    books_add_item(books, &item);
    count_item(&books->counts, &item.entry);
    count_spending(books->spending, booking, &item.entry.amounts);
    return true;
}

static void book_lease(const struct booking *booking, void *context)
{
    const struct lease_visit *visit = context;
    struct books *books = visit->books;
    if (database_failure(books->database) || !see(books, booking->serial))
        return;
    if (booking->charges_only) {
        add_charges(books, booking);
    } else if (!book_item(books, booking, visit->fingerprint)) {
        take_back(books, booking);
        return;
    }
    if (booking->estimated)
        keep_estimate(books, booking);
    g_array_append_val(books->serials, booking->serial);
}

size_t books_take_leases(struct books *books, size_t most)
{
    return harvest_leases(books->segment, most, book_lease, &(struct lease_visit){books, 0});
}

void books_take_lease(struct books *books, uint64_t serial, int64_t fingerprint)
{
    harvest_lease(books->segment, serial, book_lease, &(struct lease_visit){books, fingerprint});
}

/* Requests past a quota have no lease, so their growth gets a line of its own, for invoices. */
static void book_spilled_requests(struct books *books, const struct key *key,
                                  const struct charge *total)
{
    struct key owner = {.tier = key->tier, .name = key->name};
    int64_t last_moment_ms = (int64_t)total->ends_at * MS_PER_SECOND - 1;
    int64_t growth = total->amount - totals_get(books->totals, total);
    bool is_credit = shape_purse(total->shape) == SPILL_CREDIT;
    struct item item = {
        .entry.began_ms = MIN(books->now_ms, last_moment_ms),
        .entry.amounts = {.overage_requests = is_credit ? 0 : growth,
                          .credit_requests = is_credit ? growth : 0},
    };
    if (!tier_is_customer(total->tier))
        item.entry.flags = is_credit ? MARK_OPERATOR_CREDIT : MARK_OPERATOR_OVERAGE;
    if (total->tier >= TIER_TOKEN)
        item.entry.keys[total->tier - TIER_TOKEN] =
            key->per_model ? name_cache_number(books->names, &owner) : total->key;
    if (growth)
        books_add_item(books, &item);
}

/* Counts are taken twice a second, so the requests may be of the second before. */
static void book_count(const struct quota_amount *count, void *context)
{
    struct books *books = context;
    if (prune_has_dropped(books, count))
        return;
    struct charge total = charge_of(books, count, books->now_ms / MS_PER_SECOND - 1);
    if (shape_purse(count->shape) != SPILL_REJECT)
        book_spilled_requests(books, count->key, &total);
    totals_set(books->totals, &total);
}

static void book_period(const struct period_end *end, void *context)
{
    struct books *books = context;
    totals_note_end(books->database, name_cache_number(books->names, end->key), end);
}

static void book_memory(const struct key_memory *memory, void *context)
{
    struct books *books = context;
    totals_remember(books->database, name_cache_number(books->names, memory->key), memory->plan_id,
                    memory->first_use_at);
}

void books_take_counts(struct books *books)
{
    harvest_counts(books->segment,
                   &(struct count_visitor){book_count, book_period, book_memory, books});
    books->has_counts = true;
}
