/* Decides which counter each limit of a list uses, and so where usage carries over. */
#pragma once

#include "daemon/config/limit.h"

/* Gives each of at most PROFILE_LIMITS_MAX limits a distinct shape. Shapes are stored in the
 * ledger, so these results must never change. */
void shapes_assign(const struct config_limit *limits, size_t count, uint32_t *shapes);
/* Whether this is the first request rate of its length with no model, which a key's slot can hold.
 */
bool shape_is_plain_rate(const struct config_limit *limit, uint32_t shape);
