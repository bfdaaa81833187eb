/* Finds what a misspelt name was meant to be. */
#pragma once

#include <stddef.h>

/* The name nearest to `typed`, letter case aside, or NULL if none is near. */
const char *suggest_nearest(const char *typed, const char *const *names, size_t count);
/* `did you mean "x"?`, or else `expected one of a, b, c`. For g_free. */
char *suggest_phrase(const char *typed, const char *const *names, size_t count);
