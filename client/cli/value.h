/* Turns the word given for one parameter into arguments of the call. */
#pragma once

#include "client/cli/command.h"

/* `word` is NULL for a switch. Says why and returns false if it is wrong. */
bool value_take(struct invocation *invocation, const struct parameter *parameter, const char *word);
