/* Reads the keys and the usage of a Consume. */
#pragma once

#include "daemon/call/subject.h"

bool consume_check_extras(const Slotgate__Consume *consume, GError **error);
/* After that check. The request points into `extras`. A token given by name is left out. */
slotgate_request consume_request_of(const Slotgate__Consume *consume,
                                    slotgate_extra extras[EXTRA_TIERS]);
/* NULL is no usage. */
slotgate_usage consume_usage_of(const Slotgate__Tokens *tokens);
/* Finds a token that can be counted against. Not for the loop. */
bool consume_find_token(struct call *call, ProtobufCBinaryData name, struct subject *subject,
                        GError **error);
