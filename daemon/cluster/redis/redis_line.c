/* Adds to hiredis what it lacks: a lookup off the loop, a time-out, and a bound on its buffer. */
#include "daemon/cluster/redis/redis_line.h"

#include <hiredis/adapters/libev.h>
#include <string.h>

#include "daemon/cluster/redis/redis_lookup.h"

#define SILENCE_SECONDS 1.0

enum { UNANSWERED_BYTES_MAX = 64 << 20, ASKED_WORDS_MAX = 3 };

enum errand { ERRAND_COMMAND, ERRAND_OWN, ERRAND_LOGIN };

struct awaited {
    enum errand errand;
    redis_replied *replied;
    void *context;
    size_t size;
};

struct line {
    struct ev_loop *loop;
    struct line_listener listener;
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

void line_break(struct line *line, const char *format, ...)
{
    if (line->fault)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *cause = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *text = g_utf8_make_valid(cause, -1);
    line->fault = line->port ? g_strdup_printf("%s:%u: %s", line->host, line->port, text)
                             : g_strdup_printf("%s: %s", line->host, text);
    ev_timer_stop(line->loop, &line->silence);
    ev_timer_start(line->loop, &line->ending);
}

static void on_ending(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct line *line = timer->data;
    line->listener.broken(line->fault, line->listener.context);
}

static void expect_answer(struct line *line)
{
    if (ev_is_active(&line->silence) || line->fault)
        return;
    ev_now_update(line->loop);
    ev_timer_again(line->loop, &line->silence);
}

/* --- Commands --- */

/* An error at the login is cut to its code, since the rest may quote the password. */
static void hand_on(struct line *line, const struct awaited *awaited, const redisReply *reply)
{
    bool failed = reply && reply->type == REDIS_REPLY_ERROR;
    if (failed && awaited->errand == ERRAND_LOGIN)
        line_break(line, "the login was refused (%.*s); check the user and the password",
                   (int)strspn(reply->str, G_CSET_A_2_Z), reply->str);
    else if (failed && awaited->errand == ERRAND_OWN)
        line_break(line, "%s", reply->str);
    else if (awaited->replied && (reply || awaited->errand == ERRAND_COMMAND))
        awaited->replied(reply, awaited->context);
}

static void on_reply(redisAsyncContext *hiredis, void *reply, void *unused G_GNUC_UNUSED)
{
    struct line *line = hiredis->data;
    if (!reply || !line || line->fault)
        return;
    g_autofree struct awaited *awaited = g_queue_pop_head(&line->awaited);
    line->unanswered_bytes -= awaited->size;
    ev_timer_stop(line->loop, &line->silence);
    if (!line_is_idle(line))
        expect_answer(line);
    hand_on(line, awaited, reply);
}

static void write_words(struct line *line, const struct redis_word *words, size_t count,
                        redisCallbackFn *callback)
{
    g_autofree const char **texts = g_new(const char *, count);
    g_autofree size_t *sizes = g_new(size_t, count);
    for (size_t i = 0; i < count; i++) {
        texts[i] = words[i].size ? words[i].bytes : "";
        sizes[i] = words[i].size;
    }
    if (!line->fault &&
        redisAsyncCommandArgv(line->hiredis, callback, NULL, (int)count, texts, sizes) != REDIS_OK)
        line_break(line, "a command could not be sent");
    expect_answer(line);
}

static void send_awaited(struct line *line, const struct redis_word *words, size_t count,
                         struct awaited awaited)
{
    for (size_t i = 0; i < count; i++)
        awaited.size += sizeof *words + words[i].size;
    line->unanswered_bytes += awaited.size;
    g_queue_push_tail(&line->awaited, g_memdup2(&awaited, sizeof awaited));
    if (line->unanswered_bytes > UNANSWERED_BYTES_MAX)
        line_break(line, "it is more than %d MiB of commands behind", UNANSWERED_BYTES_MAX >> 20);
    write_words(line, words, count, on_reply);
}

static void send_texts(struct line *line, const char *const *texts, struct awaited awaited)
{
    struct redis_word words[ASKED_WORDS_MAX];
    size_t count = 0;
    for (; count < ASKED_WORDS_MAX && texts[count]; count++)
        words[count] = (struct redis_word){texts[count], strlen(texts[count])};
    send_awaited(line, words, count, awaited);
}

void line_send(struct line *line, const struct redis_word *words, size_t count,
               redis_replied *replied, void *context)
{
    send_awaited(line, words, count, (struct awaited){ERRAND_COMMAND, replied, context, 0});
}

void line_ask(struct line *line, const char *const *words, redis_replied *replied, void *context)
{
    send_texts(line, words, (struct awaited){ERRAND_OWN, replied, context, 0});
}

static void on_push(redisAsyncContext *hiredis, void *reply, void *unused G_GNUC_UNUSED)
{
    struct line *line = hiredis->data;
    if (!reply || !line || line->fault)
        return;
    ev_timer_stop(line->loop, &line->silence);
    line->heard(reply, line->listener.context);
}

/* hiredis 0.14 cannot match the reply to a PING once it is subscribed. It takes a refusal of
 * SUBSCRIBE for the end of the connection. */
void line_subscribe(struct line *line, const char *channel, redis_replied *heard)
{
    struct redis_word words[] = {{"SUBSCRIBE", strlen("SUBSCRIBE")}, {channel, strlen(channel)}};
    line->heard = heard;
    write_words(line, words, G_N_ELEMENTS(words), on_push);
}

/* --- Connecting --- */

static void log_in(struct line *line)
{
    const struct config_login *login = line->login;
    const char *with_user[] = {"AUTH", login->user, login->password, NULL};
    const char *alone[] = {"AUTH", login->password, NULL};
    if (login->password)
        send_texts(line, login->user ? with_user : alone, (struct awaited){.errand = ERRAND_LOGIN});
}

static void hang_up(struct line *line)
{
    if (!line->hiredis)
        return;
    line->hiredis->data = NULL;
    redisAsyncFree(g_steal_pointer(&line->hiredis));
}

/* The next address is dialled from the timer, outside hiredis's callbacks. */
static void give_up_address(struct line *line, const char *cause)
{
    if (line->is_connected || !line->addresses[line->tried + 1]) {
        line_break(line, "%s", cause);
        return;
    }
    ev_feed_event(line->loop, &line->silence, EV_TIMER);
}

/* hiredis frees its context after this. */
static void on_disconnect(const redisAsyncContext *hiredis, int status G_GNUC_UNUSED)
{
    struct line *line = hiredis->data;
    if (!line)
        return;
    line->hiredis = NULL;
    give_up_address(line, hiredis->c.errstr);
}

static void on_connect(const redisAsyncContext *hiredis, int status)
{
    struct line *line = hiredis->data;
    if (status != REDIS_OK) {
        on_disconnect(hiredis, status);
    } else if (!line->fault) {
        line->is_connected = true;
        ev_timer_stop(line->loop, &line->silence);
        log_in(line);
        line->listener.connected(line->listener.context);
    }
}

static void dial(struct line *line)
{
    const char *address = line->addresses[line->tried];
    ev_timer_stop(line->loop, &line->silence);
    expect_answer(line);
    line->hiredis =
        line->port ? redisAsyncConnect(address, line->port) : redisAsyncConnectUnix(address);
    if (!line->hiredis || line->hiredis->err) {
        give_up_address(line, line->hiredis ? line->hiredis->c.errstr : "out of memory");
        hang_up(line);
        return;
    }
    line->hiredis->data = line;
    redisLibevAttach(line->loop, line->hiredis);
    redisAsyncSetConnectCallback(line->hiredis, on_connect);
    redisAsyncSetDisconnectCallback(line->hiredis, on_disconnect);
}

static void on_silence(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer,
                       int events G_GNUC_UNUSED)
{
    struct line *line = timer->data;
    if (line->is_connected || !line->addresses[line->tried + 1]) {
        line_break(line, "no answer for a second");
        return;
    }
    hang_up(line);
    line->tried++;
    dial(line);
}

static void on_addresses(char **addresses, const char *fault, void *context)
{
    struct line *line = context;
    line->lookup = NULL;
    line->addresses = addresses;
    if (addresses && *addresses)
        dial(line);
    else
        line_break(line, "%s", fault ? fault : "the name has no address");
}

struct line *line_open(struct ev_loop *loop, struct config_server server,
                       const struct config_login *login, struct line_listener listener)
{
    struct line *line = g_new(struct line, 1);
    *line = (struct line){loop, listener, login, g_strdup(server.host), .port = server.port};
    ev_timer_init(&line->silence, on_silence, 0, SILENCE_SECONDS);
    ev_timer_init(&line->ending, on_ending, 0, 0);
    /* When it is this loop that was held up, the waiting answer is read first. */
    ev_set_priority(&line->silence, EV_MINPRI);
    line->silence.data = line->ending.data = line;
    if (server.port && !g_hostname_is_ip_address(server.host))
        line->lookup = lookup_start(loop, server.host, on_addresses, line);
    else
        on_addresses(g_strdupv((char *[]){line->host, NULL}), NULL, line);
    return line;
}

void line_close(struct line *line)
{
    if (!line)
        return;
    line_break(line, "closed");
    ev_timer_stop(line->loop, &line->ending);
    g_clear_pointer(&line->lookup, lookup_cancel);
    hang_up(line);
    for (struct awaited *awaited; (awaited = g_queue_pop_head(&line->awaited)); g_free(awaited))
        hand_on(line, awaited, NULL);
    g_strfreev(line->addresses);
    g_free(line->host);
    g_free(line->fault);
    g_free(line);
}

bool line_is_broken(const struct line *line)
{
    return line->fault != NULL;
}

bool line_is_idle(const struct line *line)
{
    return line->awaited.length == 0;
}

struct config_server line_peer(const struct line *line)
{
    return (struct config_server){line->addresses[line->tried], line->port};
}
