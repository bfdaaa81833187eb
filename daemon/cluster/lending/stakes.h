/* All of a host's stakes: which to look at when, and which are waiting for a word with Redis. */
#pragma once

#include "daemon/cluster/lending/stake.h"

struct stakes;

struct stakes_counts {
    uint64_t watched, trips, recalls;
};

/* `terms` must outlast it, and is the caller's to keep up to date, but for the time. `changed` is
 * called with a key whose quota other hosts have used. It takes up the loans that are in the
 * segment. */
struct stakes *stakes_new(struct segment *segment, struct stake_terms *terms,
                          void (*changed)(const struct key *, void *), void *context);
void stakes_free(struct stakes *stakes);

/* Does a bounded part of what is due, and returns when there is more. */
uint64_t stakes_tend(struct stakes *stakes);
void stakes_hear(struct stakes *stakes, const struct counter_name *name,
                 const struct notice *notice);

enum cut {
    CUT_LAPSED,  /* no loan of a rate, a window or seats is left */
    CUT_RESERVE, /* the host's reserve has fallen */
    CUT_QUIET,   /* no quiet key is to keep a share for later */
};

void stakes_cut_back(struct stakes *stakes, enum cut cut);

/* Has every counter told to Redis anew. */
void stakes_begin_report(struct stakes *stakes);
bool stakes_are_reporting(const struct stakes *stakes);

/* One batch is out at a time. With `answers` NULL, it is lost. */
void stakes_ask(struct stakes *stakes, struct batch *batch);
void stakes_answer(struct stakes *stakes, const struct batch *batch, const struct answer *answers,
                   bool has_lapsed);

struct stakes_counts stakes_count(const struct stakes *stakes);
