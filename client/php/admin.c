/* Slotgate\Admin: the daemon's calls. Named arguments go in as fields, and arrays come back. */
#include "php_slotgate.h"

enum { DEPTH_MAX = 16 };

struct admin {
    slotgate_admin *connection; /* NULL until the constructor has succeeded */
    zend_object object;
};

struct field_list {
    slotgate_argument *list;
    size_t count;
    zval strings; /* owns what the list points to */
};

/* The arrays that are being filled, outermost first. */
struct answer {
    zval *whole, *open[DEPTH_MAX];
    int depth;
    HashTable names; /* by the library's pointer, so that a million rows share their keys */
};

static struct sealed_class admin_class;

static zend_object *create_admin(zend_class_entry *entry)
{
    struct admin *admin = SEALED_NEW(&admin_class, struct admin);
    admin->connection = NULL;
    return &admin->object;
}

static void free_admin(zend_object *object)
{
    slotgate_admin_close(OBJECT_OF(struct admin, object)->connection);
    zend_object_std_dtor(object);
}

static void open_admin(zend_object *object, const char *socket_path, uint32_t timeout_ms)
{
    struct admin *admin = OBJECT_OF(struct admin, object);
    slotgate_admin_close(admin->connection);
    errors_check(slotgate_admin_open(socket_path, timeout_ms, &admin->connection));
}

void admin_new(const char *socket_path, uint32_t timeout_ms, zval *return_value)
{
    RETVAL_OBJ(create_admin(admin_class.entry));
    open_admin(Z_OBJ_P(return_value), socket_path, timeout_ms);
}

static PHP_METHOD(Admin, __construct)
{
    char *socket_path = NULL;
    size_t size;
    double timeout = 0;
    bool no_timeout;
    uint32_t timeout_ms;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "|p!d!", &socket_path, &size, &timeout,
                              &no_timeout) == SUCCESS &&
        amounts_read_seconds("timeout", timeout, &timeout_ms))
        open_admin(Z_OBJ_P(ZEND_THIS), socket_path, timeout_ms);
}

/* --- Fields --- */

static const zend_string *keep(struct field_list *fields, zend_string *string)
{
    add_next_index_str(&fields->strings, string);
    return string;
}

static void append(struct field_list *fields, const char *name, slotgate_text value)
{
    fields->list = safe_erealloc(fields->list, fields->count + 1, sizeof *fields->list, 0);
    fields->list[fields->count++] = (slotgate_argument){name, value};
}

static bool add_scalar(struct field_list *fields, const char *name, zval *value)
{
    ZVAL_DEREF(value);
    if (Z_TYPE_P(value) > IS_STRING)
        return errors_throw_invalid("%.40s must be a string, a number or a boolean, not %s", name,
                                    zend_zval_type_name(value));
    if (Z_TYPE_P(value) == IS_TRUE || Z_TYPE_P(value) == IS_FALSE)
        append(fields, name, slotgate_string(Z_TYPE_P(value) == IS_TRUE ? "true" : "false"));
    else if (Z_TYPE_P(value) != IS_NULL)
        append(fields, name, text_of(keep(fields, zval_get_string(value))));
    return true;
}

static bool add_limit(struct field_list *fields, zval *limit)
{
    static const char advice[] =
        "limits must be a list such as [['rate' => '10/s', 'burst' => 20]]";
    ZVAL_DEREF(limit);
    if (Z_TYPE_P(limit) != IS_ARRAY)
        return errors_throw_invalid(advice);
    append(fields, "limit", slotgate_string(NULL));
    zend_string *setting;
    zval *value;
    ZEND_HASH_FOREACH_STR_KEY_VAL (Z_ARRVAL_P(limit), setting, value) {
        if (!setting)
            return errors_throw_invalid(advice);
        const zend_string *name = keep(fields, zend_strpprintf(0, "limit.%s", ZSTR_VAL(setting)));
        if (!add_scalar(fields, ZSTR_VAL(name), value))
            return false;
    }
    ZEND_HASH_FOREACH_END();
    return true;
}

static bool add_field(struct field_list *fields, const char *name, zval *value)
{
    bool is_limits = !strcmp(name, "limits");
    if (Z_TYPE_P(value) != IS_ARRAY)
        return is_limits && Z_TYPE_P(value) != IS_NULL ? add_limit(fields, value)
                                                       : add_scalar(fields, name, value);
    if (is_limits)
        append(fields, name, slotgate_string(NULL));
    zval *item;
    ZEND_HASH_FOREACH_VAL (Z_ARRVAL_P(value), item) {
        if (!(is_limits ? add_limit(fields, item) : add_scalar(fields, name, item)))
            return false;
    }
    ZEND_HASH_FOREACH_END();
    return true;
}

/* The method's parameters from `first` on are fields, and so is any other named argument. */
static bool add_arguments(struct field_list *fields, zend_execute_data *execute_data,
                          uint32_t first)
{
    const zend_internal_function *method = &EX(func)->internal_function;
    if (ZEND_NUM_ARGS() > method->num_args)
        return errors_throw_invalid("further fields must be named, as in reason: 'refund'");
    for (uint32_t i = first; i < ZEND_NUM_ARGS(); i++)
        if (!add_scalar(fields, method->arg_info[i].name, ZEND_CALL_ARG(execute_data, i + 1)))
            return false;
    if (!(ZEND_CALL_INFO(execute_data) & ZEND_CALL_HAS_EXTRA_NAMED_PARAMS))
        return true;
    zend_string *name;
    zval *value;
    ZEND_HASH_FOREACH_STR_KEY_VAL (EX(extra_named_params), name, value) {
        if (name && !add_field(fields, ZSTR_VAL(name), value))
            return false;
    }
    ZEND_HASH_FOREACH_END();
    return true;
}

/* --- Answers --- */

static void value_to_php(const slotgate_value *value, zval *made)
{
    switch (value->type) {
    case SLOTGATE_VALUE_BOOLEAN:
        ZVAL_BOOL(made, value->integer);
        break;
    case SLOTGATE_VALUE_INTEGER:
        ZVAL_LONG(made, value->integer);
        break;
    case SLOTGATE_VALUE_REAL:
        ZVAL_DOUBLE(made, value->real);
        break;
    case SLOTGATE_VALUE_TEXT:
    case SLOTGATE_VALUE_DOLLARS:
        ZVAL_STRINGL_FAST(made, value->text.data, value->text.size);
        break;
    case SLOTGATE_VALUE_OBJECT:
    case SLOTGATE_VALUE_LIST:
        array_init(made);
        break;
    default:
        ZVAL_NULL(made);
    }
}

static zend_string *key_of(struct answer *answer, const char *name)
{
    zval *known = zend_hash_index_lookup(&answer->names, (zend_ulong)name);
    if (Z_TYPE_P(known) == IS_NULL)
        ZVAL_STRING(known, name);
    return Z_STR_P(known);
}

static int visit(void *context, const slotgate_value *value)
{
    struct answer *answer = context;
    if (value->type == SLOTGATE_VALUE_END) {
        answer->depth--;
        return 0;
    }
    if (answer->depth == DEPTH_MAX)
        return SLOTGATE_ERROR_SYSTEM;
    zval *place = answer->whole;
    if (answer->depth > 0) {
        HashTable *parent = Z_ARRVAL_P(answer->open[answer->depth - 1]);
        place = value->name
                    ? zend_hash_update(parent, key_of(answer, value->name), &EG(uninitialized_zval))
                    : zend_hash_next_index_insert(parent, &EG(uninitialized_zval));
    }
    value_to_php(value, place);
    if (Z_TYPE_P(place) == IS_ARRAY)
        answer->open[answer->depth++] = place;
    return 0;
}

static void make_call(INTERNAL_FUNCTION_PARAMETERS, const char *call, uint32_t first_field)
{
    slotgate_admin *connection = OBJECT_OF(struct admin, Z_OBJ_P(ZEND_THIS))->connection;
    struct field_list fields = {0};
    struct answer answer = {.whole = return_value};
    array_init(&fields.strings);
    zend_hash_init(&answer.names, 0, NULL, ZVAL_PTR_DTOR, false);
    if (!connection)
        zend_throw_error(NULL, "The admin is not open: its constructor has not succeeded");
    else if (add_arguments(&fields, execute_data, first_field))
        errors_check(
            slotgate_admin_call(connection, call, fields.list, fields.count, visit, &answer));
    if (fields.list)
        efree(fields.list);
    zval_ptr_dtor(&fields.strings);
    zend_hash_destroy(&answer.names);
}

static PHP_METHOD(Admin, call)
{
    char *call;
    size_t size;
    ZEND_PARSE_PARAMETERS_START(1, -1)
    Z_PARAM_PATH(call, size);
    ZEND_PARSE_PARAMETERS_END();
    make_call(INTERNAL_FUNCTION_PARAM_PASSTHRU, call, 1);
}

/* Every other method is the call of its own name. */
static PHP_METHOD(Admin, named)
{
    make_call(INTERNAL_FUNCTION_PARAM_PASSTHRU, ZSTR_VAL(EX(func)->common.function_name), 0);
}

// clang-format off
#define SIGNATURE(name, required, parameters) \
    ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(name##_signature, 0, required, IS_ARRAY, 0) \
        parameters ZEND_ARG_VARIADIC_TYPE_INFO(0, fields, IS_MIXED, 0) \
    ZEND_END_ARG_INFO()
#define ARGS_SUBJECT ARG_TEXT(tier) ARG_OPTIONAL(key, MAY_BE_STRING | MAY_BE_LONG)
#define CALL(name, shape) PHP_MALIAS(Admin, name, named, shape##_signature, ZEND_ACC_PUBLIC)

ZEND_BEGIN_ARG_INFO_EX(construct_signature, 0, 0, 0)
    ARG_TEXT(socket_path) ARG_OPTIONAL(timeout, MAY_BE_DOUBLE)
ZEND_END_ARG_INFO()
SIGNATURE(call, 1, ZEND_ARG_TYPE_INFO(0, call, IS_STRING, 0))
SIGNATURE(bare, 0, )
SIGNATURE(subject, 0, ARGS_SUBJECT)
SIGNATURE(amount, 0, ARGS_SUBJECT ARG_TEXT(amount))
SIGNATURE(price, 0, ARG_TEXT(model))
SIGNATURE(mode, 0, ARG_TEXT(mode))

static const zend_function_entry methods[] = {
    PHP_ME(Admin, __construct, construct_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Admin, call, call_signature, ZEND_ACC_PUBLIC)
    CALL(status, bare) CALL(usage, subject) CALL(price, price)
    CALL(set, subject) CALL(unset, subject) CALL(overrides, bare)
    CALL(block, subject) CALL(unblock, subject) CALL(cooldown, subject) CALL(forget, subject)
    CALL(mode, mode) CALL(reload, bare)
    CALL(reset, subject) CALL(topup, amount) CALL(credit, amount)
    CALL(report, bare) CALL(export, bare) CALL(audit, bare)
    PHP_FE_END
};
// clang-format on

void admin_register(void)
{
    sealed_register(&admin_class, "Slotgate\\Admin", methods, create_admin,
                    offsetof(struct admin, object));
    admin_class.handlers.free_obj = free_admin;
}
