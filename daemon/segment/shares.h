/* Reads and moves this host's shares of a cluster's limits. One thread makes these calls. */
#pragma once

#include "client/engine/claim.h"
#include "daemon/segment/subject.h"

/* Names a loan cell. It lasts while the loan is watched or marked. */
struct share_place {
    segment_ref cell;
    uint32_t tier;
};

/* One shared counter, as it stands. Amounts are in the limit's unit. */
struct share {
    struct key key;
    uint32_t shape;
    uint32_t ends_at;  /* of a quota's period; otherwise FOREVER */
    bool has_limit;    /* false once no shared limit of the key counts in it */
    uint64_t capacity; /* the whole cluster's */
    uint64_t step;     /* that a share is a multiple of */
    uint64_t drain_ns; /* a window's length, or the time in which a bucket refills */

    uint64_t amount;      /* this host's share, with its reserve */
    uint64_t reserve;     /* the part that needs no loan */
    uint64_t most_lent;   /* the largest that a bucket's has been while it was watched */
    uint64_t used, taken; /* a quota's `taken` has its holds too */
    uint64_t used_elsewhere;
    double debt;       /* a bucket's, with its fraction */
    uint64_t progress; /* a window's or a quota's running total; a bucket's changes with each use */
    uint64_t frees_in_ns; /* when a window's oldest usage expires */

    bool is_watched, is_polled;
    bool is_at_rest;        /* Redis was last told just this, and nothing more is held */
    bool follows_first_use; /* its periods do, so the hosts must agree on that first */
    uint32_t first_use_at;  /* or 0 */

    /* The rest is for this file. */
    struct worker *worker;
    struct subject subject;
    const struct policy_limit *limit;
    struct cell *loan, *counter;
    shared_word *bucket;
    uint32_t label;
};

/* What workers have asked since the last time. */
struct share_calls {
    uint64_t count; /* those that lacked room; for seats, all */
    uint64_t need;  /* the most that one lacked room for, or 0 */
    bool waits;
};

/* What Redis knows of the other hosts. */
struct share_news {
    uint64_t used, held;
    uint64_t room_in_ns;
};

typedef void share_visitor(struct share_place place, void *context);

/* Visits the loans that workers have marked. `thoroughly` looks in every tier. */
void shares_visit_wanted(struct segment *segment, bool thoroughly, share_visitor *visit,
                         void *context);

struct share_cursor {
    uint32_t tier;
    uint64_t slot;
};

/* Visits the loans of about `slots` keys, and makes one for each quota that has usage and none.
 * Returns false at the end. */
bool shares_scan(struct segment *segment, struct share_cursor *cursor, size_t slots,
                 share_visitor *visit, void *context);

bool share_is_watched(struct segment *segment, struct share_place place);
/* Fails if the place holds no loan. Until share_close, make no other call on the segment. */
bool share_open(struct segment *segment, struct share_place place, struct share *share);
void share_close(struct share *share);

struct share_calls share_take_calls(struct share *share);
/* A watched loan is not reclaimed. Workers mark one that is not polled when they use it. */
void share_watch(struct share *share, bool is_polled);
/* Fails if a bucket has been charged meanwhile. */
bool share_unwatch(struct share *share);

/* These bring `share` up to date. A bucket's share goes with its part of the debt, which is
 * returned; with `only_idle`, no more goes than is free of debt. */
double share_lower(struct share *share, uint64_t amount, bool only_idle);
void share_raise(struct share *share, uint64_t amount, double debt);
void share_hear(struct share *share, struct share_news news);
void share_set_first_use(struct share *share, uint32_t time);

/* Calls begun before `until_ns` make no trip. */
void share_set_dry(struct share *share, uint64_t until_ns);
/* Ends the trips that are waiting. */
void share_answer(struct share *share);
