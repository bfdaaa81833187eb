/* Counts each IP's refusals in a table of fixed size. When it is crowded, the IPs with the fewest
 * make way, so a count may be too low but is never another's. */
#pragma once

#include "daemon/config/config.h"

struct strikes;

struct strikes *strikes_new(void);
/* Takes NULL. */
void strikes_free(struct strikes *strikes);

/* Notes a sample that stands for `weight` refusals. Returns whether the IP has reached the trigger,
 * and then starts it afresh. */
bool strikes_add(struct strikes *strikes, struct address address, uint32_t weight,
                 struct config_trigger trigger, uint64_t now_ns);
void strikes_clear(struct strikes *strikes, struct address address);
