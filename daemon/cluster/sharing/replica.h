/* One host's copy of the cluster's facts, with what Redis and the ledger still lack of it. It reads
 * no clock and does no input or output. `now` is in seconds on the cluster's clock.
 *
 * A fact counts as sent only once it has been read back, so a lost reply needs no care. */
#pragma once

#include "daemon/cluster/sharing/fact.h"

struct replica;

enum origin {
    ORIGIN_LEDGER,      /* at the start */
    ORIGIN_BROUGHT,     /* from before this host joined; it waits for replica_refill */
    ORIGIN_HERE,        /* made on this host */
    ORIGIN_HERE_STORED, /* the same, and both in the ledger and in force already */
    ORIGIN_REDIS,
};

struct replica *replica_new(void);
void replica_free(struct replica *replica);

/* Takes the fact over, and keeps it if it stands. Where Redis has one that does not, the answer to
 * it is queued. */
void replica_merge(struct replica *replica, struct fact *fact, enum origin origin, uint32_t now);
/* Redis has been read to have nothing by this name. */
void replica_note_blank(struct replica *replica, const char *name);

/* Facts last until the replica next changes. */
const struct fact *replica_find(const struct replica *replica, const char *name, uint32_t now);
/* Visits in the order of names. `topic` NULL is all of them. */
void replica_each(const struct replica *replica, const char *topic, uint32_t now,
                  void (*visit)(const struct fact *, void *), void *context);
/* A stamp for the topic's next fact: `least_us`, unless this host has seen a later one. */
int64_t replica_next_stamp(const struct replica *replica, const char *topic, int64_t least_us);
/* Looks at the next `count`, round and round, and drops those that are no longer kept. */
void replica_sweep(struct replica *replica, size_t count, uint32_t now);

/* Redis */

/* Redis is to be read from the start. When all has been, replica_refill queues what it lacked. */
void replica_distrust(struct replica *replica);
void replica_refill(struct replica *replica, uint32_t now);
/* `text` is empty to blank a fact out, and `seconds` is 0 to keep it for ever. */
typedef void replica_sender(const char *name, const char *text, uint32_t seconds, void *context);
/* Visits up to `most` of those queued, with this host's own news first. They stay queued. */
void replica_each_unsent(struct replica *replica, size_t most, uint32_t now, replica_sender *send,
                         void *context);
bool replica_has_news(const struct replica *replica);
bool replica_has_unsent(const struct replica *replica);

/* The ledger and the rules */

/* A topic whose facts have changed. */
struct alteration {
    char topic[DIGEST_SIZE];
    char *subject;    /* or NULL, if none of those facts had one */
    GPtrArray *names; /* of those that have come, changed or gone */
};

/* Counts the subject's topic as changed. */
void replica_touch(struct replica *replica, const char *subject);
/* Those that have changed since the last call, oldest first, for g_ptr_array_unref. */
GPtrArray *replica_take_alterations(struct replica *replica);
