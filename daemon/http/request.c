/* Reads an HTTP request's parts from libmicrohttpd, and hands it the reply. */
#include "daemon/http/request.h"

#include <arpa/inet.h>

struct walk {
    http_visitor *visit;
    void *context;
};

static void note_peer(struct http_request *request)
{
    const struct sockaddr *peer =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
            ->client_addr;
    if (peer->sa_family == AF_INET)
        inet_ntop(AF_INET, &((const struct sockaddr_in *)peer)->sin_addr, request->peer,
                  sizeof request->peer);
    else if (peer->sa_family == AF_INET6)
        inet_ntop(AF_INET6, &((const struct sockaddr_in6 *)peer)->sin6_addr, request->peer,
                  sizeof request->peer);
}

struct http_request *request_begin(struct http *http, struct MHD_Connection *connection,
                                   const char *uri)
{
    struct http_request *request = g_new(struct http_request, 1);
    *request = (struct http_request){
        .reply = {MHD_HTTP_OK, "text/plain; charset=utf-8", g_string_new(NULL)},
        .http = http,
        .connection = connection,
        .path = g_strndup(uri, strcspn(uri, "?")),
        .body = g_string_new(NULL),
        .reply_headers = g_ptr_array_new_with_free_func(g_free),
    };
    note_peer(request);
    return request;
}

void request_take_headers(struct http_request *request, const char *method)
{
    const char *length = http_header(request, "Content-Length");
    request->method = method;
    request->too_large = length && g_ascii_strtoull(length, NULL, 10) > HTTP_BODY_MAX;
}

void request_take_body(struct http_request *request, const char *part, size_t size)
{
    request->too_large |= size > HTTP_BODY_MAX - request->body->len;
    if (!request->too_large)
        g_string_append_len(request->body, part, (gssize)size);
}

void request_free(struct http_request *request)
{
    g_string_free(request->reply.body, TRUE);
    g_string_free(request->body, TRUE);
    g_ptr_array_unref(request->reply_headers);
    g_free(request->path);
    g_free(request);
}

const char *http_method(const struct http_request *request)
{
    return request->method;
}

const char *http_path(const struct http_request *request)
{
    return request->path;
}

const char *http_header(const struct http_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const GString *http_body(const struct http_request *request)
{
    return request->body;
}

const char *http_peer(const struct http_request *request)
{
    return *request->peer ? request->peer : NULL;
}

static enum MHD_Result visit_pair(void *context, G_GNUC_UNUSED enum MHD_ValueKind kind,
                                  const char *name, G_GNUC_UNUSED size_t name_size,
                                  const char *value, size_t size)
{
    const struct walk *walk = context;
    walk->visit(name, value ? value : "", size, walk->context);
    return MHD_YES;
}

void http_each_header(const struct http_request *request, http_visitor *visit, void *context)
{
    MHD_get_connection_values_n(request->connection, MHD_HEADER_KIND, visit_pair,
                                &(struct walk){visit, context});
}

void http_each_argument(const struct http_request *request, http_visitor *visit, void *context)
{
    MHD_get_connection_values_n(request->connection, MHD_GET_ARGUMENT_KIND, visit_pair,
                                &(struct walk){visit, context});
}

void http_add_header(struct http_reply *reply, const char *name, const char *value)
{
    GPtrArray *headers = ((struct http_request *)reply)->reply_headers;
    g_ptr_array_add(headers, g_strdup(name));
    g_ptr_array_add(headers, g_strdup(value));
}

enum MHD_Result request_send_reply(const struct http_request *request)
{
    const struct http_reply *reply = &request->reply;
    const GPtrArray *headers = request->reply_headers;
    struct MHD_Response *response =
        MHD_create_response_from_buffer(reply->body->len, reply->body->str, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, "Content-Type", reply->content_type);
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(response, "Cache-Control", "no-store");
    for (guint i = 0; i < headers->len; i += 2)
        MHD_add_response_header(response, headers->pdata[i], headers->pdata[i + 1]);
    enum MHD_Result queued = MHD_queue_response(request->connection, reply->status, response);
    MHD_destroy_response(response);
    return queued;
}
