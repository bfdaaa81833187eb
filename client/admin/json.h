/* An answer as JSON, for the command, the HTTP API and webhooks. It needs Jansson, and so is in
 * neither shared library. */
#pragma once

#include <jansson.h>
#include <wchar.h>

#include "client/slotgate.h"
#include "proto/slotgate.pb-c.h"

/* One page of an answer, without its cursor. */
json_t *admin_json_of_response(const Slotgate__Response *response);
/* A visitor of values. `open` lists the containers that have begun and not ended, outermost first.
 */
int admin_json_build(void *open, const slotgate_value *value);
/* A number with no fraction is an integer. */
json_t *admin_json_number(double number);
/* A JSON string, or null if left out. A byte that is not UTF-8 becomes the four characters \xNN. */
json_t *admin_json_text(slotgate_text text);
/* The size of the character that begins `text`, or 0 if that is not UTF-8. */
size_t admin_json_decode(const char *text, size_t size, wchar_t *character);
