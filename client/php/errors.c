/* The library's results as exceptions. */
#include "php_slotgate.h"

#include <ext/spl/spl_exceptions.h>
#include <zend_exceptions.h>

/* An error's class is at minus its code. Those that are no one error come after them. */
enum { ROOT, UNAVAILABLE = 1 - SLOTGATE_ERROR_SYSTEM, REFUSED, CLASS_COUNT };
enum { INVALID = -SLOTGATE_ERROR_INVALID };

/* A parent comes before its children. */
static const struct {
    int index;
    const char *name;
    int parent;
} tree[] = {
    {REFUSED, "Slotgate\\Refused", ROOT},
    {INVALID, "Slotgate\\InvalidArgument", ROOT},
    {-SLOTGATE_ERROR_UNKNOWN_PLAN, "Slotgate\\UnknownPlan", INVALID},
    {-SLOTGATE_ERROR_UNKNOWN_GROUP, "Slotgate\\UnknownGroup", INVALID},
    {-SLOTGATE_ERROR_NO_PRICE, "Slotgate\\NoPrice", INVALID},
    {UNAVAILABLE, "Slotgate\\Unavailable", ROOT},
    {-SLOTGATE_ERROR_NO_SEGMENT, "Slotgate\\NoSegment", UNAVAILABLE},
    {-SLOTGATE_ERROR_NO_DAEMON, "Slotgate\\NoDaemon", UNAVAILABLE},
    {-SLOTGATE_ERROR_TIMEOUT, "Slotgate\\Timeout", UNAVAILABLE},
    {-SLOTGATE_ERROR_SYSTEM, "Slotgate\\SystemFailure", UNAVAILABLE},
    {-SLOTGATE_ERROR_CONFLICT, "Slotgate\\Conflict", ROOT},
    {-SLOTGATE_ERROR_CLOSED, "Slotgate\\LeaseClosed", ROOT},
    {-SLOTGATE_ERROR_DENIED, "Slotgate\\Denied", ROOT},
};

static zend_class_entry *classes[CLASS_COUNT];

static zend_class_entry *register_class(const char *name, zend_class_entry *parent)
{
    zend_class_entry entry;
    INIT_CLASS_ENTRY_EX(entry, name, strlen(name), NULL);
    return zend_register_internal_class_ex(&entry, parent);
}

void errors_register(void)
{
    classes[ROOT] = register_class("Slotgate\\Exception", spl_ce_RuntimeException);
    for (size_t i = 0; i < sizeof tree / sizeof *tree; i++)
        classes[tree[i].index] = register_class(tree[i].name, classes[tree[i].parent]);

    zval undefined;
    ZVAL_UNDEF(&undefined);
    zend_string *type = zend_string_init(ZEND_STRL("Slotgate\\Decision"), true);
    zend_declare_typed_property(
        classes[REFUSED], zend_string_init_interned(ZEND_STRL("decision"), true), &undefined,
        ZEND_ACC_PUBLIC | ZEND_ACC_READONLY, NULL, (zend_type)ZEND_TYPE_INIT_CLASS(type, 0, 0));
}

void errors_throw_refused(zend_object *decision)
{
    const slotgate_decision *made = &OBJECT_OF(struct decision, decision)->made;
    zend_object *exception = zend_throw_exception_ex(
        classes[REFUSED], made->reason, "refused: %s%s%s", slotgate_reason_name(made->reason),
        made->tier == SLOTGATE_TIER_NONE ? "" : ", in the tier ", slotgate_decision_tier(made));
    zval value;
    ZVAL_OBJ(&value, decision);
    zend_update_property(classes[REFUSED], exception, ZEND_STRL("decision"), &value);
}

bool errors_check(int result)
{
    if (result > 0) {
        zend_object *decision = &decision_new_refusal(result)->object;
        errors_throw_refused(decision);
        OBJ_RELEASE(decision);
    } else if (result < 0) {
        zend_throw_exception(classes[-result < UNAVAILABLE ? -result : ROOT], slotgate_last_error(),
                             result);
    }
    return result == 0;
}

void errors_throw_closed(const char *message)
{
    zend_throw_exception(classes[-SLOTGATE_ERROR_CLOSED], message, SLOTGATE_ERROR_CLOSED);
}

bool errors_throw_invalid(const char *format, ...)
{
    char message[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    zend_throw_exception(classes[INVALID], message, SLOTGATE_ERROR_INVALID);
    return false;
}
