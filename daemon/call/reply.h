/* Builds the parts of a response. Their memory lasts until the call is answered. */
#pragma once

#include "daemon/call/call.h"

/* A message with its defaults: REPLY_NEW(call, key_usage). */
#define REPLY_NEW(call, name) reply_new(call, &slotgate__##name##__descriptor)
/* The same, made the call's answer: REPLY_ANSWER(call, USAGE, usage, key_usage). */
#define REPLY_ANSWER(call, CASE, field, name)                                                      \
    ((call)->response.answer_case = SLOTGATE__RESPONSE__ANSWER_##CASE,                             \
     (call)->response.field = REPLY_NEW(call, name))

void *reply_new(struct call *call, const ProtobufCMessageDescriptor *descriptor);
/* NULL if the bytes are no such message. */
void *reply_unpack(struct call *call, const ProtobufCMessageDescriptor *descriptor,
                   ProtobufCBinaryData bytes);
/* Room for the pointers of a repeated field. */
void *reply_list(struct call *call, size_t count);
double *reply_numbers(struct call *call, size_t count);
/* A copy that is valid UTF-8. NULL gives "". */
char *reply_string(struct call *call, const char *text);
ProtobufCBinaryData reply_bytes(struct call *call, const void *bytes, size_t size);
ProtobufCBinaryData reply_policy_text(struct call *call, const struct policy *policy,
                                      struct policy_text text);
Slotgate__Amount *reply_amount(struct call *call, enum unit unit, uint64_t value);
Slotgate__Amount *reply_money(struct call *call, int64_t nanodollars);
/* The key as people read it. */
ProtobufCBinaryData reply_key(struct call *call, enum tier tier, const struct key_name *name);
/* A token's `name`; otherwise empty. */
ProtobufCBinaryData reply_label(struct call *call, const struct policy *policy, enum tier tier,
                                const struct key_name *name);
/* A Unix time as the protocol has it, where FOREVER is none. */
double reply_time(uint32_t unix_time);

/* A cursor that stands for a number. An empty one is 0. */
ProtobufCBinaryData reply_cursor(struct call *call, uint64_t position);
bool reply_read_cursor(ProtobufCBinaryData cursor, uint64_t *position, GError **error);
