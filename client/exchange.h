/* One request to the daemon, with every way that it can fail put into the library's errors. */
#pragma once

#include "proto/link.h"
#include "proto/slotgate.pb-c.h"

/* `given`, or else $SLOTGATE_SOCKET, or else the default. */
const char *exchange_socket_path(const char *given);
/* On success the caller frees the response, a message of this kind. */
int exchange_call(struct link *link, const char *socket_path, const ProtobufCMessage *request,
                  uint32_t timeout_ms, const ProtobufCMessageDescriptor *kind,
                  ProtobufCMessage **response);
/* The result for a response that has this error, or NULL, and that may have an answer. */
int exchange_result(const Slotgate__Error *error, bool has_answer);
