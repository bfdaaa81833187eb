/* Slotgate\Decision: a view of the library's decision, and of its HTTP form. */
#include "php_slotgate.h"

static const char *const kind_names[] = {"", "rate", "window", "concurrent", "quota"};
static const char *const unit_names[] = {"requests", "tokens", "usd"};

static struct sealed_class decision_class;
static zend_object_read_property_t read_any_property;
static zend_string *header_names[SLOTGATE_HEADERS_MAX];

static const slotgate_decision *made_of(zend_object *object)
{
    return &OBJECT_OF(struct decision, object)->made;
}

struct decision *decision_new(zend_string *model, zend_string *channel)
{
    struct decision *decision = SEALED_NEW(&decision_class, struct decision);
    decision->model = model ? zend_string_copy(model) : NULL;
    decision->channel = channel ? zend_string_copy(channel) : NULL;
    return decision;
}

struct decision *decision_new_refusal(int reason)
{
    struct decision *decision = decision_new(NULL, NULL);
    decision->made = (slotgate_decision){.reason = reason, .tier = SLOTGATE_TIER_NONE};
    return decision;
}

static zend_object *create_decision(zend_class_entry *entry)
{
    return &decision_new_refusal(SLOTGATE_UNAVAILABLE)->object;
}

static void free_decision(zend_object *object)
{
    struct decision *decision = OBJECT_OF(struct decision, object);
    if (decision->model)
        zend_string_release(decision->model);
    if (decision->channel)
        zend_string_release(decision->channel);
    zend_object_std_dtor(object);
}

/* Nearly every caller reads `allowed` and no other, so that one skips the search. */
static zval *read_decision_property(zend_object *object, zend_string *name, int type, void **cache,
                                    zval *value)
{
    if (UNEXPECTED(type != BP_VAR_R || !zend_string_equals_literal(name, "allowed")))
        return read_any_property(object, name, type, cache, value);
    ZVAL_BOOL(value, made_of(object)->allowed);
    return value;
}

/* Were it always true, like other objects, `if ($gate->check())` would admit everyone. */
static zend_result cast_decision(zend_object *object, zval *value, int type)
{
    if (type != _IS_BOOL)
        return zend_std_cast_object_tostring(object, value, type);
    ZVAL_BOOL(value, made_of(object)->allowed);
    return SUCCESS;
}

zend_string *decision_string(const struct decision *decision, slotgate_text text)
{
    if (!text.data)
        return NULL;
    if (text.data == text_of(decision->model).data)
        return zend_string_copy(decision->model);
    if (text.data == text_of(decision->channel).data)
        return zend_string_copy(decision->channel);
    return zend_string_init(text.data, text.size, false);
}

/* --- Properties --- */

static void name_to_php(const char *name, zval *value)
{
    text_to_php(slotgate_string(*name ? name : NULL), value);
}

static void seconds_to_php(double seconds, zval *value)
{
    if (seconds > 0)
        ZVAL_DOUBLE(value, seconds);
    else
        ZVAL_NULL(value);
}

static void figure_to_php(const slotgate_decision *made, uint64_t amount, zval *value)
{
    if (made->kind == SLOTGATE_KIND_NONE)
        ZVAL_NULL(value);
    else
        amounts_to_php(amount, made->unit, value);
}

static void add_quota_figure(const slotgate_decision *made, const char *name, uint64_t amount,
                             zval *quota)
{
    zval figure;
    amounts_to_php(amount, made->quota.unit, &figure);
    add_assoc_zval(quota, name, &figure);
}

static void quota_to_php(const slotgate_decision *made, zval *value)
{
    ZVAL_NULL(value);
    if (!made->quota.present)
        return;
    array_init(value);
    add_assoc_string(value, "unit", unit_names[made->quota.unit]);
    add_quota_figure(made, "limit", made->quota.limit, value);
    add_quota_figure(made, "used", made->quota.used, value);
    add_quota_figure(made, "remaining", made->quota.remaining, value);
}

/* The most used come first, since they are searched in order. */
#define PROPERTIES(X)                                                                              \
    X(allowed, ZVAL_BOOL(value, made->allowed))                                                    \
    X(reason, name_to_php(slotgate_reason_name(made->reason), value))                              \
    X(retry_after, seconds_to_php(made->retry_after, value))                                       \
    X(model, text_to_php(made->model, value))                                                      \
    X(channel, text_to_php(made->channel, value))                                                  \
    X(tier, name_to_php(slotgate_decision_tier(made), value))                                      \
    X(kind, name_to_php(kind_names[made->kind], value))                                            \
    X(unit, name_to_php(made->kind ? unit_names[made->unit] : "", value))                          \
    X(limit, figure_to_php(made, made->limit, value))                                              \
    X(remaining, figure_to_php(made, made->remaining, value))                                      \
    X(limit_name, name_to_php(made->limit_name, value))                                            \
    X(reset, seconds_to_php(made->reset, value))                                                   \
    X(hopeless, ZVAL_BOOL(value, made->hopeless))                                                  \
    X(downgraded, ZVAL_BOOL(value, made->downgraded))                                              \
    X(original_model, text_to_php(made->original_model, value))                                    \
    X(shadowed, name_to_php(slotgate_reason_name(made->shadowed), value))                          \
    X(quota, quota_to_php(made, value))

#define DEFINE_READER(name, statement)                                                             \
    static void read_##name(zend_object *object, zval *value)                                      \
    {                                                                                              \
        const slotgate_decision *made = made_of(object);                                           \
        statement;                                                                                 \
    }
#define LIST_READER(name, statement) PROPERTY(name),

PROPERTIES(DEFINE_READER)
static const struct property properties[] = {PROPERTIES(LIST_READER){0}};

/* --- Methods --- */

static PHP_METHOD(Decision, status)
{
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_LONG(slotgate_http_status(made_of(Z_OBJ_P(ZEND_THIS))));
}

static PHP_METHOD(Decision, headers)
{
    ZEND_PARSE_PARAMETERS_NONE();
    slotgate_headers headers;
    array_init_size(return_value, slotgate_http_headers(made_of(Z_OBJ_P(ZEND_THIS)), &headers));
    zend_hash_real_init_mixed(Z_ARRVAL_P(return_value));
    for (size_t i = 0; i < headers.count; i++) {
        zval value = {0};
        text_to_php(headers.list[i].value, &value);
        _zend_hash_append(Z_ARRVAL_P(return_value), header_names[headers.list[i].index], &value);
    }
}

static PHP_METHOD(Decision, body)
{
    ZEND_PARSE_PARAMETERS_NONE();
    char body[SLOTGATE_BODY_MAX];
    size_t size = slotgate_http_body(made_of(Z_OBJ_P(ZEND_THIS)), body);
    RETURN_STRINGL(body, size);
}

static PHP_METHOD(Decision, unavailable)
{
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_OBJ(&decision_new_refusal(SLOTGATE_UNAVAILABLE)->object);
}

// clang-format off
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(status_signature, 0, 0, IS_LONG, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(headers_signature, 0, 0, IS_ARRAY, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(body_signature, 0, 0, IS_STRING, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_OBJ_INFO_EX(unavailable_signature, 0, 0, Slotgate\\Decision, 0)
ZEND_END_ARG_INFO()

static const zend_function_entry methods[] = {
    PHP_ME(Decision, status, status_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Decision, headers, headers_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Decision, body, body_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Decision, unavailable, unavailable_signature, ZEND_ACC_PUBLIC | ZEND_ACC_STATIC)
    PHP_FE_END
};
// clang-format on

void decision_register(void)
{
    const char *name;
    for (unsigned i = 0; (name = slotgate_header_name(i)); i++)
        header_names[i] = zend_string_init_interned(name, strlen(name), true);
    sealed_register(&decision_class, "Slotgate\\Decision", methods, create_decision,
                    offsetof(struct decision, object));
    decision_class.properties = properties;
    read_any_property = decision_class.handlers.read_property;
    decision_class.handlers.read_property = read_decision_property;
    decision_class.handlers.free_obj = free_decision;
    decision_class.handlers.cast_object = cast_decision;
    decision_class.handlers.get_constructor = sealed_refuse_new;
}
