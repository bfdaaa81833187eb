/* The ids of the last seven days' usage, so that usage sent twice is booked once. */
#pragma once

#include "daemon/ledger/items.h"

/* An id belongs to its token, or with no token to its user, so customers cannot clash. */
struct usage_id {
    uint8_t hash[BOOKING_ID_SIZE];
    int64_t scope; /* that key's number, or 0 */
};

struct id_record {
    int64_t input_tokens, output_tokens, cost;
    /* Of what a consume was sent with; 0 for a lease. It leaves out any cost that was worked out
     * from a price, because prices may change between two tries. */
    int64_t fingerprint;
};

/* Where the search for expired ids has got to. Zero it to begin. */
struct id_sweep {
    uint8_t next[BOOKING_ID_SIZE];
};

struct ids;

struct ids *ids_new(struct database *database);
void ids_free(struct ids *ids);

struct usage_id ids_of_item(const struct item *item);
bool ids_find(struct ids *ids, const struct usage_id *id, int64_t now_ms, struct id_record *record);
void ids_put(struct ids *ids, const struct item *item, int64_t fingerprint, int64_t now_ms);
/* For a lease. Returns false if its id has been booked with these very amounts, and otherwise
 * remembers them, beside any others that the id has. */
bool ids_claim(struct ids *ids, const struct item *item, int64_t now_ms);
/* For a late settle: the real amounts take the estimate's place, or else stand beside the others.
 */
void ids_correct(struct ids *ids, const struct item *estimate, const struct item *real,
                 int64_t now_ms);
/* Call it first of all, and after a rollback: until then the copy in memory is not to be trusted.
 */
void ids_merge(struct ids *ids);
/* Looks at the next `count` ids, round and round, and deletes those that have expired. */
void ids_sweep(struct database *database, struct id_sweep *sweep, int64_t count, int64_t now_ms);
