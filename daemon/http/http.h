/* An HTTP listener on the daemon's loop, which answers from a table of routes. */
#pragma once

#include <ev.h>
#include <glib.h>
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

/* A GET route also answers HEAD. A table ends with an empty row. */
struct http_route {
    const char *method, *path;
    void (*answer)(const struct http_request *request, struct http_reply *reply, void *context);
};

/* Listens on an IPv4 or IPv6 address. Port 0 takes a free one. */
struct http *http_open(struct ev_loop *loop, const struct sockaddr *address, GError **error);
/* Adds a table, which must outlast the listener. `context` goes to its routes. */
void http_serve(struct http *http, const struct http_route *routes, void *context);
void http_set_deadline(struct http *http, unsigned deadline_ms);
unsigned http_port(const struct http *http);
/* NULL is passed over. */
void http_close(struct http *http);

/* These last until the route returns. A header or an argument that was not sent is NULL. */
const char *http_header(const struct http_request *request, const char *name);
const char *http_argument(const struct http_request *request, const char *name);
const GString *http_body(const struct http_request *request);
