/* Runs libmicrohttpd on the libev loop, and routes its requests. */
#include "daemon/http/http.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <unistd.h>

struct table {
    const struct http_route *routes;
    void *context;
};

struct http {
    struct ev_loop *loop;
    struct MHD_Daemon *server;
    ev_io readable;
    ev_timer due;
    bool made_room; /* a connection closed during this run */
    unsigned port, deadline_ms;
    GArray *tables;
};

/* The library's own time-out counts only silence, so a trickle would hold a connection for ever. */
struct deadline {
    ev_timer timer;
    int socket;
};

struct http_request {
    struct MHD_Connection *connection;
    GString *body;
    bool too_large;
};

const char *http_header(const struct http_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *http_argument(const struct http_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
}

const GString *http_body(const struct http_request *request)
{
    return request->body;
}

/* --- Answering --- */

static void refuse(struct http_reply *reply, unsigned status)
{
    reply->status = status;
    g_string_printf(reply->body, "%s\n", MHD_get_reason_phrase_for(status));
}

static bool route_takes(const struct http_route *route, const char *method)
{
    return g_str_equal(route->method, g_str_equal(method, "HEAD") ? "GET" : method);
}

/* Where only the method is wrong, `allowed` gets those that would be right. */
static void route_request(struct http *http, const struct http_request *request, const char *method,
                          const char *path, struct http_reply *reply, GString *allowed)
{
    for (guint i = 0; i < http->tables->len; i++) {
        const struct table *table = &g_array_index(http->tables, struct table, i);
        for (const struct http_route *route = table->routes; route->path; route++) {
            if (!g_str_equal(route->path, path))
                continue;
            if (route_takes(route, method)) {
                route->answer(request, reply, table->context);
                return;
            }
            g_string_append_printf(allowed, "%s%s%s", allowed->len ? ", " : "", route->method,
                                   route_takes(route, "HEAD") ? ", HEAD" : "");
        }
    }
    refuse(reply, allowed->len ? MHD_HTTP_METHOD_NOT_ALLOWED : MHD_HTTP_NOT_FOUND);
}

static enum MHD_Result send_reply(struct MHD_Connection *connection, const struct http_reply *reply,
                                  const char *allowed)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(reply->body->len, reply->body->str, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, "Content-Type", reply->content_type);
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(response, "Cache-Control", "no-store");
    if (reply->status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, "Allow", allowed);
    enum MHD_Result queued = MHD_queue_response(connection, reply->status, response);
    MHD_destroy_response(response);
    return queued;
}

static enum MHD_Result answer(struct http *http, const struct http_request *request,
                              const char *method, const char *path)
{
    g_autoptr(GString) body = g_string_new(NULL);
    g_autoptr(GString) allowed = g_string_new(NULL);
    struct http_reply reply = {MHD_HTTP_OK, "text/plain; charset=utf-8", body};
    if (request->too_large)
        refuse(&reply, MHD_HTTP_CONTENT_TOO_LARGE);
    else
        route_request(http, request, method, path, &reply, allowed);
    return send_reply(request->connection, &reply, allowed->str);
}

static struct http_request *begin_request(struct MHD_Connection *connection)
{
    struct http_request *request = g_new0(struct http_request, 1);
    request->connection = connection;
    request->body = g_string_new(NULL);
    const char *length = http_header(request, "Content-Length");
    request->too_large = length && g_ascii_strtoull(length, NULL, 10) > HTTP_BODY_MAX;
    return request;
}

static void take_body(struct http_request *request, const char *part, size_t size)
{
    request->too_large |= size > HTTP_BODY_MAX - request->body->len;
    if (!request->too_large)
        g_string_append_len(request->body, part, (gssize)size);
}

/* Called with the headers, with each part of the body, and once more at its end. An answer to the
 * first call closes the connection, which suits only a body that will not be read. */
static enum MHD_Result on_request(void *http, struct MHD_Connection *connection, const char *path,
                                  const char *method, G_GNUC_UNUSED const char *version,
                                  const char *part, size_t *part_size, void **state)
{
    struct http_request *request = *state;
    if (!request) {
        *state = request = begin_request(connection);
        return request->too_large ? answer(http, request, method, path) : MHD_YES;
    }
    if (*part_size == 0)
        return answer(http, request, method, path);
    take_body(request, part, *part_size);
    *part_size = 0;
    return MHD_YES;
}

/* --- Connections --- */

static void on_deadline(struct ev_loop *loop, ev_timer *timer, G_GNUC_UNUSED int events)
{
    const struct deadline *deadline = timer->data;
    ev_timer_stop(loop, timer);
    shutdown(deadline->socket, SHUT_RDWR); /* the library sees the end, and closes it */
}

static void on_request_done(void *context, struct MHD_Connection *connection, void **state,
                            G_GNUC_UNUSED enum MHD_RequestTerminationCode why)
{
    struct http *http = context;
    struct deadline *deadline =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    ev_timer_again(http->loop, &deadline->timer);
    struct http_request *request = g_steal_pointer(state);
    if (request)
        g_string_free(request->body, TRUE);
    g_free(request);
}

static struct deadline *start_deadline(struct http *http, struct MHD_Connection *connection)
{
    struct deadline *deadline = g_new(struct deadline, 1);
    deadline->socket =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    ev_timer_init(&deadline->timer, on_deadline, 0, http->deadline_ms / 1e3);
    deadline->timer.data = deadline;
    ev_timer_again(http->loop, &deadline->timer);
    return deadline;
}

static void on_connection(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode event)
{
    struct http *http = context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *state = start_deadline(http, connection);
        return;
    }
    struct deadline *deadline = g_steal_pointer(state);
    ev_timer_stop(http->loop, &deadline->timer);
    g_free(deadline);
    http->made_room = true;
}

/* --- The loop --- */

/* At its limit of connections the library stops watching the listener, and resumes only at the
 * start of a run. So a run that made room is followed by another. */
static void run(struct http *http)
{
    MHD_UNSIGNED_LONG_LONG wait_ms = 0;
    http->made_room = false;
    MHD_run(http->server);
    ev_timer_stop(http->loop, &http->due);
    if (http->made_room || MHD_get_timeout(http->server, &wait_ms) == MHD_YES) {
        ev_timer_set(&http->due, (double)wait_ms / 1e3, 0);
        ev_timer_start(http->loop, &http->due);
    }
}

static void on_readable(G_GNUC_UNUSED struct ev_loop *loop, ev_io *io, G_GNUC_UNUSED int events)
{
    run(io->data);
}

static void on_due(G_GNUC_UNUSED struct ev_loop *loop, ev_timer *timer, G_GNUC_UNUSED int events)
{
    run(timer->data);
}

static void watch(struct http *http)
{
    int events = MHD_get_daemon_info(http->server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    ev_io_init(&http->readable, on_readable, events, EV_READ);
    ev_init(&http->due, on_due);
    http->readable.data = http->due.data = http;
    ev_io_start(http->loop, &http->readable);
    run(http);
}

/* --- Opening --- */

static socklen_t address_size(const struct sockaddr *address)
{
    return address->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6)
                                          : sizeof(struct sockaddr_in);
}

static void fail_to_listen(const struct sockaddr *address, int number, GError **error)
{
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getnameinfo(address, address_size(address), host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(number),
                "cannot listen for HTTP on %s port %s: %s; set http.listen to a free address of "
                "this host, or to \"off\"",
                host, port, g_strerror(number));
}

static int open_listener(const struct sockaddr *address, GError **error)
{
    int listener = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener >= 0 &&
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(listener, address, address_size(address)) == 0 && listen(listener, SOMAXCONN) == 0)
        return listener;
    fail_to_listen(address, errno, error);
    if (listener >= 0)
        close(listener);
    return -1;
}

static unsigned bound_port(int listener)
{
    struct sockaddr_in6 bound = {0}; /* an IPv4 address has its port in the same place */
    getsockname(listener, (struct sockaddr *)&bound, &(socklen_t){sizeof bound});
    return ntohs(bound.sin6_port);
}

struct http *http_open(struct ev_loop *loop, const struct sockaddr *address, GError **error)
{
    int listener = open_listener(address, error);
    if (listener < 0)
        return NULL;
    struct http *http = g_new(struct http, 1);
    *http =
        (struct http){.loop = loop, .port = bound_port(listener), .deadline_ms = HTTP_DEADLINE_MS};
    // clang-format off
    http->server = MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, on_request, http,
                                    MHD_OPTION_LISTEN_SOCKET, listener,
                                    MHD_OPTION_CONNECTION_LIMIT, (unsigned)HTTP_CONNECTIONS_MAX,
                                    MHD_OPTION_NOTIFY_CONNECTION, on_connection, http,
                                    MHD_OPTION_NOTIFY_COMPLETED, on_request_done, http,
                                    MHD_OPTION_END);
    // clang-format on
    if (!http->server) {
        fail_to_listen(address, errno, error);
        g_free(http);
        return NULL;
    }
    http->tables = g_array_new(FALSE, FALSE, sizeof(struct table));
    watch(http);
    return http;
}

void http_serve(struct http *http, const struct http_route *routes, void *context)
{
    struct table table = {routes, context};
    g_array_append_val(http->tables, table);
}

void http_set_deadline(struct http *http, unsigned deadline_ms)
{
    http->deadline_ms = deadline_ms;
}

unsigned http_port(const struct http *http)
{
    return http->port;
}

void http_close(struct http *http)
{
    if (!http)
        return;
    ev_io_stop(http->loop, &http->readable);
    ev_timer_stop(http->loop, &http->due);
    MHD_stop_daemon(http->server);
    g_array_unref(http->tables);
    g_free(http);
}
