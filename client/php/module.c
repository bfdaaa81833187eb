/* The extension's life: what happens for each process and for each request. */
#include "php_slotgate.h"

#include <ext/standard/info.h>

ZEND_DECLARE_MODULE_GLOBALS(slotgate)

static void (*report_error)(int type, zend_string *file, uint32_t line, zend_string *message);

static void close_gate(zval *gate)
{
    slotgate_close(Z_PTR_P(gate));
}

/* This runs in FPM's master, so a gate opens only when a request first asks for it. */
static PHP_GINIT_FUNCTION(slotgate)
{
#ifdef ZTS
    ZEND_TSRMLS_CACHE_UPDATE();
#endif
    *slotgate_globals = (zend_slotgate_globals){0};
    zend_hash_init(&slotgate_globals->gates, 1, NULL, close_gate, true);
    zend_hash_init(&slotgate_globals->quiet_until, 1, NULL, NULL, true);
}

static PHP_GSHUTDOWN_FUNCTION(slotgate)
{
    zend_hash_destroy(&slotgate_globals->gates);
    zend_hash_destroy(&slotgate_globals->quiet_until);
}

/* It sees the errors that no handler has dealt with. PHP's own record of the last error will not
 * do: a shutdown function's warning replaces it. */
static void note_error(int type, zend_string *file, uint32_t line, zend_string *message)
{
    if (type & E_FATAL_ERRORS) {
        SLOTGATE_G(fatal_error) = true;
        lease_stop_watching_output();
    }
    report_error(type, file, line, message);
}

static PHP_MINIT_FUNCTION(slotgate)
{
    amounts_start();
    decision_register();
    errors_register();
    lease_register();
    admin_register();
    gate_register();
    http_register();
    complaints_register();
    report_error = zend_error_cb;
    zend_error_cb = note_error;
    return SUCCESS;
}

static PHP_MSHUTDOWN_FUNCTION(slotgate)
{
    zend_error_cb = report_error;
    lease_unregister();
    return SUCCESS;
}

static PHP_RINIT_FUNCTION(slotgate)
{
    SLOTGATE_G(fatal_error) = false;
    return SUCCESS;
}

/* A fatal error skips destructors, but not this. */
static PHP_RSHUTDOWN_FUNCTION(slotgate)
{
    lease_end_all();
    return SUCCESS;
}

static PHP_MINFO_FUNCTION(slotgate)
{
    php_info_print_table_start();
    php_info_print_table_row(2, "Version", PHP_SLOTGATE_VERSION);
    php_info_print_table_row(2, "Default socket", SLOTGATE_DEFAULT_SOCKET);
    php_info_print_table_end();
}

zend_module_entry slotgate_module_entry = {
    STANDARD_MODULE_HEADER,
    "slotgate",
    NULL,
    PHP_MINIT(slotgate),
    PHP_MSHUTDOWN(slotgate),
    PHP_RINIT(slotgate),
    PHP_RSHUTDOWN(slotgate),
    PHP_MINFO(slotgate),
    PHP_SLOTGATE_VERSION,
    PHP_MODULE_GLOBALS(slotgate),
    PHP_GINIT(slotgate),
    PHP_GSHUTDOWN(slotgate),
    NULL,
    STANDARD_MODULE_PROPERTIES_EX,
};

#ifdef ZTS
ZEND_TSRMLS_CACHE_DEFINE()
#endif
ZEND_GET_MODULE(slotgate)
