/* Finds what a misspelt name was meant to be. */
#pragma once

#include <stddef.h>

/* The name nearest to `typed`, letter case aside, or NULL if none is near. */
const char *suggest_nearest(const char *typed, const char *const *names, size_t count);
