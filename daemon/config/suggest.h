/* Words the hint that follows a misspelt name. */
#pragma once

#include "proto/suggest.h"

/* `did you mean "x"?`, or else `expected one of a, b, c`. For g_free. */
char *suggest_phrase(const char *typed, const char *const *names, size_t count);
