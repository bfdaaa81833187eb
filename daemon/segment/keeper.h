/* The keeper: a thread that tends the segment, so that neither the loop nor the disk can delay it.
 */
#pragma once

#include "daemon/segment/state.h"

struct keeper *keeper_new(struct segment *segment);
void keeper_start(struct keeper *keeper);
/* One round of its work, on this thread. */
void keeper_round(struct keeper *keeper);
void keeper_free(struct keeper *keeper);
