/* Serves the socket. A connection takes turns: it reads one request, works, writes one answer.
 * Nothing more is read meanwhile, so a peer holds at most one frame and its inbox. */
#include "daemon/control/server.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/control/peer.h"
#include "daemon/control/socket_file.h"
#include "daemon/log.h"
#include "proto/frame.h"

enum { ACCEPTS_AT_ONCE = 64, DESCRIPTORS_KEPT_BACK = 768 /* for the ledger, segment and HTTP */ };
enum { INBOX_BYTES = 512 }; /* so that one recv takes most frames whole */
#define ACCEPT_PAUSE_SECONDS 0.1
#define CROWDED_LOG_INTERVAL_SECONDS 60

enum turn { READING, WORKING, WRITING, TURN_COUNT };

struct server {
    struct ev_loop *loop;
    struct control *control;
    const struct rules *rules;
    char *path;
    ev_io listener;
    ev_timer pause;
    GQueue connections[TURN_COUNT]; /* those longest in a turn come first */
    size_t connection_count, connections_max;
    size_t output_bytes;
    double crowded_at;
};

struct connection {
    struct server *server;
    struct peer peer;
    enum turn turn;
    GList place;
    ev_io io;
    ev_timer stall;
    uint8_t header[FRAME_HEADER_SIZE];
    uint8_t *frame;    /* the body being read, or the frame being written */
    size_t size, done; /* of that, or else of the header */
    Slotgate__Request *request;
    bool last; /* close after this answer */
    uint16_t inbox_size, inbox_taken;
    uint8_t inbox[INBOX_BYTES];
};

static void watch(struct connection *connection, int events)
{
    ev_io *io = &connection->io;
    if (ev_is_active(io) && (io->events & (EV_READ | EV_WRITE)) == events)
        return;
    ev_io_stop(connection->server->loop, io);
    ev_io_modify(io, events);
    ev_io_start(connection->server->loop, io);
}

static void start_stall_timer(struct connection *connection)
{
    if (!ev_is_active(&connection->stall))
        ev_timer_again(connection->server->loop, &connection->stall);
}

static void end_turn(struct connection *connection)
{
    struct server *server = connection->server;
    if (connection->turn == WRITING)
        server->output_bytes -= connection->size;
    g_queue_unlink(&server->connections[connection->turn], &connection->place);
    ev_timer_stop(server->loop, &connection->stall);
    g_clear_pointer(&connection->frame, free);
    connection->size = connection->done = 0;
}

static void begin_turn(struct connection *connection, enum turn turn)
{
    connection->turn = turn;
    g_queue_push_tail_link(&connection->server->connections[turn], &connection->place);
}

static void resume_accepting(struct server *server)
{
    ev_timer_stop(server->loop, &server->pause);
    ev_io_start(server->loop, &server->listener);
}

/* Never while it is working: the call holds on to it. */
static void close_connection(struct connection *connection)
{
    struct server *server = connection->server;
    end_turn(connection);
    ev_io_stop(server->loop, &connection->io);
    close(connection->io.fd);
    g_free(connection->peer.groups);
    g_free(connection);
    server->connection_count--;
    resume_accepting(server);
}

static void write_answer(struct connection *connection)
{
    ssize_t sent = send(connection->io.fd, connection->frame + connection->done,
                        connection->size - connection->done, MSG_NOSIGNAL);
    if (sent > 0)
        connection->done += (size_t)sent;
    bool whole = connection->done == connection->size;
    if (whole ? connection->last : sent < 0 && errno != EAGAIN) {
        close_connection(connection);
    } else if (whole) {
        end_turn(connection);
        begin_turn(connection, READING);
        /* A request in the inbox will not show as readable, but it too must wait its turn. */
        bool has_more = connection->inbox_taken < connection->inbox_size;
        watch(connection, has_more ? EV_WRITE : EV_READ);
        if (has_more)
            start_stall_timer(connection);
    } else {
        watch(connection, EV_WRITE);
        start_stall_timer(connection);
    }
}

static uint8_t *pack_error(Slotgate__Error__Code code, char *message, size_t *size)
{
    Slotgate__Error error = SLOTGATE__ERROR__INIT;
    Slotgate__Response response = SLOTGATE__RESPONSE__INIT;
    error.code = code;
    error.message = message;
    response.answer_case = SLOTGATE__RESPONSE__ANSWER_ERROR;
    response.error = &error;
    return frame_pack(&response.base, FRAME_RESPONSE_MAX, size);
}

static void begin_answer(struct connection *connection, uint8_t *frame, size_t size)
{
    struct server *server = connection->server;
    if (!frame) {
        close_connection(connection);
        return;
    }
    while (server->output_bytes + size > SERVER_OUTPUT_MAX)
        close_connection(g_queue_peek_head(&server->connections[WRITING]));
    end_turn(connection);
    begin_turn(connection, WRITING);
    connection->frame = frame;
    connection->size = size;
    server->output_bytes += size;
    write_answer(connection);
}

static void on_answered(const Slotgate__Response *response, void *context)
{
    struct connection *connection = context;
    size_t size = 0;
    uint8_t *frame = frame_pack(&response->base, FRAME_RESPONSE_MAX, &size);
    if (!frame)
        frame = pack_error(SLOTGATE__ERROR__CODE__FAILED, "the answer is too large to send", &size);
    slotgate__request__free_unpacked(g_steal_pointer(&connection->request), NULL);
    begin_answer(connection, frame, size);
}

/* What follows a bad frame cannot be trusted to be frames. */
static void refuse_frame(struct connection *connection, char *message)
{
    size_t size = 0;
    uint8_t *frame = pack_error(SLOTGATE__ERROR__CODE__INVALID, message, &size);
    connection->last = true;
    begin_answer(connection, frame, size);
}

static void take_request(struct connection *connection)
{
    struct server *server = connection->server;
    connection->request = slotgate__request__unpack(NULL, connection->size, connection->frame);
    if (!connection->request) {
        refuse_frame(connection, "the frame does not hold a Request of slotgate.proto");
        return;
    }
    struct caller caller = {
        .uid = connection->peer.uid,
        .admin = peer_is_admin(&connection->peer, rules_admin_group(server->rules)),
    };
    end_turn(connection);
    begin_turn(connection, WORKING);
    control_call(server->control, connection->request, &caller, on_answered, connection);
}

/* As recv, by way of the inbox. */
static ssize_t take_bytes(struct connection *connection, uint8_t *bytes, size_t size)
{
    if (connection->inbox_taken == connection->inbox_size) {
        if (size >= INBOX_BYTES)
            return recv(connection->io.fd, bytes, size, 0);
        ssize_t received = recv(connection->io.fd, connection->inbox, INBOX_BYTES, 0);
        if (received <= 0)
            return received;
        connection->inbox_size = (uint16_t)received;
        connection->inbox_taken = 0;
    }
    size = MIN(size, (size_t)(connection->inbox_size - connection->inbox_taken));
    memcpy(bytes, connection->inbox + connection->inbox_taken, size);
    connection->inbox_taken += size;
    watch(connection, EV_READ);
    return (ssize_t)size;
}

/* Whether all `size` bytes are now there. If not, the connection may have been closed. */
static bool receive(struct connection *connection, uint8_t *bytes, size_t size)
{
    ssize_t received = take_bytes(connection, bytes + connection->done, size - connection->done);
    if (received == 0 || (received < 0 && errno != EAGAIN)) {
        close_connection(connection);
        return false;
    }
    if (received > 0)
        connection->done += (size_t)received;
    if (connection->done < size && (connection->done || connection->frame))
        start_stall_timer(connection);
    return connection->done == size;
}

static bool read_header(struct connection *connection)
{
    if (!receive(connection, connection->header, FRAME_HEADER_SIZE))
        return false;
    size_t size = frame_body_size(connection->header);
    if (size == 0 || size > FRAME_REQUEST_MAX) {
        g_autofree char *message = g_strdup_printf(
            "the frame has %zu bytes; a request has 1 to %d, after a big-endian length", size,
            FRAME_REQUEST_MAX);
        refuse_frame(connection, message);
        return false;
    }
    connection->frame = g_malloc(size);
    connection->size = size;
    connection->done = 0;
    return true;
}

static void on_ready(struct ev_loop *loop, ev_io *io, int events G_GNUC_UNUSED)
{
    struct connection *connection = io->data;
    if (connection->turn == WRITING)
        write_answer(connection);
    else if (connection->turn == WORKING)
        ev_io_stop(loop, io); /* not sooner, which saves most calls two system calls */
    else if ((connection->frame || read_header(connection)) &&
             receive(connection, connection->frame, connection->size))
        take_request(connection);
}

static void on_stall(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    close_connection(timer->data);
}

static void open_connection(struct server *server, int descriptor)
{
    struct connection *connection = g_new0(struct connection, 1);
    connection->server = server;
    ev_io_init(&connection->io, on_ready, descriptor, EV_READ);
    ev_timer_init(&connection->stall, on_stall, 0, SERVER_STALL_SECONDS);
    connection->io.data = connection->stall.data = connection->place.data = connection;
    server->connection_count++;
    begin_turn(connection, READING);
    if (peer_identify(descriptor, &connection->peer))
        watch(connection, EV_READ);
    else
        close_connection(connection);
}

/* Sends away the peer that has been quiet the longest. After shutdown its sends fail, so it knows
 * to connect again, while a request that it has sent already is still read and answered. */
static void make_room(struct server *server, const char *cause)
{
    GList *quietest = g_queue_pop_head_link(&server->connections[READING]);
    if (quietest) {
        shutdown(((struct connection *)quietest->data)->io.fd, SHUT_RD);
        g_queue_push_tail_link(&server->connections[READING], quietest);
    }
    ev_io_stop(server->loop, &server->listener);
    ev_timer_again(server->loop, &server->pause);
    if (ev_now(server->loop) - server->crowded_at > CROWDED_LOG_INTERVAL_SECONDS) {
        server->crowded_at = ev_now(server->loop);
        log_line("socket: %s, with %zu connections; closing idle ones to let others in", cause,
                 server->connection_count);
    }
}

static void on_connecting(struct ev_loop *loop G_GNUC_UNUSED, ev_io *listener,
                          int events G_GNUC_UNUSED)
{
    struct server *server = listener->data;
    for (int accepted = 0; accepted < ACCEPTS_AT_ONCE; accepted++) {
        bool full = server->connection_count >= server->connections_max;
        int descriptor =
            full ? -1 : accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (descriptor < 0) {
            /* Only in the first round is someone known to be waiting. */
            if (accepted == 0 && (full || (errno != EAGAIN && errno != ECONNABORTED)))
                make_room(server, full ? "at the limit" : g_strerror(errno));
            return;
        }
        open_connection(server, descriptor);
    }
}

static void on_pause_over(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer,
                          int events G_GNUC_UNUSED)
{
    resume_accepting(timer->data);
}

/* Raises the limit on descriptors as far as is useful and allowed. */
static size_t reserve_descriptors(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {MIN(limit.rlim_max, SERVER_CONNECTIONS_MAX + DESCRIPTORS_KEPT_BACK),
                            limit.rlim_max};
    if (raised.rlim_cur > limit.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0)
        limit = raised;
    return MIN(limit.rlim_cur - MIN(limit.rlim_cur / 2, DESCRIPTORS_KEPT_BACK),
               SERVER_CONNECTIONS_MAX);
}

struct server *server_open(struct ev_loop *loop, const char *path, struct control *control,
                           const struct rules *rules, GError **error)
{
    int listener = socket_file_listen(path, rules_group(rules), error);
    if (listener < 0)
        return NULL;
    struct server *server = g_new(struct server, 1);
    *server = (struct server){.loop = loop,
                              .control = control,
                              .rules = rules,
                              .path = g_strdup(path),
                              .connections_max = reserve_descriptors()};
    ev_io_init(&server->listener, on_connecting, listener, EV_READ);
    ev_timer_init(&server->pause, on_pause_over, 0, ACCEPT_PAUSE_SECONDS);
    server->listener.data = server->pause.data = server;
    resume_accepting(server);
    return server;
}

void server_close(struct server *server)
{
    if (!server)
        return;
    unlink(server->path);
    for (int turn = 0; turn < TURN_COUNT; turn++)
        while (!g_queue_is_empty(&server->connections[turn]))
            close_connection(g_queue_peek_head(&server->connections[turn]));
    ev_timer_stop(server->loop, &server->pause);
    ev_io_stop(server->loop, &server->listener);
    close(server->listener.fd);
    g_free(server->path);
    g_free(server);
}
