/* Tests and takes the windows of an express check. */
#include "client/engine/express_windows.h"

#include "client/engine/pace.h"
#include "client/engine/table.h"

static bool weigh(const struct worker *worker, struct express_window *window, uint64_t requests)
{
    window_read(worker, window->cell, &window->reading);
    return window->reading.used + requests <= window->limit->capacity;
}

static bool take(const struct worker *worker, struct express_window *window, uint64_t requests)
{
    while (
        unlikely(!window_try_charge(worker, window->tier, window->cell, &window->reading, requests,
                                    window_exact_amount(window->limit), &window->receipt)))
        if (!weigh(worker, window, requests))
            return false;
    return true;
}

void express_undo_windows(const struct worker *worker, struct express_window *windows, size_t count,
                          uint64_t requests)
{
    for (size_t i = 0; i < count; i++)
        window_refund(worker, windows[i].cell, windows[i].receipt, requests);
}

static void describe(const struct worker *worker, const struct express_window *window,
                     uint64_t requests, slotgate_decision *decision)
{
    decision_name_limit(decision, window->limit, window->tier);
    decision->remaining = window->limit->capacity - window->reading.used - requests;
    decision->reset =
        worker_unix_time_in(worker, window_empty_at(window->reading.word) - worker->now);
}

/* Cells need hazards, and the slots were found without. */
static bool guard(struct worker *worker, const struct express_window *windows,
                  const struct express_window *end)
{
    uint32_t hazards = atomic_load_explicit(&worker->record->hazard_mask, memory_order_relaxed);
    for (const struct express_window *window = windows; window < end; window++) {
        worker_set_hazard(worker, window->tier, window->tag);
        hazards |= 1U << window->tier;
    }
    worker_publish_hazards(worker, hazards);
    uint64_t binding;
    for (const struct express_window *window = windows; window < end; window++)
        if (!table_confirm(window->slot, window->tag, &binding) || binding & BINDING_CONDEMNED)
            return false;
    return true;
}

bool express_take_windows(struct worker *worker, struct express_window *windows, size_t count,
                          uint64_t requests, uint64_t rival, slotgate_decision *decision)
{
    struct express_window *end = windows + count, *window;
    if (!guard(worker, windows, end))
        return false;
    for (window = windows; window < end; window++) {
        if (!(window->cell = table_find_cell(worker, window->slot, window->limit->shape)))
            return false;
        window_prefetch(worker, window->cell);
    }
    uint64_t tightest = 0;
    for (window = windows; window < end; window++) {
        if (!weigh(worker, window, requests))
            return false;
        uint64_t rank = share_rank((double)(int64_t)(window->reading.used + requests) /
                                   (double)(int64_t)window->limit->capacity) |
                        (uint64_t)(end - window);
        tightest = rank > tightest ? rank : tightest;
    }
    for (window = end; window > windows; window--) {
        if (!take(worker, window - 1, requests)) {
            express_undo_windows(worker, window, (size_t)(end - window), requests);
            return false;
        }
    }
    if (decision && tightest > rival)
        describe(worker, end - (tightest & PACE_RANK_SPARE), requests, decision);
    return true;
}
