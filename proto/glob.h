/* Matches model names against patterns. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* '*' is any run of bytes, '/' included, and '?' is any one byte. Letter case counts. */
bool glob_matches(const char *pattern, size_t pattern_size, const char *text, size_t text_size);
