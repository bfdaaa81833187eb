/* A connection to the cluster's Redis, which keeps itself up. It lives on one libev loop, never
 * blocks it, and is used from that loop's thread alone. Commands are carried out, and answered, in
 * the order of the calls. The process must ignore SIGPIPE. */
#pragma once

#include <ev.h>
#include <hiredis/hiredis.h>

#include "daemon/config/config.h"

struct redis;

/* Each may be NULL. None is called from inside a call on the connection. */
struct redis_listener {
    /* It is logged in, on a master, and subscribed. */
    void (*up)(void *context);
    /* After the commands in flight have been failed, and after each failed try to connect. `why`
     * is for people, and holds no password. */
    void (*down)(const char *why, void *context);
    void (*message)(const char *bytes, size_t size, void *context);
    void *context;
};

/* `channel`, or NULL, is subscribed to on a second connection; the two go up and down together.
 * Under Sentinel it is up only while most of the Sentinels have named this master within the last
 * second. Both arguments are copied. */
struct redis *redis_open(struct ev_loop *loop, const struct config_cluster *settings,
                         const char *channel, struct redis_listener listener);
/* Fails the commands in flight before it returns. Not for the connection's own callbacks. Takes
 * NULL. */
void redis_close(struct redis *redis);

bool redis_is_up(const struct redis *redis);
/* While it is up: the server's `master_replid`, which a restart or a failover changes. So does
 * the arrival of a first replica; the connection then goes down within a second, and up again. */
const char *redis_history(const struct redis *redis);

/* "slotgate:{NAME}:" and then `part`, for g_free. All of a cluster's keys share one hash slot. A
 * channel's name must hold the database's number too, since channels belong to no database. */
char *redis_key(const struct config_cluster *settings, const char *part);
char *redis_channel(const struct config_cluster *settings, const char *part);

struct redis_word {
    const void *bytes;
    size_t size;
};

/* Called once, later. `reply` is NULL if the connection was down or was lost, or if Redis was
 * silent for a second, which ends the connection; the command may then have been carried out, or
 * may still be. A reply may be an error. It lasts until this returns. */
typedef void redis_replied(const redisReply *reply, void *context);

/* `replied` may be NULL. */
void redis_command(struct redis *redis, const struct redis_word *words, size_t count,
                   redis_replied *replied, void *context);
/* Runs Lua by its digest, and sends the source where Redis lacks it. `source` is static. The first
 * `key_count` words are the keys. */
void redis_script(struct redis *redis, const char *source, size_t key_count,
                  const struct redis_word *words, size_t count, redis_replied *replied,
                  void *context);
