/* An HTTP listener on the daemon's loop, which answers from a table of routes. */
#pragma once

#include <ev.h>
#include <glib.h>
#include <stdbool.h>
#include <sys/socket.h>

enum {
    HTTP_CONNECTIONS_MAX = 64,
    HTTP_BODY_MAX = 1 << 20,
    HTTP_DEADLINE_MS = 10000, /* for one request and its reply, or for the next to begin */
};

struct http;
struct http_request;

/* It starts as an empty 200 in plain text. */
struct http_reply {
    unsigned status;
    const char *content_type;
    GString *body;
};

/* A GET route also answers HEAD, and the method "*" is any. A path that ends in * is any that
 * begins so. A table ends with an empty row. */
struct http_route {
    const char *method, *path;
    void (*answer)(const struct http_request *request, struct http_reply *reply, void *context);
};

/* Listens on an IPv4 or IPv6 address. Port 0 takes a free one. */
struct http *http_open(struct ev_loop *loop, const struct sockaddr *address, GError **error);
/* A socket that listens there, or -1. An error names the config's `section`. */
int http_listen(const struct sockaddr *address, const char *section, GError **error);
/* Takes over a socket that listens already. For -1 it is NULL, and leaves the error as it is. */
struct http *http_open_on(struct ev_loop *loop, int listener, unsigned connections_max,
                          GError **error);
/* Adds a table, which must outlast the listener. `context` goes to its routes. */
void http_serve(struct http *http, const struct http_route *routes, void *context);
void http_set_deadline(struct http *http, unsigned deadline_ms);
unsigned http_port(const struct http *http);
/* NULL is passed over. */
void http_close(struct http *http);

/* These last until the reply is sent. A header that was not sent is NULL. */
const char *http_method(const struct http_request *request);
/* As sent, with its percent escapes. */
const char *http_path(const struct http_request *request);
const char *http_header(const struct http_request *request, const char *name);
const GString *http_body(const struct http_request *request);
/* The peer's address, or NULL on a Unix socket. */
const char *http_peer(const struct http_request *request);

/* Both go in the order received. A value may hold zero bytes. */
typedef void http_visitor(const char *name, const char *value, size_t size, void *context);
void http_each_header(const struct http_request *request, http_visitor *visit, void *context);
void http_each_argument(const struct http_request *request, http_visitor *visit, void *context);

void http_add_header(struct http_reply *reply, const char *name, const char *value);
/* Keeps the reply back when the route returns, until http_release, which must come before
 * http_close. Meanwhile the request stays, and has no deadline. */
void http_hold(struct http_reply *reply);
void http_release(struct http_reply *reply);
