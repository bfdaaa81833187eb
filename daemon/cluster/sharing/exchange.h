/* One call on Redis, in which a host offers the facts that Redis lacks and reads those that are new
 * to it. Redis numbers each write, and takes one only from a host that has read what it replaces.
 * An exchange is made on any thread, sent on the loop, and may then be read on any thread. */
#pragma once

#include "daemon/cluster/sharing/hub.h"
#include "daemon/cluster/sharing/replica.h"

#define EXCHANGE_NEWS                                                                              \
    "facts " /* on the hub's channel, before the id of a host that has written                     \
              */

enum { ERA_SIZE = 128 };

/* How far a host has read. The era changes whenever Redis may have lost something. */
struct position {
    char era[ERA_SIZE];
    int64_t number;
};

/* Hosts take turns at changes that depend on what the others have done. */
enum turn { TURN_LEAVE, TURN_TAKE, TURN_GIVE };

typedef struct exchange {
    struct position from;
    GPtrArray *words;
    int64_t sent_us, answered_us; /* monotonic */

    char *failure;   /* for people; if it is NULL, the rest is the answer */
    bool is_refused; /* the failure is an answer from Redis */
    struct position to;
    bool has_more, has_turn;
    int64_t redis_time_us;
    GPtrArray *texts; /* a name and then its text, which is empty where it is blanked out */
} Exchange;

struct exchange *exchange_new(const struct config_cluster *settings, const char *host_id,
                              const struct position *from, enum turn turn, struct replica *replica,
                              uint32_t now);
void exchange_unref(struct exchange *exchange);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Exchange, exchange_unref)

/* On the loop. It keeps a reference until it has called `answered`, later. */
void exchange_send(struct exchange *exchange, struct hub *hub, void (*answered)(void *),
                   void *context);
struct lane;
/* From another thread. False if there is no answer by that monotonic time: read nothing then. */
bool exchange_await(struct exchange *exchange, struct hub *hub, struct lane *loop,
                    int64_t until_us);

/* Merges the answer, and moves the position. Returns whether all that Redis had is now read. */
bool exchange_absorb(const struct exchange *exchange, struct position *position,
                     struct replica *replica, uint32_t now);
