/* The protocol's errors, as GErrors. One of any other domain is answered as FAILED. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "proto/slotgate.pb-c.h"

#define CALL_ERROR g_quark_from_static_string("slotgate-call")

/* return CALL_FAIL(error, INVALID, "format", ...);   It is false. Never pass a token's text. */
#define CALL_FAIL(error, code, ...)                                                                \
    (g_set_error(error, CALL_ERROR, SLOTGATE__ERROR__CODE__##code, __VA_ARGS__), false)

/* Marks another module's error as the caller's mistake. Returns false. */
static inline bool call_blame_input(GError **error)
{
    (*error)->domain = CALL_ERROR;
    (*error)->code = SLOTGATE__ERROR__CODE__INVALID;
    return false;
}
