/* Slotgate\Complaints: what this process has logged lately. A script forgets at each request. */
#include "php_slotgate.h"

#include <time.h>

static PHP_METHOD(Complaints, isDue)
{
    char *topic;
    size_t size;
    double seconds;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "sd", &topic, &size, &seconds) == FAILURE)
        RETURN_THROWS();
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const zval *last = zend_hash_str_find(&SLOTGATE_G(quiet_until), topic, size);
    if (last && (double)now.tv_sec < Z_DVAL_P(last))
        RETURN_FALSE;
    zval until;
    ZVAL_DOUBLE(&until, (double)now.tv_sec + seconds);
    zend_hash_str_update(&SLOTGATE_G(quiet_until), topic, size, &until);
    RETURN_TRUE;
}

// clang-format off
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(is_due_signature, 0, 2, _IS_BOOL, 0)
    ZEND_ARG_TYPE_INFO(0, topic, IS_STRING, 0) ZEND_ARG_TYPE_INFO(0, seconds, IS_DOUBLE, 0)
ZEND_END_ARG_INFO()

static const zend_function_entry methods[] = {
    PHP_ME(Complaints, isDue, is_due_signature, ZEND_ACC_PUBLIC | ZEND_ACC_STATIC)
    PHP_FE_END
};
// clang-format on

void complaints_register(void)
{
    zend_class_entry entry;
    INIT_CLASS_ENTRY(entry, "Slotgate\\Complaints", methods);
    zend_register_internal_class(&entry)->ce_flags |= ZEND_ACC_FINAL;
}
