/* Booking: moves usage from the segment into the database, a transaction at a time, on the calling
 * thread.
 *
 * A transaction holds the line items, the totals, and the serials of its leases. The leases are
 * released after it commits and before the next begins, so only the last batch can be both booked
 * and still in the segment; whoever comes after a crash reads that batch and just releases it. */
#pragma once

#include "daemon/ledger/feed.h"
#include "daemon/ledger/ids.h"
#include "daemon/ledger/names.h"
#include "daemon/ledger/outcome.h"
#include "daemon/ledger/spending.h"
#include "daemon/ledger/totals.h"

/* What one transaction booked. The fields are those of struct ledger_health. */
struct batch_counts {
    uint64_t items, estimated_items, late_settles, repeated_ids;
    uint64_t input_tokens, output_tokens, cost_nanodollars;
    bool wrote;
};

struct books {
    struct database *database;
    struct segment *segment;
    struct name_cache *names;
    struct totals *totals;
    struct ids *ids;
    struct feed *feed; /* told of each key whose quotas change, or NULL */
    struct spending *spending;
    int64_t last_item;
    bool sure; /* the last transaction is known to have committed and been released */

    /* Of the open transaction. */
    int64_t now_ms, changes_before;
    const struct zone *zone;
    GArray *serials;     /* uint64_t: booked */
    GArray *repeats;     /* uint64_t: not booked, because their id was */
    GHashTable *seen;    /* both */
    GArray *corrections; /* struct correction */
    GArray *charges;     /* struct charge: of the lease in hand */
    bool has_counts;
    struct batch_counts counts;
};

struct books *books_new(struct database *database, struct segment *segment);
void books_free(struct books *books);

void books_begin(struct books *books, int64_t now_ms, const struct zone *zone);
/* On failure nothing is released, and the same leases come up again. */
bool books_commit(struct books *books, GError **error);

/* Books up to `most` ended leases, and returns how many it met. */
size_t books_take_leases(struct books *books, size_t most);
/* Books that lease if it is waiting. `fingerprint` goes with its id. */
void books_take_lease(struct books *books, uint64_t serial, int64_t fingerprint);
/* Books request quotas and memories. */
void books_take_counts(struct books *books);

/* Gives the item the next number and writes it. */
void books_add_item(struct books *books, struct item *item);
/* Changes a live counter in step with this transaction. */
void books_correct(struct books *books, const struct key *key, const struct charge *change);
/* Charges a key's rates once this transaction has committed. `model` may be NULL. */
void books_charge_rates(struct books *books, const struct key *key, const struct key_name *model,
                        uint64_t tokens, uint64_t nanodollars);
