/* The client's link, against listeners that do not do their part. */
#include "proto/link.h"
#include "proto/slotgate.pb-c.h"

#include <errno.h>
#include <glib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "proto/frame.h"
#include "tests/unit/suite.h"

enum { SHORT_MS = 50, LONG_MS = 2000 };

static char *folder;
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static int listener;
static struct link line;
static Slotgate__Status status = SLOTGATE__STATUS__INIT;
static Slotgate__Request request = SLOTGATE__REQUEST__INIT;
static ProtobufCMessage *response;

static void open_listener(void)
{
    folder = g_dir_make_tmp("slotgate-link-XXXXXX", NULL);
    g_snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", folder);
    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    ck_assert_int_eq(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    ck_assert_int_eq(listen(listener, 0), 0);
    request.call_case = SLOTGATE__REQUEST__CALL_STATUS;
    request.status = &status;
}

static void close_listener(void)
{
    link_close(&line);
    close(listener);
    unlink(address.sun_path);
    rmdir(folder);
    g_free(folder);
}

/* Connects the link, and gives the daemon's end. */
static int accept_link(void)
{
    ck_assert_int_eq(link_connect(&line, address.sun_path, link_deadline_ns(LONG_MS)), LINK_OK);
    return accept(listener, NULL, NULL);
}

static void expect_call(enum link_result expected, int cause)
{
    enum link_result result =
        link_call(&line, address.sun_path, &request.base, &slotgate__response__descriptor,
                  &response, link_deadline_ns(SHORT_MS));
    int seen = errno;
    ck_assert_int_eq(result, expected);
    ck_assert_int_eq(seen, cause);
    ck_assert(!line.open && !response);
}

START_TEST(with_no_listener_nothing_is_sent)
{
    open_listener();
    shutdown(listener, SHUT_RDWR);
    expect_call(LINK_NOT_SENT, ECONNREFUSED);
    close_listener();
}
END_TEST

START_TEST(silence_and_then_a_full_backlog_end_at_the_deadline)
{
    open_listener();
    uint64_t both_over_ns = link_deadline_ns(2 * SHORT_MS);
    expect_call(LINK_NOT_ANSWERED, ETIMEDOUT);
    expect_call(LINK_NOT_SENT, ETIMEDOUT);
    ck_assert_uint_ge(link_deadline_ns(0), both_over_ns);
    close_listener();
}
END_TEST

START_TEST(a_dead_connection_is_replaced_with_no_signal)
{
    uint8_t sent[16];
    open_listener();
    close(accept_link());
    expect_call(LINK_NOT_ANSWERED, ETIMEDOUT);
    int second = accept(listener, NULL, NULL);
    ck_assert_int_eq(read(second, sent, sizeof sent), 6);
    ck_assert_mem_eq(sent, "\0\0\0\2\x12\0", 6);
    close(second);
    close_listener();
}
END_TEST

static const struct {
    const char *bytes;
    size_t size;
    int cause;
} bad_answers[] = {
    {"\0\0\0\5\x12", 5, ECONNRESET},
    {"\x7f\0\0\0", 4, EPROTO},
    {"\0\0\0\2\xff\xff", 6, EPROTO},
};

START_TEST(a_bad_answer_is_no_answer)
{
    open_listener();
    int peer = accept_link();
    ck_assert_int_eq(write(peer, bad_answers[_i].bytes, bad_answers[_i].size),
                     bad_answers[_i].size);
    shutdown(peer, SHUT_WR);
    expect_call(LINK_NOT_ANSWERED, bad_answers[_i].cause);
    close(peer);
    close_listener();
}
END_TEST

/* The usual answer, one as short, and one that begins alike. */
static const struct {
    const char *bytes;
    size_t size;
} short_answers[] = {{"\0\0\0\2\x12\0", 6}, {"\0\0\0\2\x0a\0", 6}, {"\0\0\0\4\x12\0\x0a\0", 8}};

START_TEST(only_the_usual_answer_is_not_unpacked)
{
    open_listener();
    int peer = accept_link();
    line.usual_answer = "\x12\0";
    ck_assert_int_eq(write(peer, short_answers[_i].bytes, short_answers[_i].size),
                     short_answers[_i].size);
    ck_assert_int_eq(link_receive(&line, &slotgate__consume_response__descriptor, &response,
                                  link_deadline_ns(LONG_MS)),
                     LINK_OK);
    ck_assert(_i == 0 ? !response : response && ((Slotgate__ConsumeResponse *)response)->error);
    protobuf_c_message_free_unpacked(response, NULL);
    close(peer);
    close_listener();
}
END_TEST

START_TEST(a_request_that_is_too_large_is_not_sent)
{
    static uint8_t model[FRAME_REQUEST_MAX];
    Slotgate__Price price = SLOTGATE__PRICE__INIT;
    open_listener();
    price.model = (ProtobufCBinaryData){sizeof model, model};
    request.call_case = SLOTGATE__REQUEST__CALL_PRICE;
    request.price = &price;
    expect_call(LINK_NOT_SENT, EMSGSIZE);
    close_listener();
}
END_TEST

SUITE(link)
{
    tcase_add_test(tests, with_no_listener_nothing_is_sent);
    tcase_add_test(tests, silence_and_then_a_full_backlog_end_at_the_deadline);
    tcase_add_test(tests, a_dead_connection_is_replaced_with_no_signal);
    tcase_add_loop_test(tests, a_bad_answer_is_no_answer, 0, G_N_ELEMENTS(bad_answers));
    tcase_add_loop_test(tests, only_the_usual_answer_is_not_unpacked, 0,
                        G_N_ELEMENTS(short_answers));
    tcase_add_test(tests, a_request_that_is_too_large_is_not_sent);
}
