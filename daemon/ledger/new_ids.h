/* The ids that are not in the ids table yet.
 *
 * Hashes fall all over that table, so each would cost a commit a page. New ids are appended to a
 * second table instead, and found through a copy in memory. Once there are enough, a pass moves
 * them over in the order of their hashes, a step at a time, at the pace at which more come. */
#pragma once

#include "daemon/ledger/id_filter.h"
#include "daemon/ledger/ids.h"

struct new_ids;

struct new_id {
    struct usage_id id;
    int64_t booked_at;
    struct id_record record;
};

/* `most` are kept before a pass begins. The filter is told of each that is moved. */
struct new_ids *new_ids_new(struct database *database, struct id_filter *filter, unsigned most);
void new_ids_free(struct new_ids *ids);

/* Reads the copy afresh, and begins a pass. */
void new_ids_load(struct new_ids *ids);
/* NULL if it is not among them. It lasts until the next call. */
const struct new_id *new_ids_find(const struct new_ids *ids, const struct usage_id *id);
void new_ids_add(struct new_ids *ids, const struct new_id *id);
/* Takes a step of the pass, if one is under way. */
void new_ids_move_some(struct new_ids *ids);
