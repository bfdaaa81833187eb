/* Tells the loop which keys' quota totals have just changed: within about 20 ms of a settle or a
 * consume, and half a second of a request that `check` counted. A key that changes again before
 * its turn comes up once, and the loop is never held for more than about 2 ms at a time. */
#pragma once

#include "daemon/segment/inspect.h"

struct ev_loop;
struct ledger;
struct feed;

/* `state` is the key's standing now, with all its limits. For a key with `per_model`, it has the
 * `each_model` ones. A listener must make no call on the segment, which would spoil `state`. */
typedef void feed_listener(const struct key *key, const struct key_state *state, void *context);

/* The ledger's feed, from ledger_start until ledger_close. */
struct feed *ledger_feed(struct ledger *ledger);

void feed_follow(struct feed *feed, feed_listener *listener, void *context);
void feed_unfollow(struct feed *feed, void *context);

/* Any thread may call. The keys noted come up after the next feed_flush. */
void feed_note(struct feed *feed, const struct key *key);
void feed_flush(struct feed *feed);

struct feed *feed_new(struct ev_loop *loop, struct segment *segment);
/* Takes NULL. */
void feed_free(struct feed *feed);
