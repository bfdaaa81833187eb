/* Tells a token's name or hash from its text, for the calls that take any text as a token. */
#pragma once

#include "client/cli/command.h"

/* Whether the daemon knows --token as the name or hash of a token; false where it cannot be asked.
 * Returns SLOTGATE_ERROR_TIMEOUT if it is silent. `timeout_ms` 0 is the library's default. */
int token_is_named(struct invocation *invocation, uint32_t timeout_ms);
