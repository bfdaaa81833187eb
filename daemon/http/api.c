/* Admits a caller to the API, hands the call to the socket's handlers, and writes their answer. */
#include "daemon/http/api.h"

#include <microhttpd.h>
#include <nettle/memops.h>
#include <nettle/sha2.h>
#include <unistd.h>

#include "client/admin/answer.h"
#include "client/admin/json.h"
#include "daemon/http/api_request.h"
#include "daemon/lane.h"

enum { CALLER_NAME_MAX = 64 };

struct api {
    struct control *control;
    struct rules *rules;
    struct lane *loop, *writer; /* a long answer takes too long to write on the loop */
};

/* One call, from its request to its reply. */
struct exchange {
    struct api *api;
    struct http_reply *reply;
    Slotgate__Request *request;
    char *caller_name;
    uint8_t *packed; /* the response */
    size_t packed_size;
};

static const unsigned statuses[] = {
    [SLOTGATE__ERROR__CODE__FAILED] = MHD_HTTP_INTERNAL_SERVER_ERROR,
    [SLOTGATE__ERROR__CODE__INVALID] = MHD_HTTP_BAD_REQUEST,
    [SLOTGATE__ERROR__CODE__UNKNOWN_PLAN] = MHD_HTTP_BAD_REQUEST,
    [SLOTGATE__ERROR__CODE__NO_PRICE] = MHD_HTTP_BAD_REQUEST,
    [SLOTGATE__ERROR__CODE__CONFLICT] = MHD_HTTP_CONFLICT,
    [SLOTGATE__ERROR__CODE__DENIED] = MHD_HTTP_FORBIDDEN,
    [SLOTGATE__ERROR__CODE__NOT_FOUND] = MHD_HTTP_NOT_FOUND,
    [SLOTGATE__ERROR__CODE__FULL] = MHD_HTTP_SERVICE_UNAVAILABLE,
    [SLOTGATE__ERROR__CODE__PENDING] = MHD_HTTP_SERVICE_UNAVAILABLE,
    [SLOTGATE__ERROR__CODE__CLOSED] = MHD_HTTP_CONFLICT,
};

/* --- Replies --- */

static int append_json(const char *part, size_t size, void *body)
{
    g_string_append_len(body, part, (gssize)size);
    return 0;
}

static void write_json(struct http_reply *reply, const json_t *json)
{
    reply->content_type = "application/json";
    json_dump_callback(json, append_json, reply->body, JSON_COMPACT | JSON_REAL_PRECISION(15));
    g_string_append_c(reply->body, '\n');
}

/* The code is `name` as one word in lower case. */
static void write_error(struct http_reply *reply, unsigned status, const char *name,
                        const char *message)
{
    g_autofree char *code = g_strdelimit(g_ascii_strdown(name, -1), " ", '_');
    g_autofree char *text = g_utf8_make_valid(message, -1);
    json_auto_t *json = json_pack("{s{ss ss}}", "error", "code", code, "message", text);
    reply->status = status;
    write_json(reply, json);
}

static void refuse(struct http_reply *reply, const GError *error)
{
    unsigned status = (unsigned)error->code;
    if (status == MHD_HTTP_UNAUTHORIZED)
        http_add_header(reply, "WWW-Authenticate", "Bearer realm=\"slotgate\"");
    const char *name = status == MHD_HTTP_BAD_REQUEST         ? "invalid"
                       : status == MHD_HTTP_CONTENT_TOO_LARGE ? "too large"
                                                              : MHD_get_reason_phrase_for(status);
    write_error(reply, status, name, error->message);
}

static void release(void *context)
{
    struct exchange *exchange = context;
    http_release(exchange->reply);
    slotgate__request__free_unpacked(exchange->request, NULL);
    g_free(exchange->caller_name);
    g_free(exchange->packed);
    g_free(exchange);
}

/* On the writer's thread, which has the reply to itself until it is released. */
static void write_answer(void *context)
{
    struct exchange *exchange = context;
    Slotgate__Response *response =
        slotgate__response__unpack(NULL, exchange->packed_size, exchange->packed);
    if (!response)
        g_error("out of memory");
    json_auto_t *json = admin_json_of_response(response);
    slotgate_text cursor = admin_answer_cursor(response);
    if (cursor.size) {
        g_autofree char *text = g_base64_encode((const guchar *)cursor.data, cursor.size);
        json_object_set_new(json, "cursor", json_string(text));
    }
    write_json(exchange->reply, json);
    slotgate__response__free_unpacked(response, NULL);
    lane_post(exchange->api->loop, release, exchange);
}

static void on_answered(const Slotgate__Response *response, void *context)
{
    struct exchange *exchange = context;
    if (response->answer_case == SLOTGATE__RESPONSE__ANSWER_ERROR) {
        Slotgate__Error__Code code = response->error->code;
        write_error(
            exchange->reply, statuses[code],
            protobuf_c_enum_descriptor_get_value(&slotgate__error__code__descriptor, code)->name,
            response->error->message);
        release(exchange);
        return;
    }
    exchange->packed = g_malloc(slotgate__response__get_packed_size(response));
    exchange->packed_size = slotgate__response__pack(response, exchange->packed);
    lane_post(exchange->api->writer, write_answer, exchange);
}

/* --- Requests --- */

static void digest(slotgate_text text, uint8_t sum[SHA256_DIGEST_SIZE])
{
    struct sha256_ctx state;
    sha256_init(&state);
    sha256_update(&state, text.size, (const uint8_t *)text.data);
    sha256_digest(&state, SHA256_DIGEST_SIZE, sum);
}

/* Digests are compared, so that the time taken does not even tell the secret's length. */
static bool is_secret(slotgate_text given, const char *secret)
{
    uint8_t given_sum[SHA256_DIGEST_SIZE], secret_sum[SHA256_DIGEST_SIZE];
    digest(given, given_sum);
    digest(slotgate_string(secret), secret_sum);
    return memeql_sec(given_sum, secret_sum, SHA256_DIGEST_SIZE);
}

static bool check_secret(struct api *api, const struct http_request *http, GError **error)
{
    struct config *config = rules_hold_config(api->rules);
    slotgate_text given, header = slotgate_string(http_header(http, "Authorization"));
    (void)slotgate_request_token(header, (slotgate_text){0}, &given);
    bool on = config->admin_secret,
         right = on && given.data && is_secret(given, config->admin_secret);
    config_unref(config);
    if (!on)
        return API_FAIL(error, MHD_HTTP_NOT_FOUND,
                        "the admin API is off; set http.admin_secret_file");
    return right ||
           API_FAIL(error, MHD_HTTP_UNAUTHORIZED, "send the admin secret as Authorization: Bearer");
}

/* The secret is shared, so the name is the caller's own word. The address is not. */
static bool name_caller(const struct http_request *http, char **name, GError **error)
{
    const char *header = http_header(http, "X-Slotgate-Caller");
    g_autofree char *claimed = g_uri_unescape_string(header ? header : "", NULL);
    if (!claimed || strlen(claimed) > CALLER_NAME_MAX || !g_utf8_validate(claimed, -1, NULL))
        return API_FAIL(error, MHD_HTTP_BAD_REQUEST,
                        "X-Slotgate-Caller must be percent-encoded UTF-8, of at most %d bytes",
                        CALLER_NAME_MAX);
    *name = g_strdup_printf("%s%sapi@%s", claimed, *claimed ? " by " : "", http_peer(http));
    return true;
}

static bool check_method(const struct http_request *http, struct exchange *exchange, GError **error)
{
    const char *method = http_method(http);
    bool changes = control_is_change(exchange->request);
    if (g_str_equal(method, "POST") ||
        (!changes && (g_str_equal(method, "GET") || g_str_equal(method, "HEAD"))))
        return true;
    http_add_header(exchange->reply, "Allow", changes ? "POST" : "GET, HEAD, POST");
    return API_FAIL(error, MHD_HTTP_METHOD_NOT_ALLOWED, "this call takes %s",
                    changes ? "POST" : "GET or POST");
}

static void answer_call(const struct http_request *http, struct http_reply *reply, void *context)
{
    struct exchange *exchange = g_new(struct exchange, 1);
    struct caller caller = {.uid = geteuid(), .admin = true, .over_http = true};
    g_autoptr(GError) error = NULL;
    *exchange = (struct exchange){.api = context, .reply = reply};
    http_hold(reply);
    if (check_secret(exchange->api, http, &error))
        exchange->request = api_request_read(http, &caller.no_token_text, &error);
    if (!exchange->request || !check_method(http, exchange, &error) ||
        !name_caller(http, &exchange->caller_name, &error)) {
        refuse(reply, error);
        release(exchange);
        return;
    }
    caller.name = exchange->caller_name;
    control_call(exchange->api->control, exchange->request, &caller, on_answered, exchange);
}

const struct http_route api_routes[] = {{"*", API_PREFIX "*", answer_call}, {0}};

struct api *api_open(struct ev_loop *loop, struct control *control, struct rules *rules)
{
    struct api *api = g_new(struct api, 1);
    *api = (struct api){control, rules, lane_open_loop(loop), lane_open_thread("api")};
    return api;
}

/* The calls that still come are refused at once, and need neither lane. */
void api_drain(struct api *api)
{
    if (!api)
        return;
    g_clear_pointer(&api->writer, lane_close);
    g_clear_pointer(&api->loop, lane_close);
}

void api_close(struct api *api)
{
    g_free(api);
}
