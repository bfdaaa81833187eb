/* How the readers in this folder fail. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define CONFIG_ERROR g_quark_from_static_string("slotgate-config")

/* Sets the error and is false, so that a check reads `return config_fail(...)`. */
#define config_fail(error, ...) (g_set_error(error, CONFIG_ERROR, 0, __VA_ARGS__), false)
