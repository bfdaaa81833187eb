/* Carries usage between the segment and the ledger. One thread at a time makes these calls. */
#pragma once

#include "daemon/segment/segment.h"

enum { BOOKING_ID_SIZE = 16 };

/* One quota counter of a key in one period, and an amount for it. */
struct quota_amount {
    const struct key *key;
    uint32_t shape; /* gives the unit, the period and the purse */
    uint32_t ends_at;
    uint32_t overage_per_mille; /* for SPILL_OVERAGE */
    uint64_t amount;
};

/* An ended lease. Its pointers last until the callback returns. */
struct booking {
    uint64_t serial;
    uint64_t began_unix_ns;
    bool estimated;
    bool charges_only; /* a rerouted lease's second half: no line item of its own */
    bool has_id, priced;
    uint8_t id[BOOKING_ID_SIZE];         /* the start of the id's SHA-256 */
    const struct key *keys[TABLE_COUNT]; /* token, user, pool, channel and model, or NULL */
    uint64_t requests, input_tokens, output_tokens, cost_nanodollars;
    /* What it added to token and money quotas, zeros included. A spill follows its quota. */
    const struct quota_amount *charges;
    size_t charge_count;
};

/* Visits up to `most` ended leases and returns how many. A lease is visited again, also by the next
 * daemon, until it is released. It costs little when there are none. */
size_t harvest_leases(struct segment *segment, size_t most,
                      void (*visit)(const struct booking *, void *), void *context);
/* Visits that one lease, if it has ended and is not yet released. */
bool harvest_lease(struct segment *segment, uint64_t serial,
                   void (*visit)(const struct booking *, void *), void *context);
/* Call once the booking is on disk. Serials already released are passed over. */
void harvest_release(struct segment *segment, const uint64_t *serials, size_t count);

/* Charges usage to every limit of the request's keys, and leaves an ended lease to be harvested.
 * `token`, if not NULL, stands for the request's token. Returns as the library's calls do: an
 * error, or SLOTGATE_FULL, in which case nothing was charged. The lease is for harvest_lease: it
 * gives harvest_leases no cause to search. */
int harvest_consume(struct segment *segment, const slotgate_request *request,
                    const struct key *token, const slotgate_usage *usage, uint64_t *serial);
/* Makes the next harvest_leases search, as it must when such a lease could not be booked. */
void harvest_look_again(struct segment *segment);
/* Corrects a live counter by `change`, for a late settle or a repeated id. A period that has ended
 * is left alone. `counter->amount` is not read. */
void harvest_correct(struct segment *segment, const struct quota_amount *counter, int64_t change);
/* Charges the debt of a late settle to the token and money rates and windows of one key. */
void harvest_charge_rates(struct segment *segment, const struct key *key,
                          const struct key_name *model, uint64_t tokens, uint64_t nanodollars);

/* What a key remembers besides its counters. */
struct key_memory {
    const struct key *key;
    uint32_t plan_id;      /* the last plan that a request named, or 0 */
    uint32_t first_use_at; /* or 0 */
};

/* A period keeps its label, which is a quota_amount's `ends_at`, when a new anchor or zone moves
 * its end. */
struct period_end {
    const struct key *key;
    uint32_t shape, label, ends_at;
    bool granted; /* it has no usage yet, but a top-up names it */
};

/* `period` and `memory` may be NULL. */
struct count_visitor {
    void (*count)(const struct quota_amount *, void *);
    void (*period)(const struct period_end *, void *);
    void (*memory)(const struct key_memory *, void *);
    void *context;
};

/* Visits what has changed outside any lease: request quotas, with their totals for the period, the
 * ends of periods, and memories. They are visited again, also by the next daemon, until
 * harvest_counts_saved is called. */
void harvest_counts(struct segment *segment, const struct count_visitor *visitor);
void harvest_counts_saved(struct segment *segment);
/* Begins the period that a top-up names, so that it keeps its label under a new anchor or zone.
 * Any thread may call. `counter->amount` is not read. */
void harvest_open_period(struct segment *segment, const struct quota_amount *counter);

/* Fill a new segment from the ledger, before segment_start. A counter adds room if it must, and
 * fails only when /dev/shm has none; a memory is dropped when its tier is full. `moved_to` is the
 * period's end where that is not its label, or else 0. */
bool harvest_restore_counter(struct segment *segment, const struct quota_amount *total,
                             uint32_t moved_to, GError **error);
void harvest_restore_memory(struct segment *segment, const struct key_memory *memory);

/* Clears every counter and memory of a key, per-model ones too, so that its slot is reclaimed.
 * Fails, changing nothing, while the key has a lease that is not yet released. */
bool harvest_forget(struct segment *segment, const struct key *key);
/* Clears every key of a tier that no request can name any more. Leases lose their holds in it. */
void harvest_forget_tier(struct segment *segment, enum tier tier);
