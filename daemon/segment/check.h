/* Makes a check for a token whose text is not at hand. Any thread may call. */
#pragma once

#include "daemon/segment/segment.h"

/* As slotgate_check. `token`, if not NULL, stands for the request's token. */
int segment_check(struct segment *segment, const slotgate_request *request, const struct key *token,
                  slotgate_decision *decision);
