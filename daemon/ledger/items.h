/* Line items: written once, in order, and never changed.
 *
 * They have no index, which would slow booking. Instead runs of them are sealed into blocks that
 * note their earliest and latest times, and a search by time reads only the blocks that overlap. */
#pragma once

#include "daemon/ledger/entry.h"
#include "daemon/segment/harvest.h"

struct item {
    struct entry entry;
    int64_t number, corrects;
    bool has_id;
    uint8_t id[BOOKING_ID_SIZE];
};

/* Which entries a query wants. */
struct selection {
    int64_t from_ms, until_ms;
    enum tier tier; /* TIER_GLOBAL for every key's */
    int64_t key;    /* its number; -1 for one that the books do not know */
};

struct selection selection_of(struct database *database, const struct page_query *query);

static inline bool selection_has_key(const struct selection *selection, const struct entry *entry)
{
    return selection->tier == TIER_GLOBAL || entry_key(entry, selection->tier) == selection->key;
}

struct item_range {
    int64_t first, last;
};

/* The ranges (struct item_range), in order, that may hold selected items numbered above `after`. */
GArray *items_ranges(struct database *database, const struct selection *selection, int64_t after);

/* The highest number ever given. */
int64_t items_last_number(struct database *database);
int64_t items_rolled_up_through(struct database *database);
void items_add(struct database *database, const struct item *item);
bool items_load(struct database *database, int64_t number, struct item *item);

/* Appends up to `query->most` to `items` (struct line_item). Returns whether there are more, and
 * sets the cursor that follows them. */
bool items_export(struct database *database, const struct page_query *query, GArray *items,
                  uint64_t *cursor);
