/* The express check's windows of requests, for keys that have counted in them before. */
#pragma once

#include "client/engine/window.h"
#include "client/slotgate.h"

struct express_window {
    const struct policy_limit *limit;
    struct key_slot *slot;
    uint64_t tag;
    enum tier tier;
    struct cell *cell, *loan;
    uint64_t most, elsewhere; /* the amount or the host's share, and other hosts' usage */
    struct window_reading reading;
    struct window_receipt receipt;
};

/* Takes from all of them or from none. If one is tighter than the pace ranked `rival`, the tightest
 * becomes the decision's limit. */
bool express_take_windows(struct worker *worker, struct express_window *windows, size_t count,
                          uint64_t requests, uint64_t rival, slotgate_decision *decision);
void express_undo_windows(const struct worker *worker, struct express_window *windows, size_t count,
                          uint64_t requests);
