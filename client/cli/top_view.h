/* One reading of the traffic, as people read it. */
#pragma once

#include <jansson.h>

/* Prints at most `lines` lines, and charts that fit in `columns`. */
void top_view_print(const json_t *report, size_t columns, size_t lines);
