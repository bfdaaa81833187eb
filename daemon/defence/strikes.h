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
/* Whether it has only just reached the trigger, so that its ban may still be on its way. */
bool strikes_is_out(struct strikes *strikes, struct address address, uint64_t now_ns);

/* A token bucket that admits at least what a limit would have, had it not been tightened. */
struct leeway {
    double burst, per_second;
};

/* Whether the leeway still covers one more of the IP's refusals. */
bool strikes_excuse(struct strikes *strikes, struct address address, struct leeway leeway,
                    uint64_t now_ns);
