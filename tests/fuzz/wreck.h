/* A segment that has been in use, and that each input damages anew. */
#pragma once

#include "daemon/segment/segment.h"
#include "tests/fuzz/fuzz.h"

enum { WRECK_CALLERS = 3 };

/* Fills a segment with keys, full windows and leases in every state, and keeps a copy. Its blocks
 * lie in the same places on every run, so an input always does the same damage. */
void wreck_prepare(void);
/* Puts the copy back, and damages it as the input says. */
void wreck_damage(slotgate_text input);
size_t wreck_mutate(uint8_t *bytes, size_t size, size_t room, GRand *random);

/* Adopts the segment as a daemon does, with no keeper's thread, or gives NULL if that is refused.
 */
struct segment *wreck_adopt(void);
/* Stops this thread's clocks, this long after the copy was made. */
void wreck_set_time(struct segment *segment, uint64_t passed_ns);
/* One of the callers whose keys are in the segment, or from WRECK_CALLERS on, one whose are not. */
slotgate_request wreck_request(unsigned caller);
