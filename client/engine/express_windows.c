/* Tests and takes the windows of an express check. */
#include "client/engine/express_windows.h"

#include "client/engine/loan.h"
#include "client/engine/pace.h"

static bool weigh(const struct worker *worker, struct express_window *window, uint64_t requests)
{
    window_read(worker, window->cell, &window->reading);
    return window->reading.used + requests <= window->most;
}

static uint64_t share_of(const struct express_window *window)
{
    return amount_least(tally_value(word_load(&window->loan->word)), window->limit->capacity);
}

/* A share above nothing is one that the daemon is watching. */
static bool find_cells(const struct worker *worker, struct express_window *window)
{
    const struct policy_limit *limit = window->limit;
    window->cell = table_find_cell(worker, window->slot, limit->shape);
    window->loan = NULL;
    window->most = limit->capacity;
    window->elsewhere = 0;
    if (limit->flags & LIMIT_SHARED) {
        if (!(window->loan = loan_find(worker, window->slot, limit->shape)))
            return false;
        window->most = share_of(window);
        window->elsewhere =
            atomic_load_explicit(&window->loan->loan.used_elsewhere, memory_order_relaxed);
    }
    return window->cell;
}

static bool take(const struct worker *worker, struct express_window *window, uint64_t requests)
{
    while (
        unlikely(!window_try_charge(worker, window->tier, window->cell, &window->reading, requests,
                                    window_exact_amount(window->limit), &window->receipt)))
        if (!weigh(worker, window, requests))
            return false;
    if (likely(!window->loan || share_of(window) >= window->most))
        return true;
    window_refund(worker, window->cell, window->receipt, requests);
    return false;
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
    decision->remaining =
        amount_left(window->limit->capacity - window->reading.used - requests, window->elsewhere);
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
        if (!find_cells(worker, window))
            return false;
        window_prefetch(worker, window->cell);
    }
    uint64_t tightest = 0;
    for (window = windows; window < end; window++) {
        if (!weigh(worker, window, requests))
            return false;
        uint64_t rank =
            share_rank((double)(int64_t)(window->reading.used + window->elsewhere + requests) /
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
