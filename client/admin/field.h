/* Reaches the members of any protobuf-c message through its descriptor. */
#pragma once

#include <stdbool.h>

#include <protobuf-c/protobuf-c.h>

static inline void *field_member(const ProtobufCMessage *message,
                                 const ProtobufCFieldDescriptor *field)
{
    return (char *)message + field->offset;
}

/* A repeated field's size_t count, or a oneof's uint32_t case. */
static inline void *field_quantifier(const ProtobufCMessage *message,
                                     const ProtobufCFieldDescriptor *field)
{
    return (char *)message + field->quantifier_offset;
}

static inline bool field_is_oneof(const ProtobufCFieldDescriptor *field)
{
    return field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
}

static inline const ProtobufCFieldDescriptor *field_named(const ProtobufCMessage *message,
                                                          const char *name)
{
    return protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
}
