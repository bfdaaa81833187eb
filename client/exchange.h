/* One request to the daemon, with every way that it can fail put into the library's errors. */
#pragma once

#include "proto/link.h"

/* `given`, or else $SLOTGATE_SOCKET, or else the default. */
const char *exchange_socket_path(const char *given);
/* On success the caller frees the response, which is not an Error. */
int exchange_call(struct link *link, const char *socket_path, const Slotgate__Request *request,
                  uint32_t timeout_ms, Slotgate__Response **response);
