/* Slotgate\Gate: a handle on the process's attachment, and the calls that begin there. */
#include "php_slotgate.h"

struct gate {
    slotgate *attached; /* NULL until the constructor has succeeded */
    zend_string *socket_path;
    zend_object object;
};

/* The parameters that say whose request it is. */
struct keys {
    zend_string *ip, *token, *user, *channel, *model, *token_plan, *user_plan;
    struct optional_count user_number;
    char *user_digits_end;
};
enum { DIGITS_MAX = MAX_LENGTH_OF_LONG };
#define NO_KEYS                                                                                    \
    {                                                                                              \
        .user_number = NO_COUNT, .user_digits_end = (char[DIGITS_MAX + 1]){0} + DIGITS_MAX         \
    }
#define ARGS_KEYS                                                                                  \
    ARG_TEXT(ip)                                                                                   \
    ARG_TEXT(token)                                                                                \
    ARG_OPTIONAL(user, MAY_BE_STRING | MAY_BE_LONG) ARG_TEXT(channel) ARG_TEXT(model)
#define PARSE_KEYS(keys)                                                                           \
    Z_PARAM_STR_OR_NULL((keys).ip)                                                                 \
    Z_PARAM_STR_OR_NULL((keys).token)                                                              \
    Z_PARAM_STR_OR_LONG_OR_NULL((keys).user, (keys).user_number.value, (keys).user_number.is_null) \
    Z_PARAM_STR_OR_NULL((keys).channel) Z_PARAM_STR_OR_NULL((keys).model)
#define ARGS_PLANS ARG_TEXT(token_plan) ARG_TEXT(user_plan)
#define PARSE_PLANS(keys)                                                                          \
    Z_PARAM_STR_OR_NULL((keys).token_plan) Z_PARAM_STR_OR_NULL((keys).user_plan)

/* The further parameters of check and acquire. PHP fills in each one that a named argument skips,
 * so the most used come first. */
struct demand {
    struct optional_count input_tokens, output_tokens, requests;
    zend_string *cost, *group, *priority;
};
#define NO_DEMAND ((struct demand){NO_COUNT, NO_COUNT, NO_COUNT, NULL, NULL, NULL})
#define ARGS_DEMAND                                                                                \
    ARGS_KEYS ARG_COUNT(input_tokens) ARG_COUNT(output_tokens) ARGS_PLANS ARG_TEXT(group)          \
        ARG_TEXT(cost) ARG_COUNT(requests) ARG_TEXT(priority)
#define PARSE_DEMAND(keys, demand)                                                                 \
    PARSE_KEYS(keys)                                                                               \
    PARSE_COUNT((demand).input_tokens)                                                             \
    PARSE_COUNT((demand).output_tokens)                                                            \
    PARSE_PLANS(keys)                                                                              \
    Z_PARAM_STR_OR_NULL((demand).group)                                                            \
    Z_PARAM_STR_OR_NULL((demand).cost)                                                             \
    PARSE_COUNT((demand).requests) Z_PARAM_STR_OR_NULL((demand).priority)

/* The last parameter of each call: an array of tiers' names and their keys. */
struct extras {
    HashTable *given;
    slotgate_extra list[SLOTGATE_EXTRAS_MAX];
    char digits[SLOTGATE_EXTRAS_MAX][DIGITS_MAX + 1];
};
#define ARG_EXTRAS ARG_OPTIONAL(extras, MAY_BE_ARRAY)

static struct sealed_class gate_class;

static zend_object *create_gate(zend_class_entry *entry)
{
    struct gate *gate = SEALED_NEW(&gate_class, struct gate);
    gate->attached = NULL;
    return &gate->object;
}

static struct gate *gate_of(zval *self)
{
    struct gate *gate = OBJECT_OF(struct gate, Z_OBJ_P(self));
    if (EXPECTED(gate->attached))
        return gate;
    zend_throw_error(NULL, "The gate is not open: its constructor has not succeeded");
    return NULL;
}

static void free_gate(zend_object *object)
{
    struct gate *gate = OBJECT_OF(struct gate, object);
    if (gate->attached)
        zend_string_release(gate->socket_path);
    zend_object_std_dtor(object);
}

/* A failure is not kept: the next request tries again. */
static slotgate *attach(const char *socket_path)
{
    slotgate *gate = zend_hash_str_find_ptr(&SLOTGATE_G(gates), socket_path, strlen(socket_path));
    if (!gate && errors_check(slotgate_open(socket_path, &gate)))
        zend_hash_str_add_ptr(&SLOTGATE_G(gates), socket_path, strlen(socket_path), gate);
    return gate;
}

static PHP_METHOD(Gate, __construct)
{
    char *given = NULL;
    size_t size;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "|p!", &given, &size) == FAILURE)
        RETURN_THROWS();
    const char *path = given ? given : getenv("SLOTGATE_SOCKET");
    path = path && *path ? path : SLOTGATE_DEFAULT_SOCKET;
    struct gate *gate = OBJECT_OF(struct gate, Z_OBJ_P(ZEND_THIS));
    if (gate->attached) {
        zend_throw_error(NULL, "The gate is open already");
        RETURN_THROWS();
    }
    slotgate *attached = attach(path);
    if (attached)
        gate->socket_path = zend_string_init(path, strlen(path), false);
    gate->attached = attached;
}

static zend_always_inline void fill_keys(slotgate_request *request, struct keys *keys)
{
    clear_inline(request, sizeof *request);
    request->ip = text_of(keys->ip);
    request->token = text_of(keys->token);
    request->user = text_of(keys->user);
    request->channel = text_of(keys->channel);
    request->model = text_of(keys->model);
    request->token_plan = text_of(keys->token_plan);
    request->user_plan = text_of(keys->user_plan);
    if (!keys->user && !keys->user_number.is_null)
        request->user =
            slotgate_string(zend_print_long_to_buf(keys->user_digits_end, keys->user_number.value));
}

static bool read_extras(slotgate_request *request, struct extras *extras)
{
    zend_string *tier;
    zval *key;
    request->extras = extras->list;
    ZEND_HASH_FOREACH_STR_KEY_VAL (extras->given, tier, key) {
        uint32_t at = request->extra_count++;
        ZVAL_DEREF(key);
        if (!tier || at == SLOTGATE_EXTRAS_MAX ||
            (Z_TYPE_P(key) != IS_STRING && Z_TYPE_P(key) != IS_LONG && Z_TYPE_P(key) != IS_NULL))
            return errors_throw_invalid(
                "extras must give up to 3 tiers' names a string, an int or null each");
        extras->list[at] = (slotgate_extra){
            text_of(tier), text_of(Z_TYPE_P(key) == IS_STRING ? Z_STR_P(key) : NULL)};
        if (Z_TYPE_P(key) == IS_LONG)
            extras->list[at].key = slotgate_string(
                zend_print_long_to_buf(extras->digits[at] + DIGITS_MAX, Z_LVAL_P(key)));
    }
    ZEND_HASH_FOREACH_END();
    return true;
}

static zend_always_inline bool fill_extras(slotgate_request *request, struct extras *extras)
{
    return EXPECTED(!extras->given) || read_extras(request, extras);
}

bool gate_read_priority(const zend_string *name, uint8_t *priority)
{
    bool low = zend_string_equals_literal(name, "low");
    *priority = low ? SLOTGATE_PRIORITY_LOW : SLOTGATE_PRIORITY_NORMAL;
    return low || zend_string_equals_literal(name, "normal") ||
           errors_throw_invalid("priority must be \"normal\" or \"low\"");
}

static zend_always_inline bool fill_demand(slotgate_request *request, const struct demand *demand)
{
    request->group = text_of(demand->group);
    request->requests = demand->requests.value;
    request->input_tokens = demand->input_tokens.value;
    request->output_tokens = demand->output_tokens.value;
    request->has_estimate = !demand->input_tokens.is_null || !demand->output_tokens.is_null;
    request->has_cost = demand->cost;
    if (!demand->requests.is_null && demand->requests.value < 1)
        return errors_throw_invalid("requests must be 1 or more");
    return (!demand->cost || amounts_read_dollars(demand->cost, &request->cost_nanodollars)) &&
           (!demand->priority || gate_read_priority(demand->priority, &request->priority));
}

static PHP_METHOD(Gate, check)
{
    struct keys keys = NO_KEYS;
    struct demand demand = NO_DEMAND;
    struct extras extras;
    extras.given = NULL;
    ZEND_PARSE_PARAMETERS_START(0, 14)
    Z_PARAM_OPTIONAL PARSE_DEMAND(keys, demand);
    Z_PARAM_ARRAY_HT_OR_NULL(extras.given);
    ZEND_PARSE_PARAMETERS_END();

    slotgate_request request;
    struct gate *gate = gate_of(ZEND_THIS);
    fill_keys(&request, &keys);
    if (!gate || !fill_demand(&request, &demand) || !fill_extras(&request, &extras))
        RETURN_THROWS();
    struct decision *decision = decision_new(keys.model, keys.channel);
    int result = slotgate_check(gate->attached, &request, &decision->made);
    if (EXPECTED(result >= 0))
        RETURN_OBJ(&decision->object);
    OBJ_RELEASE(&decision->object);
    errors_check(result);
}

static PHP_METHOD(Gate, acquire)
{
    struct keys keys = NO_KEYS;
    struct demand demand = NO_DEMAND;
    zend_string *id = NULL;
    double wait = 0, ttl = 0;
    bool no_wait, no_ttl = true;
    struct extras extras;
    extras.given = NULL;
    ZEND_PARSE_PARAMETERS_START(0, 17)
    Z_PARAM_OPTIONAL PARSE_DEMAND(keys, demand);
    Z_PARAM_STR_OR_NULL(id);
    Z_PARAM_DOUBLE_OR_NULL(wait, no_wait);
    Z_PARAM_DOUBLE_OR_NULL(ttl, no_ttl);
    Z_PARAM_ARRAY_HT_OR_NULL(extras.given);
    ZEND_PARSE_PARAMETERS_END();

    slotgate_request request;
    struct gate *gate = gate_of(ZEND_THIS);
    fill_keys(&request, &keys);
    request.id = text_of(id);
    if (!no_ttl && ttl == 0)
        errors_throw_invalid("ttl must be above 0");
    else if (gate && fill_demand(&request, &demand) && fill_extras(&request, &extras) &&
             amounts_read_seconds("wait", wait, &request.wait_ms) &&
             amounts_read_seconds("ttl", ttl, &request.ttl_ms))
        lease_acquire(gate->attached, &request, decision_new(keys.model, keys.channel),
                      demand.group, return_value);
}

static PHP_METHOD(Gate, consume)
{
    struct usage_arguments given = NO_USAGE;
    struct keys keys = NO_KEYS;
    zend_string *id = NULL;
    struct extras extras;
    extras.given = NULL;
    ZEND_PARSE_PARAMETERS_START(0, USAGE_PARAMETER_COUNT + 9)
    Z_PARAM_OPTIONAL PARSE_USAGE(given);
    PARSE_KEYS(keys) PARSE_PLANS(keys) Z_PARAM_STR_OR_NULL(id);
    Z_PARAM_ARRAY_HT_OR_NULL(extras.given);
    ZEND_PARSE_PARAMETERS_END();

    slotgate_request request;
    slotgate_usage usage;
    struct gate *gate = gate_of(ZEND_THIS);
    fill_keys(&request, &keys);
    request.id = text_of(id);
    if (gate && amounts_read_usage(&given, false, &usage) && fill_extras(&request, &extras))
        errors_check(slotgate_consume(gate->attached, &request, &usage));
}

static PHP_METHOD(Gate, cooldown)
{
    zend_string *channel;
    double seconds;
    uint32_t duration_ms;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "Sd", &channel, &seconds) == FAILURE)
        RETURN_THROWS();
    struct gate *gate = gate_of(ZEND_THIS);
    if (gate && amounts_read_seconds("seconds", seconds, &duration_ms))
        errors_check(slotgate_cooldown(gate->attached, text_of(channel), duration_ms));
}

static PHP_METHOD(Gate, admin)
{
    ZEND_PARSE_PARAMETERS_NONE();
    struct gate *gate = gate_of(ZEND_THIS);
    if (gate)
        admin_new(ZSTR_VAL(gate->socket_path), 0, return_value);
}

// clang-format off
ZEND_BEGIN_ARG_INFO_EX(construct_signature, 0, 0, 0)
    ARG_TEXT(socket_path)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_OBJ_INFO_EX(check_signature, 0, 0, Slotgate\\Decision, 0)
    ARGS_DEMAND ARG_EXTRAS
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_OBJ_INFO_EX(acquire_signature, 0, 0, Slotgate\\Lease, 0)
    ARGS_DEMAND ARG_TEXT(id) ARG_OPTIONAL(wait, MAY_BE_DOUBLE) ARG_OPTIONAL(ttl, MAY_BE_DOUBLE)
    ARG_EXTRAS
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(consume_signature, 0, 0, IS_VOID, 0)
    ARGS_USAGE ARGS_KEYS ARGS_PLANS ARG_TEXT(id) ARG_EXTRAS
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(cooldown_signature, 0, 2, IS_VOID, 0)
    ZEND_ARG_TYPE_INFO(0, channel, IS_STRING, 0) ZEND_ARG_TYPE_INFO(0, seconds, IS_DOUBLE, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_OBJ_INFO_EX(admin_signature, 0, 0, Slotgate\\Admin, 0)
ZEND_END_ARG_INFO()

static const zend_function_entry methods[] = {
    PHP_ME(Gate, __construct, construct_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Gate, check, check_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Gate, acquire, acquire_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Gate, consume, consume_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Gate, cooldown, cooldown_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Gate, admin, admin_signature, ZEND_ACC_PUBLIC)
    PHP_FE_END
};
// clang-format on

void gate_register(void)
{
    sealed_register(&gate_class, "Slotgate\\Gate", methods, create_gate,
                    offsetof(struct gate, object));
    gate_class.handlers.free_obj = free_gate;
}
