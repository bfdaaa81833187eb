/* Answers /check. It uses only the library's calls, as a worker does. */
#include "daemon/http/check.h"

#include <microhttpd.h>
#include <unistd.h>

#include "daemon/control/socket_file.h"
#include "daemon/http/http.h"
#include "daemon/log.h"

enum { COMPLAINT_INTERVAL_SECONDS = 10 };
#define TRIP_SECONDS_MAX 0.3

struct check {
    struct ev_loop *loop;
    GQueue paused; /* struct attempt */
    struct http *http;
    char *unix_path; /* ours to remove */
    slotgate *gate;
    slotgate_proxies *proxies;
    gint64 quiet_until_us;
    bool told_of_no_address, closing;
};

/* A request on its way to a decision. In a cluster it may have to wait for a loan. */
struct attempt {
    struct check *check;
    const struct http_request *request;
    struct http_reply *reply;
    bool for_nginx;
    gint64 began_us;
    ev_timer pause;
    GList link;
};

/* What only a trusted proxy may say. */
static const struct {
    const char *header;
    size_t offset;
} vouched_keys[] = {
    {"X-Slotgate-User", offsetof(slotgate_request, user)},
    {"X-Slotgate-User-Plan", offsetof(slotgate_request, user_plan)},
    {"X-Slotgate-Token-Plan", offsetof(slotgate_request, token_plan)},
    {"X-Slotgate-Model", offsetof(slotgate_request, model)},
    {"X-Slotgate-Channel", offsetof(slotgate_request, channel)},
};

/* What the proxy has said so far. It has room for one extra tier more than a request takes, so
 * that the library refuses too many. */
struct vouched {
    slotgate_request *keys;
    slotgate_extra extras[SLOTGATE_EXTRAS_MAX + 1];
    char *tiers[SLOTGATE_EXTRAS_MAX + 1]; /* for g_free */
    bool ended;
};

/* The values of each header that may come more than once, joined by commas. */
enum { FORWARDED, AUTHORIZATION, API_KEY, JOINED_COUNT };
static const char *const joined_names[] = {"X-Forwarded-For", "Authorization", "x-api-key"};

typedef struct {
    GString *values[JOINED_COUNT];
} joined_headers;

static void joined_clear(joined_headers *joined)
{
    for (int i = 0; i < JOINED_COUNT; i++)
        if (joined->values[i])
            g_string_free(joined->values[i], TRUE);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(joined_headers, joined_clear)

static void join_header(const char *name, const char *value, size_t size, void *context)
{
    GString **values = ((joined_headers *)context)->values;
    for (int i = 0; i < JOINED_COUNT; i++) {
        if (g_ascii_strcasecmp(name, joined_names[i]) != 0)
            continue;
        values[i] = values[i] ? g_string_append_c(values[i], ',') : g_string_new(NULL);
        g_string_append_len(values[i], value, (gssize)size);
    }
}

static slotgate_text joined_text(const joined_headers *joined, int which)
{
    const GString *value = joined->values[which];
    return value ? (slotgate_text){value->str, value->len} : (slotgate_text){0};
}

static void note_extra(const char *name, slotgate_text key, struct vouched *vouched)
{
    static const char prefix[] = "X-Slotgate-Tier-";
    if (vouched->keys->extra_count == G_N_ELEMENTS(vouched->extras) ||
        g_ascii_strncasecmp(name, prefix, strlen(prefix)) != 0)
        return;
    uint32_t at = vouched->keys->extra_count++;
    vouched->tiers[at] = g_strdelimit(g_ascii_strdown(name + strlen(prefix), -1), "-", '_');
    vouched->extras[at] = (slotgate_extra){slotgate_string(vouched->tiers[at]), key};
    vouched->keys->extras = vouched->extras;
}

/* nginx cannot drop a client's headers by their prefix, but it sends its own before them. */
static void note_vouched(const char *name, const char *value, size_t size, void *context)
{
    struct vouched *vouched = context;
    vouched->ended |= g_ascii_strcasecmp(name, "X-Slotgate-End") == 0;
    if (vouched->ended || !size)
        return;
    note_extra(name, (slotgate_text){value, size}, vouched);
    for (size_t i = 0; i < G_N_ELEMENTS(vouched_keys); i++) {
        slotgate_text *key = (void *)((char *)vouched->keys + vouched_keys[i].offset);
        if (!key->data && g_ascii_strcasecmp(name, vouched_keys[i].header) == 0)
            *key = (slotgate_text){value, size};
    }
}

/* A trusted peer is one whose word on the client's address is taken. */
static bool is_trusted(const struct check *check, slotgate_text peer)
{
    slotgate_text claim = slotgate_string("192.0.2.1");
    return slotgate_client_address(check->proxies, peer, &claim, 1).data == claim.data;
}

static void read_keys(struct check *check, const struct http_request *request,
                      slotgate_text forwarded, struct vouched *vouched)
{
    slotgate_text peer = slotgate_string(http_peer(request));
    vouched->keys->ip = slotgate_client_address(check->proxies, peer, &forwarded, 1);
    if (!vouched->keys->ip.data && forwarded.size && !check->told_of_no_address) {
        check->told_of_no_address = true;
        log_line("/check skips the IP tier: a request has X-Forwarded-For, but no address that "
                 "can be believed; list \"unix\" in http_check.trusted_proxies");
    }
    if (is_trusted(check, peer))
        http_each_header(request, note_vouched, vouched);
}

static void render(const slotgate_decision *decision, struct http_reply *reply)
{
    slotgate_headers headers;
    char body[SLOTGATE_BODY_MAX];
    slotgate_http_headers(decision, &headers);
    for (size_t i = 0; i < headers.count; i++)
        if (!g_str_equal(headers.list[i].name.data, "Content-Type"))
            http_add_header(reply, headers.list[i].name.data, headers.list[i].value.data);
    reply->status = (unsigned)slotgate_http_status(decision);
    g_string_append_len(reply->body, body, (gssize)slotgate_http_body(decision, body));
}

/* The reason is the operator's business, and a flood of them must not fill the log. */
static void complain(struct check *check)
{
    gint64 now_us = g_get_monotonic_time();
    if (now_us < check->quiet_until_us)
        return;
    check->quiet_until_us = now_us + COMPLAINT_INTERVAL_SECONDS * G_TIME_SPAN_SECOND;
    log_line("/check could not decide: %s", slotgate_last_error());
}

/* `message` needs no escaping. */
static void answer_bad_request(struct http_reply *reply, const char *message)
{
    reply->status = MHD_HTTP_BAD_REQUEST;
    g_string_printf(reply->body,
                    "{\"error\":{\"message\":\"%s\",\"type\":\"invalid_request_error\","
                    "\"code\":\"invalid_request\",\"param\":null}}",
                    message);
}

/* Writes the reply and returns 0, or returns the seconds after which to try again. */
static double decide(const struct attempt *attempt)
{
    struct check *check = attempt->check;
    const struct http_request *request = attempt->request;
    struct http_reply *reply = attempt->reply;
    slotgate_request keys = {.no_sleep = true};
    slotgate_decision decision;
    g_auto(joined_headers) joined = {0};
    http_each_header(request, join_header, &joined);
    reply->content_type = "application/json";
    if (slotgate_request_token(joined_text(&joined, AUTHORIZATION), joined_text(&joined, API_KEY),
                               &keys.token) < 0) {
        answer_bad_request(reply, slotgate_last_error());
        return 0;
    }
    struct vouched vouched = {.keys = &keys};
    read_keys(check, request, joined_text(&joined, FORWARDED), &vouched);
    int result = slotgate_check(check->gate, &keys, &decision);
    for (uint32_t i = 0; i < keys.extra_count; i++)
        g_free(vouched.tiers[i]);
    if (result < 0)
        complain(check);
    /* The pauses grow, or hundreds of waiting requests would keep the loop busy. */
    double waited = (double)(g_get_monotonic_time() - attempt->began_us) / G_USEC_PER_SEC;
    if (result > 0 && decision.pause > 0 && !check->closing && waited < TRIP_SECONDS_MAX)
        return MIN(MAX(decision.pause, waited / 4), TRIP_SECONDS_MAX - waited);
    if (result == SLOTGATE_ERROR_INVALID)
        answer_bad_request(reply, "A header is not valid");
    else
        render(&decision, reply);
    return 0;
}

/* auth_request knows no refusal but 401 and 403, and drops the body, so both go in headers. With
 * no body left unread, nginx also keeps the connection. */
static void wrap_for_nginx(struct http_reply *reply)
{
    if (reply->status == MHD_HTTP_OK)
        return;
    g_autofree char *status = g_strdup_printf("%u", reply->status);
    http_add_header(reply, "X-Slotgate-Status", status);
    http_add_header(reply, "X-Slotgate-Body", reply->body->str);
    reply->status = MHD_HTTP_FORBIDDEN;
    g_string_truncate(reply->body, 0);
}

static double try_once(const struct attempt *attempt)
{
    double pause = decide(attempt);
    if (pause == 0 && attempt->for_nginx)
        wrap_for_nginx(attempt->reply);
    return pause;
}

static void try_again(struct attempt *attempt)
{
    struct check *check = attempt->check;
    attempt->pause.repeat = try_once(attempt);
    ev_timer_again(check->loop, &attempt->pause);
    if (attempt->pause.repeat > 0)
        return;
    g_queue_unlink(&check->paused, &attempt->link);
    http_release(attempt->reply);
    g_free(attempt);
}

static void on_pause_over(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer,
                          int events G_GNUC_UNUSED)
{
    try_again(timer->data);
}

static void begin(struct check *check, const struct http_request *request, struct http_reply *reply,
                  bool for_nginx)
{
    struct attempt first = {check, request, reply, for_nginx, .began_us = g_get_monotonic_time()};
    double pause = try_once(&first);
    if (pause == 0)
        return;
    struct attempt *attempt = g_memdup2(&first, sizeof first);
    http_hold(reply);
    ev_timer_init(&attempt->pause, on_pause_over, pause, 0);
    attempt->pause.data = attempt->link.data = attempt;
    ev_timer_start(check->loop, &attempt->pause);
    g_queue_push_tail_link(&check->paused, &attempt->link);
}

static void answer_check(const struct http_request *request, struct http_reply *reply, void *check)
{
    begin(check, request, reply, false);
}

static void answer_nginx(const struct http_request *request, struct http_reply *reply, void *check)
{
    begin(check, request, reply, true);
}

static const struct http_route routes[] = {
    {"GET", "/check", answer_check},
    {"GET", "/check/nginx", answer_nginx},
    {0},
};

static bool read_proxies(struct check *check, const struct config *config, GError **error)
{
    const struct config_strings *listed = &config->http_check.trusted_proxies;
    g_autofree slotgate_text *proxies = g_new(slotgate_text, listed->count);
    for (size_t i = 0; i < listed->count; i++)
        proxies[i] = slotgate_string(listed->items[i]);
    return slotgate_proxies_new(proxies, listed->count, &check->proxies) == 0 ||
           config_fail(error, "http_check: %s", slotgate_last_error());
}

static int open_listener(struct check *check, const struct config_http *settings, gid_t group,
                         GError **error)
{
    const char *path = settings->unix_path;
    if (!path)
        return http_listen(&settings->address.any, "http_check", error);
    int listener = socket_file_make_way(path, error) ? socket_file_listen(path, group, error) : -1;
    if (listener >= 0)
        check->unix_path = g_strdup(path);
    else
        g_prefix_error(error, "http_check: ");
    return listener;
}

struct check *check_open(struct ev_loop *loop, const struct config *config, slotgate *gate,
                         gid_t group, GError **error)
{
    struct check *check = g_new0(struct check, 1);
    check->gate = gate;
    check->loop = loop;
    if (read_proxies(check, config, error)) {
        int listener = open_listener(check, &config->http_check.listener, group, error);
        check->http = http_open_on(loop, listener, CHECK_CONNECTIONS_MAX, error);
    }
    if (!check->http) {
        check_close(check);
        return NULL;
    }
    http_serve(check->http, routes, check);
    if (check->unix_path)
        log_line("serving /check at %s", check->unix_path);
    else
        log_line("serving /check at port %u", http_port(check->http));
    return check;
}

void check_close(struct check *check)
{
    if (!check)
        return;
    /* http_close runs the listener once more, and nothing may be held from here on. */
    check->closing = true;
    while (check->paused.head)
        try_again(check->paused.head->data);
    http_close(check->http);
    if (check->unix_path)
        unlink(check->unix_path);
    slotgate_proxies_free(check->proxies);
    g_free(check->unix_path);
    g_free(check);
}
