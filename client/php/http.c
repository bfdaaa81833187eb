/* Slotgate\HttpKeys: the caller's address and token in an HTTP request. */
#include "php_slotgate.h"

struct http_keys {
    slotgate_proxies *proxies; /* NULL: none is trusted */
    zend_object object;
};

static struct sealed_class http_keys_class;

static struct http_keys *keys_of(zval *self)
{
    return OBJECT_OF(struct http_keys, Z_OBJ_P(self));
}

static zend_object *create_http_keys(zend_class_entry *entry)
{
    struct http_keys *keys = SEALED_NEW(&http_keys_class, struct http_keys);
    keys->proxies = NULL;
    return &keys->object;
}

static void free_http_keys(zend_object *object)
{
    slotgate_proxies_free(OBJECT_OF(struct http_keys, object)->proxies);
    zend_object_std_dtor(object);
}

/* The caller frees the list. NULL once it has thrown. */
static slotgate_text *texts_of(HashTable *strings, uint32_t parameter)
{
    slotgate_text *texts = safe_emalloc(zend_array_count(strings), sizeof *texts, 0), *next = texts;
    zval *string;
    ZEND_HASH_FOREACH_VAL (strings, string) {
        ZVAL_DEREF(string);
        if (Z_TYPE_P(string) != IS_STRING) {
            zend_argument_type_error(parameter, "must hold only strings");
            efree(texts);
            return NULL;
        }
        *next++ = text_of(Z_STR_P(string));
    }
    ZEND_HASH_FOREACH_END();
    return texts;
}

static PHP_METHOD(HttpKeys, __construct)
{
    HashTable *networks = NULL;
    if (zend_parse_parameters(ZEND_NUM_ARGS(), "|h", &networks) == FAILURE)
        RETURN_THROWS();
    struct http_keys *keys = keys_of(ZEND_THIS);
    slotgate_proxies_free(keys->proxies);
    keys->proxies = NULL;
    size_t count = networks ? zend_array_count(networks) : 0;
    slotgate_text *texts = count ? texts_of(networks, 1) : NULL;
    if (!texts)
        return;
    errors_check(slotgate_proxies_new(texts, count, &keys->proxies));
    efree(texts);
}

static PHP_METHOD(HttpKeys, ip)
{
    zend_string *peer;
    HashTable *forwarded = (HashTable *)&zend_empty_array;
    ZEND_PARSE_PARAMETERS_START(1, 2)
    Z_PARAM_STR_OR_NULL(peer) Z_PARAM_OPTIONAL Z_PARAM_ARRAY_HT(forwarded);
    ZEND_PARSE_PARAMETERS_END();

    slotgate_text *texts = texts_of(forwarded, 2);
    if (!texts)
        RETURN_THROWS();
    text_to_php(slotgate_client_address(keys_of(ZEND_THIS)->proxies, text_of(peer), texts,
                                        zend_array_count(forwarded)),
                return_value);
    efree(texts);
}

static PHP_METHOD(HttpKeys, token)
{
    zend_string *authorization, *api_key = NULL;
    ZEND_PARSE_PARAMETERS_START(1, 2)
    Z_PARAM_STR_OR_NULL(authorization) Z_PARAM_OPTIONAL Z_PARAM_STR_OR_NULL(api_key);
    ZEND_PARSE_PARAMETERS_END();
    slotgate_text token;
    if (errors_check(slotgate_request_token(text_of(authorization), text_of(api_key), &token)))
        text_to_php(token, return_value);
}

// clang-format off
ZEND_BEGIN_ARG_INFO_EX(construct_signature, 0, 0, 0)
    ZEND_ARG_TYPE_MASK(0, trusted_proxies, MAY_BE_ARRAY, "[]")
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(ip_signature, 0, 1, IS_STRING, 1)
    ZEND_ARG_TYPE_INFO(0, peer, IS_STRING, 1) ZEND_ARG_TYPE_MASK(0, forwarded, MAY_BE_ARRAY, "[]")
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(token_signature, 0, 1, IS_STRING, 1)
    ZEND_ARG_TYPE_INFO(0, authorization, IS_STRING, 1) ARG_TEXT(api_key)
ZEND_END_ARG_INFO()

static const zend_function_entry methods[] = {
    PHP_ME(HttpKeys, __construct, construct_signature, ZEND_ACC_PUBLIC)
    PHP_ME(HttpKeys, ip, ip_signature, ZEND_ACC_PUBLIC)
    PHP_ME(HttpKeys, token, token_signature, ZEND_ACC_PUBLIC)
    PHP_FE_END
};
// clang-format on

void http_register(void)
{
    sealed_register(&http_keys_class, "Slotgate\\HttpKeys", methods, create_http_keys,
                    offsetof(struct http_keys, object));
    http_keys_class.handlers.free_obj = free_http_keys;
}
