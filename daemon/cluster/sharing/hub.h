/* The loop's one connection to Redis, for all the parts that live on the loop. They share its
 * channel by beginning each message with a word of their own. */
#pragma once

#include "daemon/cluster/redis/redis.h"

struct hub;

struct hub *hub_open(struct ev_loop *loop, const struct config_cluster *settings);
/* Fails the commands in flight, so close it before those who sent them. Takes NULL. */
void hub_close(struct hub *hub);

struct redis *hub_redis(const struct hub *hub);
/* For PUBLISH. */
const char *hub_channel(const struct hub *hub);
/* The listener is given the messages that begin with `word`, without it. `word` is static. */
void hub_listen(struct hub *hub, const char *word, struct redis_listener listener);

/* A command's words, as they are gathered. For g_ptr_array_unref. */
GPtrArray *words_new(void);
void words_add_bytes(GPtrArray *words, const void *bytes, size_t size);
G_GNUC_PRINTF(2, 3) void words_add(GPtrArray *words, const char *format, ...);
/* As redis_script. */
void hub_script(struct hub *hub, const char *source, size_t key_count, const GPtrArray *words,
                redis_replied *replied, void *context);
