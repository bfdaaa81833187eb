/* This host's stake in one shared counter: what it would like to hold, what Redis has it down for,
 * and when the two must be brought together. */
#pragma once

#include "daemon/cluster/lending/demand.h"
#include "daemon/cluster/lending/wire.h"
#include "daemon/segment/shares.h"

#define TICK_NS (25 * NS_PER_MS)
/* Up to this many hosts may all speak at once. */
enum { FEW_HOSTS = 4 };

/* What all stakes go by. */
struct stake_terms {
    uint64_t now;
    uint32_t unix_seconds;
    uint32_t hosts;
    uint32_t pool_per_million; /* all hosts' reserves */
    uint64_t seats_lapse_ns;
    bool is_cut_off;
};

struct stake {
    struct counter_name name;
    uint32_t ends_at;
    bool owes_report; /* to a Redis that is being rebuilt */
    bool must_tell, agrees_on_first_use;

    /* The counter, as last seen. */
    struct demand demand;
    uint64_t looked_at, changed_at, progress, peak, quanta;
    double debt;

    /* What Redis has. */
    struct {
        uint64_t at; /* 0: unknown */
        uint64_t grant, used, taken, capacity, room;
        double weight, unlent_debt;
        bool is_short, is_contended;
    } told;
    double passed_on; /* a bucket's debt that has left the share, and has yet to reach Redis */
    uint64_t repaid_at, held_since;

    /* This host's lack of room. */
    uint64_t need, needed_at;
    uint64_t trip_began, failed_at, dry_until;
    unsigned failures;
    unsigned strains; /* trips in quick succession that found the limit all but used up */
    uint64_t strain_at, strained_until; /* until then, a call that lacks room makes no trip */
    bool is_awaited;                    /* a worker is waiting */
    double recalled;

    /* Another host's. */
    bool is_offered; /* room, since this host last asked */
    double recall, heard;
    uint64_t recall_need, pressed_until;
};

enum urgency { URGENCY_NONE, URGENCY_ROUTINE, URGENCY_TRIP };

void stake_start(struct stake *stake, const struct share *share, const struct stake_terms *terms);
/* Takes in what workers have done. Call it whenever the share is opened. */
void stake_look(struct stake *stake, struct share *share, const struct stake_terms *terms);
/* The host's loans have lapsed, or its reserve has fallen to what `share` has. */
void stake_cut_back(struct stake *stake, struct share *share, bool has_lapsed);

/* Gives back what the host can spare, and says so. */
void stake_ask(struct stake *stake, struct share *share, const struct stake_terms *terms,
               struct counter_name *name, struct ask *ask);
/* With `has_lapsed`, what was lent may since have been lent to another. */
void stake_answer(struct stake *stake, struct share *share, const struct stake_terms *terms,
                  const struct ask *ask, const struct answer *answer, bool has_lapsed);
/* Returns when to look at the stake, or UINT64_MAX if the notice is none of its business. */
uint64_t stake_hear(struct stake *stake, const struct notice *notice,
                    const struct stake_terms *terms);

/* appetite.c */

/* The share that would do, with the reserve. */
uint64_t stake_want(const struct stake *stake, const struct share *share,
                    const struct stake_terms *terms);
double stake_weight(const struct stake *stake, const struct share *share,
                    const struct stake_terms *terms);
bool stake_is_short(const struct stake *stake, const struct stake_terms *terms);
/* Whether Redis is to count it as short, so that the other hosts go on making way. */
bool stake_is_pressing(const struct stake *stake, const struct stake_terms *terms);
enum urgency stake_urgency(const struct stake *stake, const struct share *share,
                           const struct stake_terms *terms);
/* Whether Redis knows all, and nothing is held that could be given back. */
bool stake_is_settled(const struct stake *stake, const struct share *share,
                      const struct stake_terms *terms);
/* How soon to look again, if no worker marks the loan. */
uint64_t stake_pause_ns(const struct stake *stake, const struct share *share,
                        const struct stake_terms *terms);

/* A trip that Redis has satisfied gives its worker this long to take the room. */
#define FRESH_NS (5 * NS_PER_MS)
/* A trip waits this long for the other hosts to answer a recall. */
#define RECALL_NS (100 * NS_PER_MS)
