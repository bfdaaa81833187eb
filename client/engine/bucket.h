/* Changes to a token bucket in the segment. The arithmetic is in proto/rate.h. */
#pragma once

#include "client/engine/worker.h"

/* Takes back a charge that left the word as `charged`, as far as it has not refilled since. */
void bucket_undo(const struct worker *worker, shared_word *word, const struct rate *rate,
                 uint128 charged, uint64_t units);
/* These note in the hold what a refund needs to know. The first gives the second's `refunded`. */
uint64_t bucket_before_charge(const struct worker *worker, struct cell *cell,
                              const struct rate *rate);
void bucket_note_charge(const struct worker *worker, struct hold *hold, const struct rate *rate,
                        uint128 charged, uint64_t refunded);
/* Gives back up to `units` of the hold's charge. `age_ns` is the time since that charge. */
void bucket_refund(const struct worker *worker, struct cell *cell, const struct hold *hold,
                   uint64_t age_ns, uint64_t units);
/* Charges with no regard to the burst. The debt delays later requests. */
void bucket_force_charge(const struct worker *worker, struct cell *cell, uint64_t units);
bool bucket_is_full(uint128 word, uint64_t length_ns, uint64_t now);
