/* Turns a request to the HTTP admin API into a call of the protocol. */
#pragma once

#include "daemon/http/http.h"
#include "proto/slotgate.pb-c.h"

#define API_PREFIX "/api/"
/* Its codes are HTTP statuses. */
#define API_ERROR g_quark_from_static_string("slotgate-api")
#define API_FAIL(error, status, ...) (g_set_error(error, API_ERROR, status, __VA_ARGS__), false)

/* For slotgate__request__free_unpacked, or NULL. `key_in_url` says how its key was given. */
Slotgate__Request *api_request_read(const struct http_request *http, bool *key_in_url,
                                    GError **error);
