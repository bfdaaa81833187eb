/* Gathers a call's arguments from the path, the query and the JSON body. The library builds the
 * message from them by the protocol's descriptors, so a new call needs nothing here. */
#include "daemon/http/api_request.h"

#include <jansson.h>
#include <microhttpd.h>

#include "client/admin/request.h"
#include "proto/amount.h"
#include "proto/frame.h"

#define INVALID(error, ...) API_FAIL(error, MHD_HTTP_BAD_REQUEST, __VA_ARGS__)

enum { ARGUMENTS_MAX = 256 }; /* each is compared with those before it */

static const struct alias {
    const char *action, *call;
    bool counts_tokens; /* a bare amount does */
} aliases[] = {
    {"", "usage", false},
    {"quota", "usage", false},
    {"quota/reset", "reset", false},
    {"quota/add", "topup", true},
};

struct draft {
    const ProtobufCFieldDescriptor *call;
    bool counts_tokens;
    GArray *arguments;
    GStringChunk *texts;
    GError *fault; /* in the query */
};

static bool is_given(const struct draft *draft, const char *name)
{
    for (guint i = 0; i < draft->arguments->len; i++)
        if (g_str_equal(g_array_index(draft->arguments, slotgate_argument, i).name, name))
            return true;
    return false;
}

static void append(struct draft *draft, const char *name, const char *value, size_t size)
{
    slotgate_argument argument = {
        g_string_chunk_insert(draft->texts, name),
        {g_string_chunk_insert_len(draft->texts, value, (gssize)size), size}};
    g_array_append_val(draft->arguments, argument);
}

static const ProtobufCFieldDescriptor *field_of(const struct draft *draft, const char *name)
{
    return protobuf_c_message_descriptor_get_field_by_name(draft->call->descriptor, name);
}

static bool is_list(const struct draft *draft, const char *name)
{
    return field_of(draft, name) && field_of(draft, name)->label == PROTOBUF_C_LABEL_REPEATED;
}

static bool is_message(const struct draft *draft, const char *name)
{
    return field_of(draft, name) && field_of(draft, name)->type == PROTOBUF_C_TYPE_MESSAGE;
}

/* Two values are written otherwise here than in the protocol. */
static void append_converted(struct draft *draft, const char *name, const char *value, size_t size)
{
    g_autoptr(GString) text = g_string_new_len(value, (gssize)size);
    struct amount amount;
    if (g_str_equal(name, "cursor") && strlen(text->str) > 1)
        g_base64_decode_inplace(text->str, &text->len);
    else if (draft->counts_tokens && g_str_equal(name, "amount") &&
             !amount_parse(text->str, &amount) && amount.bare)
        g_string_append(text, " tokens");
    append(draft, name, text->str, text->len);
}

/* Given a plain value, the library would take `limits` for an empty list, which is unlimited. */
static bool add(struct draft *draft, const char *name, const char *value, size_t size,
                GError **error)
{
    if (is_message(draft, name))
        return INVALID(error, "%s takes more than one value, in the body", name);
    if (g_str_has_prefix(name, "limit.") || g_str_equal(name, "limit"))
        return INVALID(error, "write limits as \"limits\": [{\"rate\": \"10/s\"}]");
    if (draft->arguments->len >= ARGUMENTS_MAX)
        return INVALID(error, "a call takes at most %d arguments", ARGUMENTS_MAX);
    if (!is_list(draft, name) && is_given(draft, name))
        return INVALID(error, "%.40s is given twice", name);
    append_converted(draft, name, value, size);
    return true;
}

/* --- The path: CALL, TIER, TIER/KEY, TIER/KEY/ACTION or global/ACTION --- */

static bool find_call(struct draft *draft, const char *action)
{
    for (size_t i = 0; i < G_N_ELEMENTS(aliases); i++) {
        if (g_str_equal(action, aliases[i].action)) {
            draft->counts_tokens = aliases[i].counts_tokens;
            action = aliases[i].call;
            break;
        }
    }
    draft->call =
        protobuf_c_message_descriptor_get_field_by_name(&slotgate__request__descriptor, action);
    return draft->call;
}

/* Takes the path's first segment as an argument, and moves on to the next. */
static bool take_segment(struct draft *draft, const char *name, const char **path, GError **error)
{
    size_t size = strcspn(*path, "/");
    g_autoptr(GBytes) bytes = size ? g_uri_unescape_bytes(*path, (gssize)size, NULL, NULL) : NULL;
    if (!bytes)
        return INVALID(error, "the path's %s is empty, or has a %% that is not an escape", name);
    append(draft, name, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    *path += size + ((*path)[size] == '/');
    return true;
}

/* No message quotes the path, which by mistake may hold a token. */
static bool read_path(struct draft *draft, const char *path, GError **error)
{
    if (*path && !strchr(path, '/')) {
        if (find_call(draft, path))
            return true;
    } else if (*path) {
        bool has_key = !g_str_has_prefix(path, "global/");
        if (!take_segment(draft, "tier", &path, error) ||
            (has_key && !take_segment(draft, "key", &path, error)))
            return false;
        if (find_call(draft, path))
            return true;
    }
    return API_FAIL(error, MHD_HTTP_NOT_FOUND,
                    "there is no such call; paths are /api/CALL and /api/TIER/KEY/CALL, as in "
                    "/api/status and /api/user/42/usage, with %%2F for a slash in a key");
}

static void read_query_pair(const char *name, const char *value, size_t size, void *context)
{
    struct draft *draft = context;
    if (draft->fault)
        return;
    if (g_str_equal(name, "token"))
        (void)INVALID(&draft->fault, "a token's text goes in the body, never in a URL");
    else
        add(draft, name, value, size, &draft->fault);
}

/* --- The body --- */

/* For g_free. NULL for what is not a string, a number or a boolean. */
static char *text_of_scalar(const json_t *value, size_t *size)
{
    char *text = NULL;
    if (json_is_string(value))
        return g_memdup2(json_string_value(value), (*size = json_string_length(value)) + 1);
    if (json_is_integer(value))
        text = g_strdup_printf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        text = g_strdup_printf("%.15g", json_real_value(value));
    else if (json_is_boolean(value))
        text = g_strdup(json_is_true(value) ? "true" : "false");
    *size = text ? strlen(text) : 0;
    return text;
}

/* Null means left out, except for a key, where a script's slip would change the whole tier. */
static bool read_scalar(struct draft *draft, const char *name, json_t *value, GError **error)
{
    size_t size;
    g_autofree char *text = text_of_scalar(value, &size);
    if (text)
        return add(draft, name, text, size, error);
    return (json_is_null(value) && !g_str_equal(name, "key")) ||
           INVALID(error, "%.40s takes a string, a number or a boolean", name);
}

static bool read_limit(struct draft *draft, json_t *limit, GError **error)
{
    const char *setting;
    json_t *value;
    if (!json_is_object(limit))
        return INVALID(error, "each limit is an object, such as {\"rate\": \"10/s\"}");
    append(draft, "limit", "", 0);
    json_object_foreach(limit, setting, value)
    {
        size_t size;
        g_autofree char *text = text_of_scalar(value, &size);
        g_autofree char *name = g_strconcat("limit.", setting, NULL);
        if (!text)
            return INVALID(error, "a limit's %.40s takes a string, a number or a boolean", setting);
        append(draft, name, text, size);
    }
    return true;
}

static bool read_member(struct draft *draft, const char *name, json_t *value, GError **error)
{
    bool is_limits = g_str_equal(name, "limits"), read = true;
    if (json_is_array(value) && (is_limits || is_list(draft, name))) {
        if (is_limits)
            append(draft, name, "", 0);
        for (size_t i = 0; read && i < json_array_size(value); i++)
            read = is_limits ? read_limit(draft, json_array_get(value, i), error)
                             : read_scalar(draft, name, json_array_get(value, i), error);
        return read;
    }
    if (is_limits && !json_is_null(value))
        return INVALID(error, "limits takes a list, such as [{\"rate\": \"10/s\"}]");
    if (!json_is_object(value) || !is_message(draft, name))
        return read_scalar(draft, name, value, error);
    for (void *at = json_object_iter(value); read && at; at = json_object_iter_next(value, at))
        read = read_scalar(draft, json_object_iter_key(at), json_object_iter_value(at), error);
    return read;
}

static bool read_body(struct draft *draft, const GString *body, GError **error)
{
    json_error_t fault;
    if (body->len == 0)
        return true;
    if (body->len > FRAME_REQUEST_MAX)
        return API_FAIL(error, MHD_HTTP_CONTENT_TOO_LARGE, "the body has %zu bytes; the most is %d",
                        body->len, FRAME_REQUEST_MAX);
    json_auto_t *object =
        json_loadb(body->str, body->len, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &fault);
    /* Not Jansson's own message, which quotes the text. */
    if (!object)
        return INVALID(error, "the body is not JSON, or repeats a name: see line %d, column %d",
                       fault.line, fault.column);
    if (!json_is_object(object))
        return INVALID(error, "the body must be a JSON object");
    bool read = true;
    for (void *at = json_object_iter(object); read && at; at = json_object_iter_next(object, at))
        read = read_member(draft, json_object_iter_key(at), json_object_iter_value(at), error);
    return read;
}

static Slotgate__Request *build(struct draft *draft, const struct http_request *http,
                                bool *key_in_url, GError **error)
{
    if (!read_path(draft, http_path(http) + strlen(API_PREFIX), error))
        return NULL;
    http_each_argument(http, read_query_pair, draft);
    if (draft->fault) {
        g_propagate_error(error, draft->fault);
        return NULL;
    }
    *key_in_url = is_given(draft, "key") || is_given(draft, "token_name");
    if (!read_body(draft, http_body(http), error))
        return NULL;
    Slotgate__Request *request;
    if (admin_request_build(draft->call->name, (void *)draft->arguments->data,
                            draft->arguments->len, &request) == 0)
        return request;
    slotgate__request__free_unpacked(request, NULL);
    (void)INVALID(error, "%s", slotgate_last_error());
    return NULL;
}

Slotgate__Request *api_request_read(const struct http_request *http, bool *key_in_url,
                                    GError **error)
{
    g_autoptr(GArray) arguments = g_array_new(FALSE, FALSE, sizeof(slotgate_argument));
    g_autoptr(GStringChunk) texts = g_string_chunk_new(1024);
    return build(&(struct draft){.arguments = arguments, .texts = texts}, http, key_in_url, error);
}
