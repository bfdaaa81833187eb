/* Copies all that a segment counts into a new one of another layout. Neither has a keeper. */
#pragma once

#include "daemon/segment/state.h"

struct copy;

/* The new segment has at least the old one's lease room, since leases keep their numbers. */
struct copy *copy_new(struct segment *from, struct segment *to);
void copy_free(struct copy *copy);

/* Brings the copy up to date, and says whether anything differed. A pass in which nothing does has
 * seen the old segment as it stood at one moment. Fails if /dev/shm has no room. */
bool copy_pass(struct copy *copy, bool *has_changed, GError **error);
/* After the last pass: copies the cells' marks, and the header's workers, statistics and loans. */
void copy_finish(struct copy *copy);
