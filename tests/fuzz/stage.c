/* Starts and stops the daemon, and talks to it through its real sockets. */
#include "tests/fuzz/stage.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/http/http.h"
#include "proto/segment.h"

enum { INPUTS_A_TICK = 20, INPUTS_A_LEDGER = 400 };

static struct parts parts;
static struct rules *rules;

/* --- Timers. The linker's --wrap sends the daemon's calls here. --- */

static GPtrArray *ticks; /* the repeating timers that the parts start as they open */
static bool opening;

void __real_ev_timer_start(struct ev_loop *loop, ev_timer *timer);
void __real_ev_timer_again(struct ev_loop *loop, ev_timer *timer);

static ev_timer *note(ev_timer *timer)
{
    if (opening && timer->repeat > 0)
        g_ptr_array_add(ticks, timer);
    return timer;
}

void __wrap_ev_timer_start(struct ev_loop *loop, ev_timer *timer)
{
    __real_ev_timer_start(loop, note(timer));
}

void __wrap_ev_timer_again(struct ev_loop *loop, ev_timer *timer)
{
    __real_ev_timer_again(loop, note(timer));
}

void stage_tick(void)
{
    for (guint i = 0; i < ticks->len; i++)
        if (ev_is_active(ticks->pdata[i]))
            ev_feed_event(parts.loop, ticks->pdata[i], EV_TIMER);
    ev_run(parts.loop, EVRUN_NOWAIT);
}

/* --- Starting and stopping --- */

struct segment *stage_try_to_start(GError **error)
{
    parts = (struct parts){.loop = ev_default_loop(0)};
    ticks = g_ptr_array_new();
    rules = rules_open(FUZZ_CONFIG, false, error);
    opening = true;
    bool opened = rules && parts_open(&parts, rules, error);
    opening = false;
    return opened ? parts.segment : NULL;
}

void stage_start(void)
{
    g_autoptr(GError) error = NULL;
    SUCCEED(stage_try_to_start(&error));
}

void stage_stop(void)
{
    parts_close(&parts);
    parts = (struct parts){0};
    g_clear_pointer(&rules, rules_close);
    g_clear_pointer(&ticks, g_ptr_array_unref);
}

void stage_remove_segment(void)
{
    struct config *config = config_load(FUZZ_CONFIG, NULL);
    g_autofree char *path = g_strconcat(SEGMENT_FOLDER, config->segment, NULL);
    unlink(path);
    config_unref(config);
}

void stage_remove_ledger(void)
{
    g_autoptr(GDir) folder = g_dir_open("state", 0, NULL);
    for (const char *name; folder && (name = g_dir_read_name(folder));) {
        g_autofree char *path = g_build_filename("state", name, NULL);
        unlink(path);
    }
}

void stage_renew(void)
{
    static unsigned inputs;
    if (++inputs % INPUTS_A_TICK == 0)
        stage_tick();
    if (inputs % INPUTS_A_LEDGER)
        return;
    for (int lost = 0; lost < 3; lost++) {
        stage_stop();
        if (lost > 0)
            stage_remove_segment();
        if (lost > 1)
            stage_remove_ledger();
        stage_start();
    }
}

/* --- Talking --- */

static int connect_to(enum door door)
{
    const struct config *config = rules_config(rules);
    struct sockaddr_in loopback = config->http.address.ipv4;
    struct sockaddr_un file = {.sun_family = AF_UNIX};
    loopback.sin_port = htons(http_port(parts.http));
    g_strlcpy(file.sun_path,
              door == DOOR_SOCKET ? config->socket : config->http_check.listener.unix_path,
              sizeof file.sun_path);
    int peer = socket(door == DOOR_HTTP ? AF_INET : AF_UNIX, SOCK_STREAM, 0);
    /* Closed by a reset, a connection leaves no port taken. */
    setsockopt(peer, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    int result;
    do /* libFuzzer's timer may interrupt it */
        result = door == DOOR_HTTP ? connect(peer, (void *)&loopback, sizeof loopback)
                                   : connect(peer, (void *)&file, sizeof file);
    while (result != 0 && errno == EINTR);
    REQUIRE(result == 0);
    return peer;
}

static int send_to(enum door door, slotgate_text bytes)
{
    int peer = connect_to(door);
    REQUIRE(send(peer, bytes.data, bytes.size, MSG_DONTWAIT) == (ssize_t)bytes.size);
    return peer;
}

static void on_answer(struct ev_loop *loop, ev_io *io, G_GNUC_UNUSED int events)
{
    char block[4096];
    ssize_t size = recv(io->fd, block, sizeof block, MSG_DONTWAIT);
    if (size > 0)
        g_string_append_len(io->data, block, size);
    else if (size == 0 || errno != EAGAIN)
        ev_io_stop(loop, io);
}

/* It waits for ever, since libFuzzer reports an input that takes too long. */
GString *stage_exchange(enum door door, slotgate_text bytes)
{
    ev_io io;
    int peer = send_to(door, bytes);
    if (door == DOOR_SOCKET)
        shutdown(peer, SHUT_WR);
    ev_io_init(&io, on_answer, peer, EV_READ);
    io.data = g_string_new(NULL);
    for (ev_io_start(parts.loop, &io); ev_is_active(&io);)
        ev_run(parts.loop, EVRUN_ONCE);
    close(peer);
    return io.data;
}

void stage_hang_up(enum door door, slotgate_text bytes)
{
    int peer = send_to(door, bytes);
    for (int turn = 0; turn < 4; turn++) {
        if (turn == 2)
            close(peer);
        ev_run(parts.loop, EVRUN_NOWAIT);
    }
}

static GString *write_request(enum door door, slotgate_text rest)
{
    slotgate_text line = fuzz_take_line(&rest);
    GString *request = g_string_new_len(line.data, (gssize)line.size);
    g_autoptr(GString) headers = g_string_new(NULL);
    while ((line = fuzz_take_line(&rest)).size)
        g_string_append(g_string_append_len(headers, line.data, (gssize)line.size), "\r\n");
    g_string_append_printf(request, " HTTP/1.1\r\nConnection: close\r\nContent-Length: %zu\r\n",
                           rest.size);
    if (door == DOOR_HTTP)
        g_string_append_printf(request, "Authorization: Bearer %s\r\n",
                               rules_config(rules)->admin_secret);
    g_string_append(request, "Host: localhost\r\n");
    g_string_append(g_string_append_len(request, headers->str, (gssize)headers->len), "\r\n");
    return g_string_append_len(request, rest.data, (gssize)rest.size);
}

unsigned stage_http(enum door door, slotgate_text request)
{
    g_autoptr(GString) bytes = write_request(door, request);
    g_autoptr(GString) reply = stage_exchange(door, (slotgate_text){bytes->str, bytes->len});
    const char *body = strstr(reply->str, "\r\n\r\n");
    if (!body)
        return 0;
    body += strlen("\r\n\r\n");
    if (*body && g_strstr_len(reply->str, body - reply->str, "Content-Type: application/json")) {
        json_auto_t *json = json_loads(body, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
        REQUIRE(json_is_object(json));
    }
    return (unsigned)strtoul(reply->str + strlen("HTTP/1.1"), NULL, 10);
}
