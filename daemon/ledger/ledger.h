/* The ledger: the daemon's books on disk. A writer thread books what the segment holds, a reader
 * thread makes reports, and the loop only hands them jobs (daemon/ledger/jobs.h).
 *
 * Start-up order: ledger_open, the secret, the progress, the overrides, segment_publish,
 * ledger_restore if the segment is new, segment_start, ledger_start. Close the ledger before the
 * segment. */
#pragma once

#include "daemon/segment/segment.h"

struct ev_loop;
struct ledger;

struct ledger_settings {
    const struct zone *zone; /* the daemon's, for hours, days and months; it is copied */
    uint64_t detail_seconds; /* how long line items are kept before they are rolled up */
};

/* Creates `state_dir` (0700) and its files (0600) as needed, and locks it against a second daemon.
 * Refuses a file that is not a ledger, or one from a later release. */
struct ledger *ledger_open(const char *state_dir, GError **error);

enum { LEDGER_ID_SIZE = 33 };

/* Random hex, made with the ledger. A cluster knows the host by it. */
const char *ledger_id(const struct ledger *ledger);
/* The database's file, for a connection that only reads. */
const char *ledger_path(const struct ledger *ledger);

/* Gives the stored key secret, making and storing one the first time. `adopted`, if not NULL, is
 * the secret of an adopted segment: a new ledger takes it, and one with another secret fails. */
bool ledger_secret(struct ledger *ledger, const struct key_secret *adopted,
                   struct key_secret *secret, GError **error);

/* Refuses a ledger that is older than the adopted segment, such as a backup. */
bool ledger_check_progress(struct ledger *ledger, struct segment *segment, GError **error);

/* One admin override, opaque to the ledger. */
struct ledger_override {
    const void *identity;
    size_t identity_size;
    const char *json; /* in a change, NULL deletes the row */
};

/* Visits every stored override, in the order of their identities, until `visit` fails. */
bool ledger_load_overrides(struct ledger *ledger,
                           bool (*visit)(const struct ledger_override *, void *, GError **),
                           void *context, GError **error);

struct ledger_tier {
    enum tier number;
    char name[TIER_NAME_SIZE]; /* empty if the number has never been given out */
};

/* The extra tiers, in the order of their numbers. */
bool ledger_load_tiers(struct ledger *ledger, struct ledger_tier tiers[EXTRA_TIERS],
                       GError **error);
/* As ledger_assign_tier, after segment_publish and before the threads start. */
bool ledger_assign_tier_now(struct ledger *ledger, struct segment *segment,
                            const struct ledger_tier *tier, GError **error);

/* Gives a new segment every quota total whose period has not ended, and the keys' memories. */
bool ledger_restore(struct ledger *ledger, struct segment *segment, GError **error);

/* Starts the threads, which block all signals. From here on only the calls below and the jobs may
 * be made. */
bool ledger_start(struct ledger *ledger, struct segment *segment, struct ev_loop *loop,
                  const struct ledger_settings *settings, GError **error);
/* After a reload. */
void ledger_configure(struct ledger *ledger, const struct ledger_settings *settings);
/* Books what is waiting, calls back every job not yet answered, and frees the ledger, which may be
 * NULL or never started. */
void ledger_close(struct ledger *ledger);

enum { LEDGER_MESSAGE_SIZE = 256 };

/* Counts are since the daemon started, and only of what is on disk. */
struct ledger_health {
    bool failing;                         /* writes fail, or have stalled for seconds */
    char last_error[LEDGER_MESSAGE_SIZE]; /* why; it stays after a recovery; "" if none yet */
    double lag_seconds;                   /* since the books last held every ended lease */
    uint64_t jobs_waiting;
    uint64_t commits, failed_commits;
    uint64_t items, estimated_items; /* line items booked, and those of them that were estimates */
    uint64_t late_settles, repeated_ids;
    /* These only grow: a late settle adds what it has above its estimate, if anything. */
    uint64_t input_tokens, output_tokens, cost_nanodollars;
};

/* Any thread may call. It never waits for the disk. */
void ledger_health(struct ledger *ledger, struct ledger_health *health);
