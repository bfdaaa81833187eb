/* Reads what a Redis says of itself. */
#pragma once

#include <stdbool.h>

/* The value of one line of a reply to INFO, for g_free, or NULL. */
char *redis_info_field(const char *info, const char *name);
/* Why loans cannot be kept on this server, or NULL. It judges the sections that `info` has. */
const char *redis_info_fault(const char *info);
/* Whether an error reply means that the server can no longer serve this connection at all. */
bool redis_error_is_fatal(const char *error);
