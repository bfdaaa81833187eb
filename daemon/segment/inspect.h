/* Reads keys' standing and the segment's statistics, changing no usage. Any thread may call. */
#pragma once

#include "daemon/segment/segment.h"

struct purse_state {
    uint64_t limit; /* the burst, or the amount with its top-ups; the ceiling; the credit paid in */
    uint64_t used;  /* less what resets wrote off; for seats, those taken */
    uint64_t held, remaining;
    /* For a cluster: what this host has counted, and what resets took off the sum. */
    uint64_t own_used, own_held, forgiven;
};

struct limit_state {
    const struct policy_limit *limit;
    struct purse_state own, spill;
    uint64_t topped_up, forgiven;
    struct span period; /* quotas */
    double resets_at;   /* Unix time at which it is whole again; 0 if it is, or never will be */
};

/* Pointers lead into `policy`, and last until this thread's next call on the segment. */
struct key_state {
    const struct policy *policy;
    const struct policy_entry *entry; /* or NULL */
    const struct policy_profile *profile;
    enum source source;
    bool live; /* it has a slot */
    double cooldown_until;
    uint32_t first_use_at; /* or 0 */
    struct purse_state credit[UNIT_COUNT];
    size_t limit_count;
    /* A key shows all its limits, with `each_model` ones empty; a per-model key only those. */
    struct limit_state limits[PROFILE_LIMITS_MAX];
};

/* The policy in force. It lasts until this thread's next call on the segment. */
const struct policy *inspect_policy(struct segment *segment);

/* A token with tag 0 reads as one never seen. */
void inspect_key(struct segment *segment, const struct key *key, struct key_state *state);

/* Visits the tier's named keys in about `slots` slots from `*cursor`, which starts at 0. Returns
 * false at the end. Every token is named; other keys once they have a quota, a lease, a plan or
 * per-model counters. `visit` may call inspect_key. */
bool inspect_keys(struct segment *segment, enum tier tier, uint64_t *cursor, size_t slots,
                  void (*visit)(const struct key *, void *), void *context);

struct room_use {
    uint64_t used, room;
};

/* Counts are totals since the segment was made. */
struct segment_statistics {
    uint64_t admitted;
    uint64_t refused[TIER_COUNT][REASON_COUNT];
    uint64_t shadowed[TIER_COUNT][REASON_COUNT]; /* admitted, and counted there too */
    struct room_use keys[TABLE_COUNT], cells[TABLE_COUNT];
    uint64_t keys_reclaimed[TABLE_COUNT];
    uint64_t leases_open, leases_unbooked, lease_room;
    uint64_t leases_expired, leases_orphaned; /* since the daemon started */
    uint64_t workers;                         /* attached threads, the daemon's own left out */
    uint64_t bytes;
};

void inspect_statistics(struct segment *segment, struct segment_statistics *statistics);
/* Only the counts of decisions and workers, which need no scan of the leases. */
void inspect_decisions(struct segment *segment, struct segment_statistics *statistics);

typedef void concurrency_visitor(enum tier tier, const struct key_name *name, uint64_t leases,
                                 void *context);

/* Visits the `most` models or channels with the most open leases. `leases_open` is from the
 * statistics; where it is many thousands, the counts are estimates. */
void inspect_concurrency(struct segment *segment, enum tier tier, uint64_t leases_open, size_t most,
                         concurrency_visitor *visit, void *context);

/* One decision that stands for `weight` of them. A thread samples every decision, in bursts of up
 * to 256, until they come faster than about 20,000 a second. It samples plain admissions apart from
 * the rest, so that a few refusals among many admissions are all seen. */
struct decision_sample {
    uint32_t weight;
    uint8_t reason;   /* of a refusal */
    uint8_t shadowed; /* of a refusal that was let pass */
    bool downgraded;
    bool has[TIER_COUNT];
    struct key_name names[TIER_COUNT]; /* ip, token and user; names are cut at about 80 bytes */
    struct key_name model;             /* as asked for, or empty */

    /* With a reason, or shadowed: the key that objected, and with `shape` not 0 its limit. */
    uint8_t tier;
    struct key_name key;
    uint32_t shape;            /* gives the kind, the unit and a quota's period */
    uint64_t length_ns;        /* of a rate or a window */
    uint64_t demand, capacity; /* the usage with this request, and the amount or burst */
    char limit_name[LIMIT_NAME_SIZE];
};

/* Visits the samples taken since the last call. Call it every 50 ms or so, from one thread. */
void inspect_samples(struct segment *segment, void (*visit)(const struct decision_sample *, void *),
                     void *context);
