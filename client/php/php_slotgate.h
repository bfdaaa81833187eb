/* What the files of the PHP extension share. stubs/slotgate.php describes it as PHP sees it. */
#pragma once

#ifdef HAVE_CONFIG_H
#include "config.h"
#endif

#include <php.h>
#include <slotgate.h>

#if PHP_VERSION_ID < 80100
#error "Slotgate needs PHP 8.1 or later"
#endif

#define OBJECT_OF(type, zend) ((type *)((char *)(zend)-offsetof(type, object)))

/* An optional parameter whose default is null. */
#define ARG_OPTIONAL(name, types) ZEND_ARG_TYPE_MASK(0, name, (types) | MAY_BE_NULL, "null")
#define ARG_TEXT(name) ARG_OPTIONAL(name, MAY_BE_STRING)
#define ARG_COUNT(name) ARG_OPTIONAL(name, MAY_BE_LONG)

ZEND_BEGIN_MODULE_GLOBALS(slotgate)
HashTable gates;           /* by socket path; they outlast requests */
HashTable quiet_until;     /* by a complaint's topic; likewise */
struct lease *open_leases; /* of this request */
bool fatal_error;          /* in this request */
ZEND_END_MODULE_GLOBALS(slotgate)

ZEND_EXTERN_MODULE_GLOBALS(slotgate)
#define SLOTGATE_G(name) ZEND_MODULE_GLOBALS_ACCESSOR(slotgate, name)
#ifdef ZTS
ZEND_TSRMLS_CACHE_EXTERN()
#endif

/* For one memset of this size, gcc writes a string instruction that takes as long as the rest of a
 * method. In pieces it writes plain stores, and drops those that are overwritten. */
static zend_always_inline void clear_inline(void *memory, size_t size)
{
    enum { PIECE = 32 };
#pragma GCC unroll 16
    for (size_t at = 0; at < size; at += PIECE)
        memset((char *)memory + at, 0, MIN(size - at, (size_t)PIECE));
}

static inline slotgate_text text_of(const zend_string *string)
{
    return string ? (slotgate_text){ZSTR_VAL(string), ZSTR_LEN(string)} : (slotgate_text){0};
}

static inline void text_to_php(slotgate_text text, zval *value)
{
    if (text.data)
        ZVAL_STRINGL_FAST(value, text.data, text.size);
    else
        ZVAL_NULL(value);
}

/* --- sealed.c --- */

/* A table of these ends with an empty row. */
struct property {
    const char *name;
    size_t size;
    void (*read)(zend_object *object, zval *value);
};
// clang-format off
#define PROPERTY(name) {#name, sizeof #name - 1, read_##name}
// clang-format on

/* A final class whose objects hold C data, and compute their read-only properties when asked. */
struct sealed_class {
    zend_object_handlers handlers;
    zend_class_entry *entry;
    const struct property *properties;
};

void sealed_register(struct sealed_class *class, const char *name,
                     const zend_function_entry *methods, zend_object *(*create)(zend_class_entry *),
                     size_t offset);
/* For a class that only the extension makes. */
zend_function *sealed_refuse_new(zend_object *object);

/* Nothing before the zend_object is cleared. A constant size lets emalloc skip choosing a bin. */
#define SEALED_NEW(class, type) ((type *)sealed_new(class, offsetof(type, object)))
static zend_always_inline void *sealed_new(struct sealed_class *class, size_t offset)
{
    char *memory = emalloc(offset + sizeof(zend_object));
    zend_object *object = (zend_object *)(memory + offset);
    zend_object_std_init(object, class->entry);
    object->handlers = &class->handlers;
    return memory;
}

/* --- errors.c --- */

void errors_register(void);
/* Throws the exception for a library call's result, unless that is 0. Returns whether it is. */
bool errors_check(int result);
void errors_throw_refused(zend_object *decision);
void errors_throw_closed(const char *message);
/* Returns false. */
bool errors_throw_invalid(const char *format, ...) ZEND_ATTRIBUTE_FORMAT(printf, 1, 2);

/* --- amounts.c: each reader returns false once it has thrown. --- */

struct optional_count {
    zend_long value;
    bool is_null;
};
#define NO_COUNT ((struct optional_count){0, true})
#define PARSE_COUNT(count) Z_PARAM_LONG_OR_NULL((count).value, (count).is_null)

/* The parameters that state usage, in settle, update and consume. */
struct usage_arguments {
    zval *object;
    struct optional_count input_tokens, output_tokens;
    zend_string *cost;
    struct optional_count cache_read_tokens, cache_write_tokens, reasoning_tokens;
};
enum { USAGE_PARAMETER_COUNT = 7 };
#define NO_USAGE                                                                                   \
    ((struct usage_arguments){NULL, NO_COUNT, NO_COUNT, NULL, NO_COUNT, NO_COUNT, NO_COUNT})
#define ARGS_USAGE                                                                                 \
    ARG_OPTIONAL(usage, MAY_BE_ARRAY | MAY_BE_OBJECT)                                              \
    ARG_COUNT(input_tokens)                                                                        \
    ARG_COUNT(output_tokens)                                                                       \
    ARG_TEXT(cost)                                                                                 \
    ARG_COUNT(cache_read_tokens) ARG_COUNT(cache_write_tokens) ARG_COUNT(reasoning_tokens)
#define PARSE_USAGE(usage)                                                                         \
    Z_PARAM_ARRAY_OR_OBJECT_EX((usage).object, 1, 0)                                               \
    PARSE_COUNT((usage).input_tokens)                                                              \
    PARSE_COUNT((usage).output_tokens)                                                             \
    Z_PARAM_STR_OR_NULL((usage).cost)                                                              \
    PARSE_COUNT((usage).cache_read_tokens)                                                         \
    PARSE_COUNT((usage).cache_write_tokens) PARSE_COUNT((usage).reasoning_tokens)

static inline bool usage_has_counts(const struct usage_arguments *given)
{
    return !(given->input_tokens.is_null && given->output_tokens.is_null &&
             given->cache_read_tokens.is_null && given->cache_write_tokens.is_null &&
             given->reasoning_tokens.is_null);
}

static inline bool usage_is_given(const struct usage_arguments *given)
{
    return given->object || given->cost || usage_has_counts(given);
}

void amounts_start(void);
/* `partial` is for an update. */
bool amounts_read_usage(const struct usage_arguments *given, bool partial, slotgate_usage *usage);
bool amounts_read_dollars(const zend_string *text, uint64_t *nanodollars);
bool amounts_read_seconds(const char *name, double seconds, uint32_t *duration_ms);
/* An integer, or dollars as a decimal string. */
void amounts_to_php(uint64_t amount, int unit, zval *value);

/* --- decision.c --- */

struct decision {
    slotgate_decision made;
    zend_string *model, *channel; /* the request's, which `made` points into */
    zend_object object;
};

void decision_register(void);
/* For the library to fill in. It keeps the strings, which may be NULL. */
struct decision *decision_new(zend_string *model, zend_string *channel);
struct decision *decision_new_refusal(int reason);
/* One of the decision's texts; it is shared with the request where it came from there. */
zend_string *decision_string(const struct decision *decision, slotgate_text text);

/* --- lease.c --- */

void lease_register(void);
void lease_unregister(void);
/* Returns a Lease to PHP, or throws. It takes the decision over. `group` may be NULL. */
void lease_acquire(slotgate *gate, const slotgate_request *request, struct decision *decision,
                   zend_string *group, zval *return_value);
void lease_end_all(void);
/* At a fatal error: the output so far counts, and the error's page does not. */
void lease_stop_watching_output(void);

void gate_register(void);
bool gate_read_priority(const zend_string *name, uint8_t *priority);
void complaints_register(void);
void admin_register(void);
void admin_new(const char *socket_path, uint32_t timeout_ms, zval *return_value);
void http_register(void);
