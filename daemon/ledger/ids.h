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

struct ids;

/* The latest `recent_most` or so are held in memory too. */
struct ids *ids_new(struct database *database, unsigned recent_most);
void ids_free(struct ids *ids);

struct usage_id ids_of_item(const struct item *item);
/* From four columns of a row, in the order of its fields. */
struct id_record ids_read_record(sqlite3_stmt *row, int column);
bool ids_find(struct ids *ids, const struct usage_id *id, int64_t now_ms, struct id_record *record);
void ids_put(struct ids *ids, const struct item *item, int64_t fingerprint, int64_t now_ms);
/* For a lease. Returns false if its id has been booked with these very amounts, and otherwise
 * remembers them, beside any others that the id has. */
bool ids_claim(struct ids *ids, const struct item *item, int64_t now_ms);
/* For a late settle: the real amounts take the estimate's place, or else stand beside the others.
 */
void ids_correct(struct ids *ids, const struct item *estimate, const struct item *real,
                 int64_t now_ms);
/* Call it first of all, and after a rollback: until then what is in memory is not to be trusted. */
void ids_recall(struct ids *ids);
/* Call it now and then. It deletes expired ids faster than new ones come. */
void ids_keep_up(struct ids *ids, int64_t now_ms);
