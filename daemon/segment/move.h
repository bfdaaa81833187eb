/* Replaces an adopted segment, under load, with one that is laid out anew. */
#pragma once

#include "daemon/segment/state.h"

/* Whether growing in place would not do, or would keep far more room than is wanted. */
bool move_is_due(struct segment *segment, const struct segment_needs *needs);
/* Before the segment is started. It then has this policy in force. On failure nothing has changed,
 * but that workers may have paused. */
bool move_segment(struct segment *segment, const struct policy *policy,
                  const struct segment_needs *needs, GError **error);
