/* Runs libmicrohttpd on the libev loop, and routes its requests. */
#include "daemon/http/http.h"

#include <errno.h>
#include <netdb.h>
#include <unistd.h>

#include "daemon/http/request.h"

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

static struct deadline *deadline_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void run_after(struct http *http, double seconds)
{
    ev_timer_stop(http->loop, &http->due);
    ev_timer_set(&http->due, seconds, 0);
    ev_timer_start(http->loop, &http->due);
}

/* --- Answering --- */

static void refuse(struct http_reply *reply, unsigned status)
{
    reply->status = status;
    g_string_printf(reply->body, "%s\n", MHD_get_reason_phrase_for(status));
}

static bool route_takes(const struct http_route *route, const char *method)
{
    return g_str_equal(route->method, "*") ||
           g_str_equal(route->method, g_str_equal(method, "HEAD") ? "GET" : method);
}

static bool route_covers(const struct http_route *route, const char *path)
{
    size_t fixed = strcspn(route->path, "*");
    return strncmp(route->path, path, fixed) == 0 && (route->path[fixed] || !path[fixed]);
}

static void route_request(struct http *http, struct http_request *request)
{
    g_autoptr(GString) allowed = g_string_new(NULL);
    for (guint i = 0; i < http->tables->len; i++) {
        const struct table *table = &g_array_index(http->tables, struct table, i);
        for (const struct http_route *route = table->routes; route->path; route++) {
            if (!route_covers(route, request->path))
                continue;
            if (route_takes(route, request->method)) {
                route->answer(request, &request->reply, table->context);
                return;
            }
            g_string_append_printf(allowed, "%s%s%s", allowed->len ? ", " : "", route->method,
                                   route_takes(route, "HEAD") ? ", HEAD" : "");
        }
    }
    if (allowed->len)
        http_add_header(&request->reply, "Allow", allowed->str);
    refuse(&request->reply, allowed->len ? MHD_HTTP_METHOD_NOT_ALLOWED : MHD_HTTP_NOT_FOUND);
}

static enum MHD_Result answer(struct http *http, struct http_request *request)
{
    if (request->too_large)
        refuse(&request->reply, MHD_HTTP_CONTENT_TOO_LARGE);
    else if (!request->routed)
        route_request(http, request);
    request->routed = true;
    if (!request->held)
        return request_send_reply(request);
    request->suspended = true;
    ev_timer_stop(http->loop, &deadline_of(request->connection)->timer);
    MHD_suspend_connection(request->connection);
    return MHD_YES;
}

void http_hold(struct http_reply *reply)
{
    ((struct http_request *)reply)->held = true;
}

void http_release(struct http_reply *reply)
{
    struct http_request *request = (struct http_request *)reply;
    request->held = false;
    if (!request->suspended)
        return;
    request->suspended = false;
    ev_timer_again(request->http->loop, &deadline_of(request->connection)->timer);
    MHD_resume_connection(request->connection);
    run_after(request->http, 0);
}

/* Only here is the path as it was sent. Later an escaped slash is a slash, and %00 its end. */
static void *on_uri(void *http, const char *uri, struct MHD_Connection *connection)
{
    return request_begin(http, connection, uri ? uri : "");
}

/* Called with the headers, with each part of the body, at its end, and again after a hold. An
 * answer to the first call closes the connection, which suits only a body that will not be read. */
static enum MHD_Result on_request(void *http, G_GNUC_UNUSED struct MHD_Connection *connection,
                                  G_GNUC_UNUSED const char *path, const char *method,
                                  G_GNUC_UNUSED const char *version, const char *part,
                                  size_t *part_size, void **state)
{
    struct http_request *request = *state;
    if (!request->method) {
        request_take_headers(request, method);
        return request->too_large ? answer(http, request) : MHD_YES;
    }
    if (*part_size == 0)
        return answer(http, request);
    request_take_body(request, part, *part_size);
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
    ev_timer_again(http->loop, &deadline_of(connection)->timer);
    if (*state)
        request_free(g_steal_pointer(state));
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
    if (http->made_room || MHD_get_timeout(http->server, &wait_ms) == MHD_YES)
        run_after(http, (double)wait_ms / 1e3);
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

static void fail_to_listen(const struct sockaddr *address, const char *section, int number,
                           GError **error)
{
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getnameinfo(address, address_size(address), host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(number),
                "cannot listen for HTTP on %s port %s: %s; set %s.listen to a free address of "
                "this host, or to \"off\"",
                host, port, g_strerror(number), section);
}

int http_listen(const struct sockaddr *address, const char *section, GError **error)
{
    int listener = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener >= 0 &&
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(listener, address, address_size(address)) == 0 && listen(listener, SOMAXCONN) == 0)
        return listener;
    fail_to_listen(address, section, errno, error);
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
    return http_open_on(loop, http_listen(address, "http", error), HTTP_CONNECTIONS_MAX, error);
}

struct http *http_open_on(struct ev_loop *loop, int listener, unsigned connections_max,
                          GError **error)
{
    if (listener < 0)
        return NULL;
    struct http *http = g_new(struct http, 1);
    *http =
        (struct http){.loop = loop, .port = bound_port(listener), .deadline_ms = HTTP_DEADLINE_MS};
    // clang-format off
    http->server = MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL,
                                    on_request, http,
                                    MHD_OPTION_LISTEN_SOCKET, listener,
                                    MHD_OPTION_CONNECTION_LIMIT, connections_max,
                                    MHD_OPTION_URI_LOG_CALLBACK, on_uri, http,
                                    MHD_OPTION_NOTIFY_CONNECTION, on_connection, http,
                                    MHD_OPTION_NOTIFY_COMPLETED, on_request_done, http,
                                    MHD_OPTION_END);
    // clang-format on
    if (!http->server) {
        int number = errno;
        g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(number), "cannot serve HTTP: %s",
                    g_strerror(number));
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
    MHD_run(http->server); /* sends the replies that were just released */
    ev_io_stop(http->loop, &http->readable);
    ev_timer_stop(http->loop, &http->due);
    MHD_stop_daemon(http->server);
    g_array_unref(http->tables);
    g_free(http);
}
