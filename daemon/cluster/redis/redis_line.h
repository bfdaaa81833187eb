/* One socket to a Redis or a Sentinel, from the lookup of its name to its first fault. */
#pragma once

#include "daemon/cluster/redis/redis.h"

struct line;

struct line_listener {
    /* It is connected. Commands given from now on follow the login. */
    void (*connected)(void *context);
    /* The callee closes the line. `why` lasts until then. */
    void (*broken)(const char *why, void *context);
    void *context;
};

/* `server` is copied, and `login` must outlast the line. */
struct line *line_open(struct ev_loop *loop, struct config_server server,
                       const struct config_login *login, struct line_listener listener);
/* Fails the commands in flight. Not for the line's own replies. Takes NULL. */
void line_close(struct line *line);

/* No more replies are handed on, and `broken` is called from the loop. The first reason stands. */
__attribute__((format(printf, 2, 3))) void line_break(struct line *line, const char *format, ...);
bool line_is_broken(const struct line *line);
/* Whether every command has had its reply. */
bool line_is_idle(const struct line *line);
/* Once it is connected: the server, by its numeric address. */
struct config_server line_peer(const struct line *line);

/* These are for a line that has been connected. `replied` is as for redis_command. */
void line_send(struct line *line, const struct redis_word *words, size_t count,
               redis_replied *replied, void *context);
/* For the connection's own commands, whose words end with NULL. An error breaks the line, and
 * `replied`, which may be NULL, hears only of success. */
void line_ask(struct line *line, const char *const *words, redis_replied *replied, void *context);
/* Nothing else may be sent afterwards, except this again, which tests the line. `heard` gets each
 * confirmation and each message. */
void line_subscribe(struct line *line, const char *channel, redis_replied *heard);
