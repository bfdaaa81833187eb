/* Classes whose properties are read-only and made on demand: most callers read one of a dozen. */
#include "php_slotgate.h"

#include <zend_attributes.h>

static const struct property *properties_of(const zend_object *object)
{
    return ((const struct sealed_class *)object->handlers)->properties;
}

static const struct property *find_property(const zend_object *object, const zend_string *name)
{
    for (const struct property *each = properties_of(object); each && each->name; each++)
        if (each->size == ZSTR_LEN(name) && !memcmp(each->name, ZSTR_VAL(name), each->size))
            return each;
    return NULL;
}

static zval *refuse_change(zend_object *object, zend_string *name, zval *value, void **cache)
{
    zend_throw_error(NULL, "Cannot set %s::$%s: the object is read-only",
                     ZSTR_VAL(object->ce->name), ZSTR_VAL(name));
    return &EG(error_zval);
}

static void unset_property(zend_object *object, zend_string *name, void **cache)
{
    refuse_change(object, name, NULL, cache);
}

/* A misspelt name is an error: as PHP's usual null, it could read as "not refused". */
static zval *read_property(zend_object *object, zend_string *name, int type, void **cache,
                           zval *value)
{
    const struct property *property = find_property(object, name);
    if (EXPECTED(property && (type == BP_VAR_R || type == BP_VAR_IS))) {
        property->read(object, value);
        return value;
    }
    if (property)
        refuse_change(object, name, NULL, cache);
    else if (type != BP_VAR_IS)
        zend_throw_error(NULL, "Undefined property: %s::$%s", ZSTR_VAL(object->ce->name),
                         ZSTR_VAL(name));
    return &EG(uninitialized_zval);
}

static zval *no_reference(zend_object *object, zend_string *name, int type, void **cache)
{
    return NULL;
}

static int has_property(zend_object *object, zend_string *name, int check, void **cache)
{
    const struct property *property = find_property(object, name);
    if (!property || check == ZEND_PROPERTY_EXISTS)
        return property != NULL;
    zval value;
    property->read(object, &value);
    bool has = check == ZEND_PROPERTY_NOT_EMPTY ? zend_is_true(&value) : Z_TYPE(value) != IS_NULL;
    zval_ptr_dtor(&value);
    return has;
}

/* For var_dump, json_encode, foreach and casts. An earlier cast may share the last table. */
static HashTable *get_properties(zend_object *object)
{
    if (object->properties && GC_REFCOUNT(object->properties) > 1) {
        GC_DELREF(object->properties);
        object->properties = NULL;
    }
    if (!object->properties)
        object->properties = zend_new_array(0);
    for (const struct property *each = properties_of(object); each && each->name; each++) {
        zval value;
        each->read(object, &value);
        zend_hash_str_update(object->properties, each->name, each->size, &value);
    }
    return object->properties;
}

/* None of them can be part of a cycle. */
static HashTable *get_gc(zend_object *object, zval **table, int *count)
{
    *table = NULL;
    *count = 0;
    return NULL;
}

zend_function *sealed_refuse_new(zend_object *object)
{
    zend_throw_error(NULL, "A %s comes from a Slotgate\\Gate, not from new",
                     ZSTR_VAL(object->ce->name));
    return NULL;
}

/* Stack traces quote arguments, and end up in logs. PHP 8.2 can leave some out. */
static void hide_secrets(zend_function *method)
{
#if PHP_VERSION_ID >= 80200
    static const char *const secrets[] = {"token", "key", "authorization", "api_key", "fields"};
    uint32_t count = method->common.num_args + !!(method->common.fn_flags & ZEND_ACC_VARIADIC);
    for (uint32_t i = 0; i < count; i++)
        for (size_t j = 0; j < sizeof secrets / sizeof *secrets; j++)
            if (!strcmp(method->internal_function.arg_info[i].name, secrets[j]))
                zend_add_parameter_attribute(method, i, ZSTR_KNOWN(ZEND_STR_SENSITIVEPARAMETER), 0);
#endif
}

void sealed_register(struct sealed_class *class, const char *name,
                     const zend_function_entry *methods, zend_object *(*create)(zend_class_entry *),
                     size_t offset)
{
    zend_class_entry entry;
    INIT_CLASS_ENTRY_EX(entry, name, strlen(name), methods);
    class->entry = zend_register_internal_class(&entry);
    class->entry->ce_flags |=
        ZEND_ACC_FINAL | ZEND_ACC_NO_DYNAMIC_PROPERTIES | ZEND_ACC_NOT_SERIALIZABLE;
    class->entry->create_object = create;

    zend_function *method;
    ZEND_HASH_FOREACH_PTR (&class->entry->function_table, method) {
        hide_secrets(method);
    }
    ZEND_HASH_FOREACH_END();

    zend_object_handlers *handlers = &class->handlers;
    *handlers = std_object_handlers;
    handlers->offset = (int)offset;
    handlers->clone_obj = NULL;
    handlers->read_property = read_property;
    handlers->write_property = refuse_change;
    handlers->unset_property = unset_property;
    handlers->get_property_ptr_ptr = no_reference;
    handlers->has_property = has_property;
    handlers->get_properties = get_properties;
    handlers->get_gc = get_gc;
}
