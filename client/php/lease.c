/* Slotgate\Lease, which ends with its object or with the request, whichever goes first. */
#include "php_slotgate.h"

#include <SAPI.h>
#include <pthread.h>
#include <zend_exceptions.h>

struct lease {
    slotgate_lease held;
    slotgate *gate;
    struct decision *decision;
    zend_string *model, *channel, *group;
    struct lease *next, **link; /* in the request's list; `link` is NULL once it has ended */
    unsigned forks;             /* as it was at the acquire */
    bool watches_output;
    bool headers_were_sent;   /* when it began to watch */
    zend_long buffered_bytes; /* likewise */
    zend_object object;
};

static struct sealed_class lease_class;
static unsigned forks; /* between this process and the one that loaded the extension */
static size_t (*write_to_client)(const char *bytes, size_t size);

static struct lease *lease_of(zval *self)
{
    return OBJECT_OF(struct lease, Z_OBJ_P(self));
}

static void enlist(struct lease *lease)
{
    lease->link = &SLOTGATE_G(open_leases);
    lease->next = *lease->link;
    if (lease->next)
        lease->next->link = &lease->next;
    *lease->link = lease;
}

static void delist(struct lease *lease)
{
    if (!lease->link)
        return;
    *lease->link = lease->next;
    if (lease->next)
        lease->next->link = lease->link;
    lease->link = NULL;
}

static void count_fork(void)
{
    forks++;
}

static bool is_ours(const struct lease *lease)
{
    return lease->link && lease->forks == forks;
}

/* --- Output, which shows that the call has cost something --- */

static void note_cost(struct lease *lease)
{
    if (is_ours(lease))
        slotgate_update(lease->gate, &lease->held, NULL);
}

static zend_long buffered_bytes(void)
{
    zval length;
    return php_output_get_length(&length) == SUCCESS ? Z_LVAL(length) : 0;
}

/* What waits in PHP's buffer has not been written yet, but reaches the client even after an error.
 */
static void stop_watching_output(struct lease *lease)
{
    if (lease->watches_output && ((SG(headers_sent) && !lease->headers_were_sent) ||
                                  buffered_bytes() > lease->buffered_bytes))
        note_cost(lease);
    lease->watches_output = false;
}

void lease_stop_watching_output(void)
{
    for (struct lease *lease = SLOTGATE_G(open_leases); lease; lease = lease->next)
        stop_watching_output(lease);
}

/* An output handler would not do: scripts that stream flush and remove those. */
static size_t note_and_write(const char *bytes, size_t size)
{
    for (struct lease *lease = SLOTGATE_G(open_leases); lease; lease = lease->next)
        if (lease->watches_output)
            note_cost(lease);
    return write_to_client(bytes, size);
}

/* --- Endings that the script did not ask for --- */

static void abandon(struct lease *lease, bool failed)
{
    if (failed)
        stop_watching_output(lease);
    if (is_ours(lease))
        slotgate_abandon(lease->gate, &lease->held, failed);
    delist(lease);
}

/* PHP unwinds for exit(), and for a dropped generator, with exceptions that are no errors. */
static bool is_failing(void)
{
    const zend_object *thrown = EG(exception);
    return SLOTGATE_G(fatal_error) ||
           (thrown && !zend_is_unwind_exit(thrown) && !zend_is_graceful_exit(thrown));
}

void lease_end_all(void)
{
    while (SLOTGATE_G(open_leases))
        abandon(SLOTGATE_G(open_leases), is_failing());
}

static void replace(zend_string **place, zend_string *string)
{
    if (*place)
        zend_string_release(*place);
    *place = string;
}

/* It may run before or after lease_end_all. */
static void free_lease(zend_object *object)
{
    struct lease *lease = OBJECT_OF(struct lease, object);
    if (lease->link)
        abandon(lease, is_failing());
    replace(&lease->model, NULL);
    replace(&lease->channel, NULL);
    replace(&lease->group, NULL);
    if (lease->decision)
        OBJ_RELEASE(&lease->decision->object);
    zend_object_std_dtor(object);
}

/* --- Opening --- */

static struct lease *new_lease(void)
{
    struct lease *lease = SEALED_NEW(&lease_class, struct lease);
    memset(&lease->gate, 0, offsetof(struct lease, object) - offsetof(struct lease, gate));
    return lease;
}

/* Only for `new`, which is then refused. */
static zend_object *create_lease(zend_class_entry *entry)
{
    return &new_lease()->object;
}

static void take_route(struct lease *lease, const struct decision *decision)
{
    replace(&lease->model, decision_string(decision, decision->made.model));
    replace(&lease->channel, decision_string(decision, decision->made.channel));
}

static bool is_admitted(int result, struct decision *decision)
{
    if (result > 0)
        errors_throw_refused(&decision->object);
    return result <= 0 && errors_check(result);
}

/* Any allocation may end the request, so none comes between the acquire and the list. */
void lease_acquire(slotgate *gate, const slotgate_request *request, struct decision *decision,
                   zend_string *group, zval *return_value)
{
    struct lease *lease = new_lease();
    lease->gate = gate;
    lease->decision = decision;
    lease->group = group ? zend_string_copy(group) : NULL;
    lease->forks = forks;
    if (!is_admitted(slotgate_acquire(gate, request, &decision->made, &lease->held), decision)) {
        OBJ_RELEASE(&lease->object);
        return;
    }
    enlist(lease);
    take_route(lease, decision);
    RETURN_OBJ(&lease->object);
}

/* --- Methods --- */

/* NULL once it has thrown. */
static struct lease *own_lease(zval *self)
{
    if (lease_of(self)->forks == forks)
        return lease_of(self);
    errors_throw_closed("the lease belongs to the parent of this process");
    return NULL;
}

/* Here and in settle, usage that cannot be read still shows that the call has cost something. */
static PHP_METHOD(Lease, update)
{
    struct usage_arguments given = NO_USAGE;
    ZEND_PARSE_PARAMETERS_START(0, USAGE_PARAMETER_COUNT)
    Z_PARAM_OPTIONAL PARSE_USAGE(given);
    ZEND_PARSE_PARAMETERS_END_EX(note_cost(lease_of(ZEND_THIS)); return );

    struct lease *lease = own_lease(ZEND_THIS);
    if (!lease)
        RETURN_THROWS();
    slotgate_usage usage;
    bool has_usage = usage_is_given(&given);
    if (has_usage && !amounts_read_usage(&given, true, &usage))
        note_cost(lease);
    else
        errors_check(slotgate_update(lease->gate, &lease->held, has_usage ? &usage : NULL));
}

static PHP_METHOD(Lease, renew)
{
    ZEND_PARSE_PARAMETERS_NONE();
    struct lease *lease = lease_of(ZEND_THIS);
    RETURN_BOOL(is_ours(lease) && slotgate_renew(lease->gate, &lease->held) == 0);
}

/* After an error it stays listed, since it may be open still. */
static void conclude(struct lease *lease, int result)
{
    if (errors_check(result))
        delist(lease);
}

static PHP_METHOD(Lease, settle)
{
    struct usage_arguments given = NO_USAGE;
    bool durable = false;
    ZEND_PARSE_PARAMETERS_START(0, USAGE_PARAMETER_COUNT + 1)
    Z_PARAM_OPTIONAL PARSE_USAGE(given);
    Z_PARAM_BOOL(durable);
    ZEND_PARSE_PARAMETERS_END_EX(note_cost(lease_of(ZEND_THIS)); return );

    struct lease *lease = own_lease(ZEND_THIS);
    if (!lease)
        RETURN_THROWS();
    slotgate_usage usage;
    if (!amounts_read_usage(&given, false, &usage))
        note_cost(lease);
    else
        conclude(lease, slotgate_settle(lease->gate, &lease->held, &usage,
                                        durable ? SLOTGATE_DURABLE : 0));
}

static PHP_METHOD(Lease, cancel)
{
    ZEND_PARSE_PARAMETERS_NONE();
    struct lease *lease = own_lease(ZEND_THIS);
    if (lease)
        conclude(lease, slotgate_cancel(lease->gate, &lease->held));
}

static PHP_METHOD(Lease, abandon)
{
    bool failed = false;
    ZEND_PARSE_PARAMETERS_START(0, 1)
    Z_PARAM_OPTIONAL Z_PARAM_BOOL(failed);
    ZEND_PARSE_PARAMETERS_END();
    abandon(lease_of(ZEND_THIS), failed);
}

static PHP_METHOD(Lease, reroute)
{
    zend_string *channel = NULL, *group = NULL, *priority = NULL;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "|S!S!S!", &channel, &group, &priority) == FAILURE)
        RETURN_THROWS();
    struct lease *lease = own_lease(ZEND_THIS);
    if (!lease)
        RETURN_THROWS();
    slotgate_request request = {.channel = text_of(channel),
                                .group = text_of(channel || group ? group : lease->group),
                                .model = text_of(lease->model)};
    if (priority && !gate_read_priority(priority, &request.priority))
        RETURN_THROWS();
    struct decision *decision = decision_new(lease->model, channel);
    if (is_admitted(slotgate_reroute(lease->gate, &lease->held, &request, &decision->made),
                    decision)) {
        take_route(lease, decision);
        RETURN_OBJ(&decision->object);
    }
    OBJ_RELEASE(&decision->object);
}

static PHP_METHOD(Lease, updateOnOutput)
{
    bool on = true;
    ZEND_PARSE_PARAMETERS_START(0, 1)
    Z_PARAM_OPTIONAL Z_PARAM_BOOL(on);
    ZEND_PARSE_PARAMETERS_END();

    struct lease *lease = lease_of(ZEND_THIS);
    stop_watching_output(lease);
    lease->watches_output = on;
    lease->headers_were_sent = SG(headers_sent);
    lease->buffered_bytes = buffered_bytes();
}

/* --- Properties --- */

static void string_to_php(zend_string *string, zval *value)
{
    if (string)
        ZVAL_STR_COPY(value, string);
    else
        ZVAL_NULL(value);
}

static void read_model(zend_object *object, zval *value)
{
    string_to_php(OBJECT_OF(struct lease, object)->model, value);
}

static void read_channel(zend_object *object, zval *value)
{
    string_to_php(OBJECT_OF(struct lease, object)->channel, value);
}

static void read_decision(zend_object *object, zval *value)
{
    ZVAL_OBJ_COPY(value, &OBJECT_OF(struct lease, object)->decision->object);
}

static void read_open(zend_object *object, zval *value)
{
    ZVAL_BOOL(value, is_ours(OBJECT_OF(struct lease, object)));
}

static const struct property properties[] = {
    PROPERTY(model), PROPERTY(channel), PROPERTY(decision), PROPERTY(open), {0}};

// clang-format off
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(update_signature, 0, 0, IS_VOID, 0)
    ARGS_USAGE
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(settle_signature, 0, 0, IS_VOID, 0)
    ARGS_USAGE ZEND_ARG_TYPE_MASK(0, durable, MAY_BE_BOOL, "false")
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(plain_signature, 0, 0, IS_VOID, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(abandon_signature, 0, 0, IS_VOID, 0)
    ZEND_ARG_TYPE_MASK(0, failed, MAY_BE_BOOL, "false")
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_OBJ_INFO_EX(reroute_signature, 0, 0, Slotgate\\Decision, 0)
    ARG_TEXT(channel) ARG_TEXT(group) ARG_TEXT(priority)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(renew_signature, 0, 0, _IS_BOOL, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(output_signature, 0, 0, IS_VOID, 0)
    ZEND_ARG_TYPE_MASK(0, on, MAY_BE_BOOL, "true")
ZEND_END_ARG_INFO()

static const zend_function_entry methods[] = {
    PHP_ME(Lease, update, update_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Lease, settle, settle_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Lease, cancel, plain_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Lease, abandon, abandon_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Lease, reroute, reroute_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Lease, renew, renew_signature, ZEND_ACC_PUBLIC)
    PHP_ME(Lease, updateOnOutput, output_signature, ZEND_ACC_PUBLIC)
    PHP_FE_END
};
// clang-format on

void lease_register(void)
{
    sealed_register(&lease_class, "Slotgate\\Lease", methods, create_lease,
                    offsetof(struct lease, object));
    lease_class.properties = properties;
    lease_class.handlers.free_obj = free_lease;
    lease_class.handlers.get_constructor = sealed_refuse_new;
    pthread_atfork(NULL, NULL, count_fork);
    write_to_client = sapi_module.ub_write;
    sapi_module.ub_write = note_and_write;
}

void lease_unregister(void)
{
    sapi_module.ub_write = write_to_client;
}
