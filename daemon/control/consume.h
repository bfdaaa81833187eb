/* Reads the keys and the usage of a Consume. */
#pragma once

#include "daemon/control/subject.h"

/* A token that is given by name is left out. */
slotgate_request consume_request_of(const Slotgate__Consume *consume);
/* NULL is no usage. */
slotgate_usage consume_usage_of(const Slotgate__Tokens *tokens);
/* Finds a token that can be counted against. Not for the loop. */
bool consume_find_token(struct call *call, ProtobufCBinaryData name, struct subject *subject,
                        GError **error);
