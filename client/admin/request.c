/* Builds a request from named arguments, by the protocol's descriptors, so that a new call or field
 * needs no code here or in a binding. Every part is malloc'ed, as in an unpacked message. */
#include "client/admin/request.h"

#include <stdlib.h>

#include "client/admin/field.h"
#include "client/error.h"

enum { ARGUMENTS_MAX = 1024 };

static const char setting_prefix[] = "limit.";

static int out_of_memory(void)
{
    return error_set(SLOTGATE_ERROR_SYSTEM, "out of memory");
}

/* Where the field's next value goes. NULL, with the error set, if there is no such place. */
static void *open_field(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    void *member = field_member(message, field);
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        /* Besides bytes, requests repeat only strings and messages, which are both pointers. */
        size_t size =
            field->type == PROTOBUF_C_TYPE_BYTES ? sizeof(ProtobufCBinaryData) : sizeof(void *);
        size_t *count = field_quantifier(message, field);
        char *items = reallocarray(*(void **)member, *count + 1, size);
        if (!items) {
            out_of_memory();
            return NULL;
        }
        *(void **)member = items;
        return memset(items + (*count)++ * size, 0, size);
    }
    if (field_is_oneof(field)) {
        uint32_t *chosen = field_quantifier(message, field);
        if (*chosen && *chosen != field->id) {
            error_set(SLOTGATE_ERROR_INVALID, "give %s or %s, not both",
                      protobuf_c_message_descriptor_get_field(message->descriptor, *chosen)->name,
                      field->name);
            return NULL;
        }
        *chosen = field->id;
    }
    return member;
}

static void *new_message(const ProtobufCMessageDescriptor *descriptor)
{
    void *message = malloc(descriptor->sizeof_message);
    if (message)
        protobuf_c_message_init(descriptor, message);
    else
        out_of_memory();
    return message;
}

/* The message in a field, made if need be; for a repeated field, a new one at its end. */
static ProtobufCMessage *open_child(ProtobufCMessage *message,
                                    const ProtobufCFieldDescriptor *field)
{
    ProtobufCMessage **child = open_field(message, field);
    if (child && !*child)
        *child = new_message(field->descriptor);
    return child ? *child : NULL;
}

/* --- Values --- */

static int store_bytes(ProtobufCBinaryData *member, slotgate_text value)
{
    free(member->data);
    member->data = malloc(value.size + 1);
    member->len = value.size;
    if (!member->data)
        return out_of_memory();
    memcpy(member->data, value.data, value.size);
    return 0;
}

static int store_string(char **member, const char *name, slotgate_text value)
{
    if (memchr(value.data, 0, value.size))
        return error_set(SLOTGATE_ERROR_INVALID, "%s must not hold a zero byte", name);
    if (*member != protobuf_c_empty_string)
        free(*member);
    *member = strndup(value.data, value.size);
    return *member ? 0 : out_of_memory();
}

static bool text_is(slotgate_text text, const char *word)
{
    return text.size == strlen(word) && !memcmp(text.data, word, text.size);
}

static int store_boolean(protobuf_c_boolean *member, const char *name, slotgate_text value)
{
    *member = text_is(value, "true");
    if (!*member && !text_is(value, "false"))
        return error_set(SLOTGATE_ERROR_INVALID, "%s must be true or false", name);
    return 0;
}

static int store_integer(void *member, const ProtobufCFieldDescriptor *field, slotgate_text value)
{
    bool narrow = field->type == PROTOBUF_C_TYPE_UINT32, valid = value.size > 0;
    uint64_t number = 0;
    for (size_t i = 0; valid && i < value.size; i++) {
        unsigned digit = (unsigned)(value.data[i] - '0');
        valid = digit <= 9 && !__builtin_mul_overflow(number, 10, &number) &&
                !__builtin_add_overflow(number, digit, &number);
    }
    if (!valid || (narrow && number > UINT32_MAX))
        return error_set(SLOTGATE_ERROR_INVALID, "%s must be a whole number from 0 to 2^%d - 1",
                         field->name, narrow ? 32 : 64);
    if (narrow)
        *(uint32_t *)member = (uint32_t)number;
    else
        *(uint64_t *)member = number;
    return 0;
}

static int store(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                 slotgate_text value)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return open_child(message, field) ? 0 : SLOTGATE_ERROR_INVALID;
    if (!value.data)
        return 0;
    void *member = open_field(message, field);
    if (!member)
        return SLOTGATE_ERROR_INVALID;
    switch (field->type) {
    case PROTOBUF_C_TYPE_BYTES:
        return store_bytes(member, value);
    case PROTOBUF_C_TYPE_STRING:
        return store_string(member, field->name, value);
    case PROTOBUF_C_TYPE_BOOL:
        return store_boolean(member, field->name, value);
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        return store_integer(member, field, value);
    default:
        return error_set(SLOTGATE_ERROR_INVALID, "%s cannot be given by name", field->name);
    }
}

/* --- Arguments --- */

static int add_limit(ProtobufCMessage *set)
{
    ProtobufCMessage *limits = open_child(set, field_named(set, "limits"));
    return limits && open_child(limits, field_named(limits, "limits")) ? 0 : SLOTGATE_ERROR_INVALID;
}

static int add_setting(Slotgate__Set *set, const char *name, slotgate_text value)
{
    if (set->has_profile_case != SLOTGATE__SET__HAS_PROFILE_LIMITS || !set->limits->n_limits)
        return error_set(SLOTGATE_ERROR_INVALID, "a limit's setting must follow a \"limit\"");
    if (!value.data)
        return 0;
    ProtobufCMessage *limit = &set->limits->limits[set->limits->n_limits - 1]->base;
    Slotgate__Setting *setting = (void *)open_child(limit, field_named(limit, "settings"));
    if (!setting)
        return SLOTGATE_ERROR_SYSTEM;
    int result = store_string(&setting->name, "a setting's name", slotgate_string(name));
    return result ? result : store_string(&setting->value, name, value);
}

static int add_argument(ProtobufCMessage *message, const char *call, slotgate_argument argument)
{
    if (message->descriptor == &slotgate__set__descriptor) {
        if (!strcmp(argument.name, "limit"))
            return add_limit(message);
        if (!strncmp(argument.name, setting_prefix, strlen(setting_prefix)))
            return add_setting((Slotgate__Set *)message, argument.name + strlen(setting_prefix),
                               argument.value);
    }
    const ProtobufCFieldDescriptor *field = field_named(message, argument.name);
    if (field)
        return store(message, field, argument.value);
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *outer = &message->descriptor->fields[i];
        if (outer->type == PROTOBUF_C_TYPE_MESSAGE)
            field =
                protobuf_c_message_descriptor_get_field_by_name(outer->descriptor, argument.name);
        if (!field)
            continue;
        if (!argument.value.data)
            return 0;
        ProtobufCMessage *child = open_child(message, outer);
        return child ? store(child, field, argument.value) : SLOTGATE_ERROR_INVALID;
    }
    return error_set(SLOTGATE_ERROR_INVALID, "%s takes no argument \"%.40s\"", call, argument.name);
}

int admin_request_build(const char *call, const slotgate_argument *arguments, size_t count,
                        Slotgate__Request **request)
{
    *request = new_message(&slotgate__request__descriptor);
    if (!*request)
        return SLOTGATE_ERROR_SYSTEM;
    const ProtobufCFieldDescriptor *field = field_named(&(*request)->base, call);
    if (!field)
        return error_set(SLOTGATE_ERROR_INVALID, "the protocol has no call \"%.40s\"", call);
    if (count > ARGUMENTS_MAX)
        return error_set(SLOTGATE_ERROR_INVALID, "a call takes at most %d arguments",
                         ARGUMENTS_MAX);
    ProtobufCMessage *message = open_child(&(*request)->base, field);
    int result = message ? 0 : SLOTGATE_ERROR_SYSTEM;
    for (size_t i = 0; result == 0 && i < count; i++)
        result = add_argument(message, call, arguments[i]);
    return result;
}

int admin_request_set_cursor(Slotgate__Request *request, slotgate_text cursor)
{
    const ProtobufCFieldDescriptor *call =
        protobuf_c_message_descriptor_get_field(request->base.descriptor, request->call_case);
    return add_argument(open_child(&request->base, call), call->name,
                        (slotgate_argument){"cursor", cursor});
}
