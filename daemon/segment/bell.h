/* Hears workers ring for a trip. An event loop cannot wait on a futex, so a thread does. */
#pragma once

#include "daemon/segment/segment.h"

struct bell;

/* `rung` is called on the bell's thread, once for any number of rings. */
struct bell *bell_open(struct segment *segment, void (*rung)(void *), void *context);
void bell_close(struct bell *bell);
