/* A host's side of the lending, with no input or output of its own: the caller carries its batches
 * to Redis and back, one at a time. It goes by the segment's clock, so it runs in virtual time too.
 */
#pragma once

#include "daemon/cluster/lending/lending.h"
#include "daemon/cluster/lending/stakes.h"

struct borrower;

struct borrower_standing {
    enum lending_state state;
    uint64_t exchanges, rebuilds;
    struct stakes_counts stakes;
};

/* As a greeting has it. */
double borrower_term(const struct segment *segment);

/* See stakes_new for `changed`. */
struct borrower *borrower_new(struct segment *segment, const struct config_cluster *settings,
                              void (*changed)(const struct key *, void *), void *context);
void borrower_free(struct borrower *borrower);

/* `history` names the server's data, as redis_history does; NULL when the connection is down. */
void borrower_connect(struct borrower *borrower, const char *history);
/* The roster of this version is on disk, and has this host on it. 0 is one from an earlier run. */
void borrower_note_roster(struct borrower *borrower, double version);
void borrower_hear(struct borrower *borrower, const char *own_id, const char *bytes, size_t size);

/* Does what is due, and returns how long until there is more. */
uint64_t borrower_tend(struct borrower *borrower);
/* The next batch, if there is something to say and none is out. It lasts until its receipt. */
const struct batch *borrower_ask(struct borrower *borrower);
/* With NULL, the batch is lost. */
void borrower_receive(struct borrower *borrower, const struct receipt *receipt);

/* Before a stop: the next batches give back what is idle, except on busy keys, which a restart
 * needs. */
void borrower_wind_down(struct borrower *borrower);
/* For a receipt. */
bool borrower_is_waiting(const struct borrower *borrower);

struct borrower_standing borrower_standing(const struct borrower *borrower);
