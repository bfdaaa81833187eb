/* Adds to hiredis what it lacks: a lookup off the loop, a time-out, and a bound on its buffer. */
#include "daemon/cluster/redis_wire.h"

#include <hiredis/adapters/libev.h>
#include <string.h>

#include "daemon/cluster/redis_lookup.h"

#define SILENCE_SECONDS 1.0

enum { UNANSWERED_BYTES_MAX = 64 << 20, ASKED_WORDS_MAX = 3 };

enum errand { ERRAND_COMMAND, ERRAND_OWN, ERRAND_LOGIN };

struct awaited {
    enum errand errand;
    redis_replied *replied;
    void *context;
    size_t size;
};

struct wire {
    struct ev_loop *loop;
    struct wire_listener listener;
    const struct config_login *login;
    char *host;
    uint16_t port;

    struct lookup *lookup;
    char **addresses;
    size_t tried; /* the address in use */
    redisAsyncContext *hiredis;
    bool is_connected;

    GQueue awaited; /* ours and not hiredis's, so that we choose when they fail */
    size_t unanswered_bytes;
    redis_replied *heard;
    ev_timer silence, ending;
    char *fault;
};

void wire_break(struct wire *wire, const char *format, ...)
{
    if (wire->fault)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *cause = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *text = g_utf8_make_valid(cause, -1);
    wire->fault = wire->port ? g_strdup_printf("%s:%u: %s", wire->host, wire->port, text)
                             : g_strdup_printf("%s: %s", wire->host, text);
    ev_timer_stop(wire->loop, &wire->silence);
    ev_timer_start(wire->loop, &wire->ending);
}

static void on_ending(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct wire *wire = timer->data;
    wire->listener.broken(wire->fault, wire->listener.context);
}

static void expect_answer(struct wire *wire)
{
    if (ev_is_active(&wire->silence) || wire->fault)
        return;
    ev_now_update(wire->loop);
    ev_timer_again(wire->loop, &wire->silence);
}

/* --- Commands --- */

/* An error at the login is cut to its code, since the rest may quote the password. */
static void hand_on(struct wire *wire, const struct awaited *awaited, const redisReply *reply)
{
    bool failed = reply && reply->type == REDIS_REPLY_ERROR;
    if (failed && awaited->errand == ERRAND_LOGIN)
        wire_break(wire, "the login was refused (%.*s); check the user and the password",
                   (int)strspn(reply->str, G_CSET_A_2_Z), reply->str);
    else if (failed && awaited->errand == ERRAND_OWN)
        wire_break(wire, "%s", reply->str);
    else if (awaited->replied && (reply || awaited->errand == ERRAND_COMMAND))
        awaited->replied(reply, awaited->context);
}

static void on_reply(redisAsyncContext *hiredis, void *reply, void *unused G_GNUC_UNUSED)
{
    struct wire *wire = hiredis->data;
    if (!reply || !wire || wire->fault)
        return;
    g_autofree struct awaited *awaited = g_queue_pop_head(&wire->awaited);
    wire->unanswered_bytes -= awaited->size;
    ev_timer_stop(wire->loop, &wire->silence);
    if (!wire_is_idle(wire))
        expect_answer(wire);
    hand_on(wire, awaited, reply);
}

static void write_words(struct wire *wire, const struct redis_word *words, size_t count,
                        redisCallbackFn *callback)
{
    g_autofree const char **texts = g_new(const char *, count);
    g_autofree size_t *sizes = g_new(size_t, count);
    for (size_t i = 0; i < count; i++) {
        texts[i] = words[i].size ? words[i].bytes : "";
        sizes[i] = words[i].size;
    }
    if (!wire->fault &&
        redisAsyncCommandArgv(wire->hiredis, callback, NULL, (int)count, texts, sizes) != REDIS_OK)
        wire_break(wire, "a command could not be sent");
    expect_answer(wire);
}

static void send_awaited(struct wire *wire, const struct redis_word *words, size_t count,
                         struct awaited awaited)
{
    for (size_t i = 0; i < count; i++)
        awaited.size += sizeof *words + words[i].size;
    wire->unanswered_bytes += awaited.size;
    g_queue_push_tail(&wire->awaited, g_memdup2(&awaited, sizeof awaited));
    if (wire->unanswered_bytes > UNANSWERED_BYTES_MAX)
        wire_break(wire, "it is more than %d MiB of commands behind", UNANSWERED_BYTES_MAX >> 20);
    write_words(wire, words, count, on_reply);
}

static void send_texts(struct wire *wire, const char *const *texts, struct awaited awaited)
{
    struct redis_word words[ASKED_WORDS_MAX];
    size_t count = 0;
    for (; count < ASKED_WORDS_MAX && texts[count]; count++)
        words[count] = (struct redis_word){texts[count], strlen(texts[count])};
    send_awaited(wire, words, count, awaited);
}

void wire_send(struct wire *wire, const struct redis_word *words, size_t count,
               redis_replied *replied, void *context)
{
    send_awaited(wire, words, count, (struct awaited){ERRAND_COMMAND, replied, context, 0});
}

void wire_ask(struct wire *wire, const char *const *words, redis_replied *replied, void *context)
{
    send_texts(wire, words, (struct awaited){ERRAND_OWN, replied, context, 0});
}

static void on_push(redisAsyncContext *hiredis, void *reply, void *unused G_GNUC_UNUSED)
{
    struct wire *wire = hiredis->data;
    if (!reply || !wire || wire->fault)
        return;
    ev_timer_stop(wire->loop, &wire->silence);
    wire->heard(reply, wire->listener.context);
}

/* hiredis 0.14 cannot match the reply to a PING once it is subscribed. It takes a refusal of
 * SUBSCRIBE for the end of the connection. */
void wire_subscribe(struct wire *wire, const char *channel, redis_replied *heard)
{
    struct redis_word words[] = {{"SUBSCRIBE", strlen("SUBSCRIBE")}, {channel, strlen(channel)}};
    wire->heard = heard;
    write_words(wire, words, G_N_ELEMENTS(words), on_push);
}

/* --- Connecting --- */

static void log_in(struct wire *wire)
{
    const struct config_login *login = wire->login;
    const char *with_user[] = {"AUTH", login->user, login->password, NULL};
    const char *alone[] = {"AUTH", login->password, NULL};
    if (login->password)
        send_texts(wire, login->user ? with_user : alone, (struct awaited){.errand = ERRAND_LOGIN});
}

static void hang_up(struct wire *wire)
{
    if (!wire->hiredis)
        return;
    wire->hiredis->data = NULL;
    redisAsyncFree(g_steal_pointer(&wire->hiredis));
}

/* The next address is dialled from the timer, outside hiredis's callbacks. */
static void give_up_address(struct wire *wire, const char *cause)
{
    if (wire->is_connected || !wire->addresses[wire->tried + 1]) {
        wire_break(wire, "%s", cause);
        return;
    }
    ev_feed_event(wire->loop, &wire->silence, EV_TIMER);
}

/* hiredis frees its context after this. */
static void on_disconnect(const redisAsyncContext *hiredis, int status G_GNUC_UNUSED)
{
    struct wire *wire = hiredis->data;
    if (!wire)
        return;
    wire->hiredis = NULL;
    give_up_address(wire, hiredis->c.errstr);
}

static void on_connect(const redisAsyncContext *hiredis, int status)
{
    struct wire *wire = hiredis->data;
    if (status != REDIS_OK) {
        on_disconnect(hiredis, status);
    } else if (!wire->fault) {
        wire->is_connected = true;
        ev_timer_stop(wire->loop, &wire->silence);
        log_in(wire);
        wire->listener.connected(wire->listener.context);
    }
}

static void dial(struct wire *wire)
{
    const char *address = wire->addresses[wire->tried];
    ev_timer_stop(wire->loop, &wire->silence);
    expect_answer(wire);
    wire->hiredis =
        wire->port ? redisAsyncConnect(address, wire->port) : redisAsyncConnectUnix(address);
    if (!wire->hiredis || wire->hiredis->err) {
        give_up_address(wire, wire->hiredis ? wire->hiredis->c.errstr : "out of memory");
        hang_up(wire);
        return;
    }
    wire->hiredis->data = wire;
    redisLibevAttach(wire->loop, wire->hiredis);
    redisAsyncSetConnectCallback(wire->hiredis, on_connect);
    redisAsyncSetDisconnectCallback(wire->hiredis, on_disconnect);
}

static void on_silence(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer,
                       int events G_GNUC_UNUSED)
{
    struct wire *wire = timer->data;
    if (wire->is_connected || !wire->addresses[wire->tried + 1]) {
        wire_break(wire, "no answer for a second");
        return;
    }
    hang_up(wire);
    wire->tried++;
    dial(wire);
}

static void on_addresses(char **addresses, const char *fault, void *context)
{
    struct wire *wire = context;
    wire->lookup = NULL;
    wire->addresses = addresses;
    if (addresses && *addresses)
        dial(wire);
    else
        wire_break(wire, "%s", fault ? fault : "the name has no address");
}

struct wire *wire_open(struct ev_loop *loop, struct config_server server,
                       const struct config_login *login, struct wire_listener listener)
{
    struct wire *wire = g_new(struct wire, 1);
    *wire = (struct wire){loop, listener, login, g_strdup(server.host), .port = server.port};
    ev_timer_init(&wire->silence, on_silence, 0, SILENCE_SECONDS);
    ev_timer_init(&wire->ending, on_ending, 0, 0);
    /* When it is this loop that was held up, the waiting answer is read first. */
    ev_set_priority(&wire->silence, EV_MINPRI);
    wire->silence.data = wire->ending.data = wire;
    if (server.port && !g_hostname_is_ip_address(server.host))
        wire->lookup = lookup_start(loop, server.host, on_addresses, wire);
    else
        on_addresses(g_strdupv((char *[]){wire->host, NULL}), NULL, wire);
    return wire;
}

void wire_close(struct wire *wire)
{
    if (!wire)
        return;
    wire_break(wire, "closed");
    ev_timer_stop(wire->loop, &wire->ending);
    g_clear_pointer(&wire->lookup, lookup_cancel);
    hang_up(wire);
    for (struct awaited *awaited; (awaited = g_queue_pop_head(&wire->awaited)); g_free(awaited))
        hand_on(wire, awaited, NULL);
    g_strfreev(wire->addresses);
    g_free(wire->host);
    g_free(wire->fault);
    g_free(wire);
}

bool wire_is_broken(const struct wire *wire)
{
    return wire->fault != NULL;
}

bool wire_is_idle(const struct wire *wire)
{
    return wire->awaited.length == 0;
}

struct config_server wire_peer(const struct wire *wire)
{
    return (struct config_server){wire->addresses[wire->tried], wire->port};
}
