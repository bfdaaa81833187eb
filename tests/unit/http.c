/* The HTTP listener, against raw sockets on one loop. */
#include "daemon/http/http.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <unistd.h>

#include "tests/unit/suite.h"

enum { PATIENCE_MS = 5000, LARGE_REPLY_BYTES = 8 << 20 };

#define GET_HELLO "GET /hello HTTP/1.1\r\nHost: test\r\n\r\n"

static struct ev_loop *loop;
static struct http *http;
static GString *heard;

static void answer_hello(G_GNUC_UNUSED const struct http_request *request, struct http_reply *reply,
                         void *greeting)
{
    g_string_assign(reply->body, greeting);
}

static void echo_argument(G_GNUC_UNUSED const char *name, const char *value, size_t size,
                          void *body)
{
    g_string_append_len(body, value, (gssize)size);
}

static void answer_echo(const struct http_request *request, struct http_reply *reply,
                        G_GNUC_UNUSED void *context)
{
    g_string_printf(reply->body, "%s ", http_header(request, "x-name"));
    http_each_argument(request, echo_argument, reply->body);
    g_string_append_printf(reply->body, " %s.", http_body(request)->str);
}

static void answer_large(G_GNUC_UNUSED const struct http_request *request, struct http_reply *reply,
                         G_GNUC_UNUSED void *context)
{
    g_string_printf(reply->body, "%*s", LARGE_REPLY_BYTES, "the end");
}

static const struct http_route routes[] = {{"GET", "/hello", answer_hello},
                                           {"POST", "/echo", answer_echo},
                                           {"GET", "/large", answer_large},
                                           {0}};

static struct sockaddr_in loopback(unsigned port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static void set_up(void)
{
    struct sockaddr_in address = loopback(0);
    loop = ev_loop_new(0);
    heard = g_string_new(NULL);
    http = http_open(loop, (struct sockaddr *)&address, NULL);
    ck_assert_ptr_nonnull(http);
    http_serve(http, routes, "hello!");
}

static void tear_down(void)
{
    http_close(http);
    ev_loop_destroy(loop);
    g_string_free(heard, TRUE);
}

static void turn_loop(void)
{
    ev_run(loop, EVRUN_NOWAIT);
    g_usleep(1000);
}

static int dial(void)
{
    struct sockaddr_in address = loopback(http_port(http));
    int client = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(connect(client, (struct sockaddr *)&address, sizeof address), 0);
    return client;
}

static void say(int client, const char *text)
{
    for (size_t left = strlen(text), turns = 0; left && turns < PATIENCE_MS; turns++) {
        ssize_t sent = send(client, text, left, MSG_DONTWAIT | MSG_NOSIGNAL);
        text += MAX(sent, 0);
        left -= MAX(sent, 0);
        turn_loop();
    }
}

/* Adds what has arrived to `heard`. Returns false once the server has hung up. */
static bool listen_to(int client)
{
    char part[65536];
    ssize_t size;
    while ((size = recv(client, part, sizeof part, MSG_DONTWAIT)) > 0)
        g_string_append_len(heard, part, size);
    return size < 0 && errno == EAGAIN;
}

static bool hears(int client, const char *ending, unsigned turns)
{
    g_string_truncate(heard, 0);
    while (listen_to(client) && !g_str_has_suffix(heard->str, ending) && turns--)
        turn_loop();
    return g_str_has_suffix(heard->str, ending);
}

static void expect(int client, const char *request, const char *part, const char *ending)
{
    say(client, request);
    ck_assert_msg(hears(client, ending, PATIENCE_MS), "heard: %.500s", heard->str);
    ck_assert_msg(strstr(heard->str, part), "heard: %.500s", heard->str);
}

START_TEST(one_connection_serves_many_requests)
{
    int client = dial();
    expect(client, GET_HELLO, "200 OK", "hello!");
    expect(client, "HEAD /hello HTTP/1.1\r\n\r\n", "Content-Length: 6", "\r\n\r\n");
    expect(client, "GET /other HTTP/1.1\r\n\r\n", " 404 ", "Not Found\n");
    expect(client, "PUT /hello HTTP/1.1\r\n\r\n", "Allow: GET, HEAD\r\n", "Not Allowed\n");
    expect(client, "POST /echo?q=a%20b HTTP/1.1\r\nX-Name: n\r\nContent-Length: 4\r\n\r\nbody",
           "200 OK", "n a b body.");
}
END_TEST

START_TEST(each_table_has_its_own_context)
{
    static const struct http_route more[] = {{"GET", "/bye", answer_hello}, {0}};
    http_serve(http, more, "bye!");
    expect(dial(), "GET /bye HTTP/1.1\r\n\r\n", "200 OK", "bye!");
    expect(dial(), GET_HELLO, "200 OK", "hello!");
}
END_TEST

START_TEST(pipelined_requests_and_a_large_reply_need_no_further_input)
{
    expect(dial(), GET_HELLO GET_HELLO "GET /large HTTP/1.1\r\n\r\n", "hello!", "the end");
    ck_assert_uint_gt(heard->len, LARGE_REPLY_BYTES);
}
END_TEST

START_TEST(a_body_past_the_limit_is_refused)
{
    expect(dial(), "POST /echo HTTP/1.1\r\nContent-Length: 1048577\r\n\r\n", " 413 ", "Large\n");
    g_autofree char *chunked =
        g_strdup_printf("POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
                        "%x\r\n%*s\r\n0\r\n\r\n",
                        HTTP_BODY_MAX + 1, HTTP_BODY_MAX + 1, "");
    expect(dial(), chunked, " 413 ", "Large\n");
}
END_TEST

START_TEST(a_waiting_client_is_served_when_another_leaves)
{
    int clients[HTTP_CONNECTIONS_MAX];
    for (int i = 0; i < HTTP_CONNECTIONS_MAX; i++)
        expect(clients[i] = dial(), GET_HELLO, "200 OK", "hello!");
    int waiting = dial();
    say(waiting, GET_HELLO);
    ck_assert(!hears(waiting, "hello!", 50));
    close(clients[0]);
    ck_assert(hears(waiting, "hello!", PATIENCE_MS));
}
END_TEST

START_TEST(a_trickle_is_cut_off_and_a_busy_connection_is_not)
{
    enum { DEADLINE_MS = 400 };
    http_set_deadline(http, DEADLINE_MS);
    gint64 began_us = g_get_monotonic_time(), elapsed_ms = 0;
    ev_now_update(loop);
    int busy = dial(), slow = dial();
    say(slow, "GET /hello HTTP/1.1\r\nX-Long: ");
    while (listen_to(slow) && elapsed_ms < PATIENCE_MS) {
        say(slow, "x");
        expect(busy, GET_HELLO, "200 OK", "hello!");
        elapsed_ms = (g_get_monotonic_time() - began_us) / 1000;
    }
    ck_assert_int_ge(elapsed_ms, DEADLINE_MS - 1);
    ck_assert_int_lt(elapsed_ms, PATIENCE_MS);
    expect(busy, GET_HELLO, "200 OK", "hello!");
}
END_TEST

START_TEST(a_port_in_use_is_an_error_that_names_it)
{
    struct sockaddr_in address = loopback(http_port(http));
    g_autoptr(GError) error = NULL;
    g_autofree char *place = g_strdup_printf("127.0.0.1 port %u: Address", http_port(http));
    ck_assert_ptr_null(http_open(loop, (struct sockaddr *)&address, &error));
    ck_assert_ptr_nonnull(strstr(error->message, place));
}
END_TEST

SUITE(http)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, one_connection_serves_many_requests);
    tcase_add_test(tests, each_table_has_its_own_context);
    tcase_add_test(tests, pipelined_requests_and_a_large_reply_need_no_further_input);
    tcase_add_test(tests, a_body_past_the_limit_is_refused);
    tcase_add_test(tests, a_waiting_client_is_served_when_another_leaves);
    tcase_add_test(tests, a_trickle_is_cut_off_and_a_busy_connection_is_not);
    tcase_add_test(tests, a_port_in_use_is_an_error_that_names_it);
}
