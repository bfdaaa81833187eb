/* One HTTP request and its reply, as the listener holds them. */
#pragma once

#include <microhttpd.h>
#include <netinet/in.h>

#include "daemon/http/http.h"

struct http_request {
    struct http_reply reply; /* first, so that one is the other */
    struct http *http;
    struct MHD_Connection *connection;
    const char *method; /* NULL until the headers are in */
    char *path;
    char peer[INET6_ADDRSTRLEN];
    GString *body;
    GPtrArray *reply_headers; /* names and values in turn */
    bool too_large, routed, held, suspended;
};

struct http_request *request_begin(struct http *http, struct MHD_Connection *connection,
                                   const char *uri);
void request_take_headers(struct http_request *request, const char *method);
void request_take_body(struct http_request *request, const char *part, size_t size);
enum MHD_Result request_send_reply(const struct http_request *request);
void request_free(struct http_request *request);
