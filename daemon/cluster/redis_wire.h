/* One socket to a Redis or a Sentinel, from the lookup of its name to its first fault. */
#pragma once

#include "daemon/cluster/redis.h"

struct wire;

struct wire_listener {
    /* It is connected. Commands given from now on follow the login. */
    void (*connected)(void *context);
    /* The callee closes the wire. `why` lasts until then. */
    void (*broken)(const char *why, void *context);
    void *context;
};

/* `server` is copied, and `login` must outlast the wire. */
struct wire *wire_open(struct ev_loop *loop, struct config_server server,
                       const struct config_login *login, struct wire_listener listener);
/* Fails the commands in flight. Not for the wire's own replies. Takes NULL. */
void wire_close(struct wire *wire);

/* No more replies are handed on, and `broken` is called from the loop. The first reason stands. */
__attribute__((format(printf, 2, 3))) void wire_break(struct wire *wire, const char *format, ...);
bool wire_is_broken(const struct wire *wire);
/* Whether every command has had its reply. */
bool wire_is_idle(const struct wire *wire);
/* Once it is connected: the server, by its numeric address. */
struct config_server wire_peer(const struct wire *wire);

/* These are for a wire that has been connected. `replied` is as for redis_command. */
void wire_send(struct wire *wire, const struct redis_word *words, size_t count,
               redis_replied *replied, void *context);
/* For the connection's own commands, whose words end with NULL. An error breaks the wire, and
 * `replied`, which may be NULL, hears only of success. */
void wire_ask(struct wire *wire, const char *const *words, redis_replied *replied, void *context);
/* Nothing else may be sent afterwards, except this again, which tests the wire. `heard` gets each
 * confirmation and each message. */
void wire_subscribe(struct wire *wire, const char *channel, redis_replied *heard);
