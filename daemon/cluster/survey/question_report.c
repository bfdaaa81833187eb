/* Sums the hosts' reports by period and key name, on the thread of reports. */
#include "daemon/call/books.h"
#include "daemon/call/reply.h"
#include "daemon/call/subject.h"
#include "daemon/cluster/survey/canvass.h"
#include "daemon/cluster/survey/questions.h"
#include "daemon/cluster/survey/shelf.h"
#include "daemon/cluster/survey/survey.h"
#include "daemon/ledger/entry.h"
#include "daemon/tiers.h"
#include "proto/hash.h"

/* A call gathers for only so long, so that its caller's patience and the thread's turn both last.
 */
enum { GATHER_SECONDS = 2, AMOUNTS_COUNT = sizeof(struct booked_amounts) / sizeof(int64_t) };

/* --- Answering --- */

struct answering {
    struct call *call;
    Survey__Answer *answer;
};

static int64_t *write_amounts(struct call *call, const struct booked_amounts *amounts)
{
    return (void *)reply_bytes(call, amounts, sizeof *amounts).data;
}

static Survey__Row *write_row(struct call *call, const struct report_row *booked)
{
    Survey__Row *row = reply_new(call, &survey__row__descriptor);
    row->starts_at = booked->span.starts_at;
    row->ends_at = booked->span.ends_at;
    row->uncut_starts_at = booked->uncut.starts_at;
    row->uncut_ends_at = booked->uncut.ends_at;
    if (booked->key.forgotten) {
        row->key_case = SURVEY__ROW__KEY_FORGOTTEN;
        row->forgotten = booked->key.forgotten;
    } else if (booked->key.present) {
        row->key_case = SURVEY__ROW__KEY_NAME;
        row->name = reply_bytes(call, booked->key.name.bytes, booked->key.name.size);
    }
    row->n_total = row->n_estimated = AMOUNTS_COUNT;
    row->total = write_amounts(call, &booked->total);
    row->estimated = write_amounts(call, &booked->estimated);
    row->unpriced_tokens = booked->unpriced_tokens;
    return row;
}

static void write_page(const struct ledger_answer *page, void *context)
{
    const struct answering *to = context;
    to->answer->rows = reply_list(to->call, page->count);
    for (size_t at = 0; at < page->count; at++)
        to->answer->rows[to->answer->n_rows++] = write_row(to->call, &page->rows[at]);
    to->answer->more = page->more;
    to->answer->cursor = page->cursor;
}

bool answer_report(struct call *call, const Survey__Question *question, Survey__Answer *answer,
                   GError **error)
{
    const Survey__Report *asked = question->report;
    const struct named_zone *zone = zone_find(asked->zone, error);
    if (!zone)
        return false;
    int by = tier_find(asked->by, TABLE_COUNT);
    struct report_query query = {
        .page = {asked->from, asked->until, asked->only != NULL, .cursor = question->cursor},
        .by = by,
        .interval = asked->interval,
        .zone = zone->table};
    if (by < 0 || (by != TIER_GLOBAL && by < TIER_TOKEN) ||
        (asked->only && (!question_read_key(call->services, asked->only, &query.page.key) ||
                         query.page.key.tier < TIER_TOKEN)))
        return CALL_FAIL(error, INVALID, "usage is booked by token, user, pool, channel and model");
    return books_ask(call->services, BOOKS_REPORT, &query, write_page,
                     &(struct answering){call, answer}, error);
}

/* --- Merging --- */

/* What tells one row from another. A forgotten key's number is its host's own, so such a row has
 * the host's name, and is never merged. */
struct identity {
    struct span uncut;
    uint64_t forgotten;
    uint32_t host; /* of a forgotten key: a hash of its id */
    uint16_t present, name_size;
};

struct merged_row {
    struct span span;
    struct booked_amounts total, estimated;
    int64_t unpriced_tokens;
    struct identity identity;
    char name[]; /* it follows the identity with no gap, so the two are hashed as one */
};

_Static_assert(offsetof(struct merged_row, name) ==
                   offsetof(struct merged_row, identity) + sizeof(struct identity),
               "no gap");

struct merging {
    struct canvass *canvass;
    uint32_t from;
    GHashTable *index; /* until the rows are sorted */
    GPtrArray *rows;
};

static size_t identity_size(const struct merged_row *row)
{
    return sizeof row->identity + row->identity.name_size;
}

static const void *identity_of(const struct merged_row *row)
{
    return (const char *)row + offsetof(struct merged_row, identity);
}

/* Callers choose the keys, so the seed is not theirs to know. */
static guint hash_row(const void *row)
{
    return (guint)XXH3_64bits_withSeed(identity_of(row), identity_size(row), (uintptr_t)hash_row);
}

static gboolean equal_rows(const void *a, const void *b)
{
    return identity_size(a) == identity_size(b) &&
           memcmp(identity_of(a), identity_of(b), identity_size(a)) == 0;
}

/* Every host gives the same order. */
static int compare_rows(const void *first, const void *second)
{
    const struct merged_row *a = *(void *const *)first, *b = *(void *const *)second;
    if (a->span.starts_at != b->span.starts_at)
        return a->span.starts_at < b->span.starts_at ? -1 : 1;
    int order = amounts_compare(&b->total, &a->total);
    if (!order)
        order = memcmp(a->name, b->name, MIN(a->identity.name_size, b->identity.name_size));
    return order ? order : memcmp(&a->identity, &b->identity, sizeof a->identity);
}

static struct merged_row *read_row(const struct cluster_host *host, const Survey__Row *given)
{
    bool is_forgotten = given->key_case == SURVEY__ROW__KEY_FORGOTTEN;
    ProtobufCBinaryData name = {0};
    if (is_forgotten)
        name = (ProtobufCBinaryData){strlen(host->name), (uint8_t *)host->name};
    else if (given->key_case == SURVEY__ROW__KEY_NAME)
        name = given->name;
    if (name.len > KEY_NAME_MAX || given->n_total != AMOUNTS_COUNT ||
        given->n_estimated != AMOUNTS_COUNT)
        return NULL;
    struct merged_row *row = g_malloc(sizeof *row + name.len);
    *row = (struct merged_row){.span = {given->starts_at, given->ends_at},
                               .unpriced_tokens = given->unpriced_tokens,
                               .identity = {.uncut = {given->uncut_starts_at, given->uncut_ends_at},
                                            .forgotten = is_forgotten ? given->forgotten : 0,
                                            .host = is_forgotten ? g_str_hash(host->id) : 0,
                                            .present = given->key_case != SURVEY__ROW__KEY__NOT_SET,
                                            .name_size = (uint16_t)name.len}};
    memcpy(&row->total, given->total, sizeof row->total);
    memcpy(&row->estimated, given->estimated, sizeof row->estimated);
    memcpy(row->name, text_of(name), name.len);
    return row;
}

/* After a change of plan each host cuts the periods at its own first use of the new one, if it has
 * used both. The cluster's cut is the earliest. */
static void add_row(struct merged_row *sum, const struct merged_row *more)
{
    uint32_t uncut_start = sum->identity.uncut.starts_at;
    if (sum->span.starts_at == uncut_start ||
        (more->span.starts_at != uncut_start && more->span.starts_at < sum->span.starts_at))
        sum->span.starts_at = more->span.starts_at;
    sum->span.ends_at = MIN(sum->span.ends_at, more->span.ends_at);
    amounts_add(&sum->total, &more->total, 1);
    amounts_add(&sum->estimated, &more->estimated, 1);
    sum->unpriced_tokens = sum_saturating(sum->unpriced_tokens, more->unpriced_tokens);
}

static bool merge_page(const struct cluster_host *host, const Survey__Answer *page, void *context)
{
    struct merging *merging = context;
    for (size_t at = 0; at < page->n_rows; at++) {
        g_autofree struct merged_row *row = read_row(host, page->rows[at]);
        if (!row)
            return false;
        struct merged_row *sum = g_hash_table_lookup(merging->index, row);
        if (sum) {
            add_row(sum, row);
        } else {
            g_hash_table_add(merging->index, row);
            g_ptr_array_add(merging->rows, g_steal_pointer(&row));
        }
    }
    return true;
}

/* --- Asking --- */

static struct merging *merging_begin(struct call *call, const struct report_query *query)
{
    struct config *config = rules_hold_config(call->services->rules);
    Survey__Report asked = SURVEY__REPORT__INIT;
    Survey__Question question = SURVEY__QUESTION__INIT;
    asked.by = reply_string(call, tier_name(query->by));
    asked.interval = query->interval;
    asked.from = query->page.from;
    asked.until = query->page.until;
    asked.only = query->page.has_key ? question_write_key(call, &query->page.key) : NULL;
    asked.zone = reply_string(call, config->zone->name);
    config_unref(config);
    question.about_case = SURVEY__QUESTION__ABOUT_REPORT;
    question.report = &asked;
    struct merging merging = {canvass_begin(call->services, CANVASS_ALL, &question), asked.from,
                              g_hash_table_new(hash_row, equal_rows),
                              g_ptr_array_new_with_free_func(g_free)};
    return g_memdup2(&merging, sizeof merging);
}

static void merging_free(void *context)
{
    struct merging *merging = context;
    canvass_free(merging->canvass);
    g_clear_pointer(&merging->index, g_hash_table_unref);
    g_ptr_array_unref(merging->rows);
    g_free(merging);
}

static bool gather(struct merging *merging, GError **error)
{
    int64_t until_us = g_get_monotonic_time() + GATHER_SECONDS * G_TIME_SPAN_SECOND;
    while (!canvass_is_done(merging->canvass) && g_get_monotonic_time() < until_us) {
        if (!canvass_step(merging->canvass, merge_page, merging, error))
            return false;
        if (merging->rows->len > REPORT_ROWS_MAX)
            return CALL_FAIL(error, INVALID, REPORT_TOO_LONG, REPORT_ROWS_MAX);
    }
    if (merging->index && canvass_is_done(merging->canvass)) {
        g_clear_pointer(&merging->index, g_hash_table_unref);
        g_ptr_array_sort(merging->rows, compare_rows);
    }
    return true;
}

static struct report_row expand(const struct merged_row *merged)
{
    const struct identity *identity = &merged->identity;
    struct report_row row = {
        .span = merged->span,
        .key = {identity->present, identity->forgotten, {.size = identity->name_size}},
        .total = merged->total,
        .estimated = merged->estimated,
        .unpriced_tokens = merged->unpriced_tokens};
    memcpy(row.key.name.bytes, merged->name, identity->name_size);
    return row;
}

Slotgate__Coverage *ask_report(struct call *call, const struct report_query *query,
                               ledger_done *take, void *context, GError **error)
{
    struct shelf *shelf = survey_shelf(call->services->survey);
    uint64_t cursor = query->page.cursor;
    struct merging *merging =
        cursor ? shelf_take(shelf, cursor, merging_free, error) : merging_begin(call, query);
    if (!merging || !gather(merging, error)) {
        g_clear_pointer(&merging, merging_free);
        return NULL;
    }
    Slotgate__Coverage *coverage = survey_coverage(call, false);
    canvass_describe(merging->canvass, call, merging->from, coverage);

    size_t ready = merging->index ? 0 : merging->rows->len;
    size_t first = MIN(cursor & SHELF_PLACE_MASK, ready), end = MIN(first + LEDGER_PAGE_MAX, ready);
    g_autofree struct report_row *rows = g_new(struct report_row, end - first);
    for (size_t at = first; at < end; at++)
        rows[at - first] = expand(merging->rows->pdata[at]);
    struct ledger_answer page = {
        .rows = rows, .count = end - first, .more = merging->index || end < ready};
    if (page.more)
        page.cursor = shelf_put(shelf, cursor, merging, merging_free) | end;
    else
        merging_free(merging);
    take(&page, context);
    return coverage;
}
