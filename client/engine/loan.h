/* A claim on a limit that a cluster shares: the host's share, and how a worker asks for more.
 *
 * The daemon lowers a share and then reads the counter; a worker takes and then reads the share
 * again. So one of the two sees the other, and nothing is given back that is in use. */
#pragma once

#include "client/engine/claim.h"
#include "proto/loan.h"

/* The longest that a call waits for the daemon. */
#define TRIP_NS (250 * NS_PER_MS)

static inline bool loans_have_lapsed(const struct worker *worker)
{
    return worker->now >=
           atomic_load_explicit(&worker->header->loans_until_ns, memory_order_relaxed);
}

static inline bool loans_are_cut_off(const struct worker *worker)
{
    return worker->now >=
           atomic_load_explicit(&worker->header->lending_until_ns, memory_order_relaxed);
}

static inline struct cell *loan_find(const struct worker *worker, struct key_slot *slot,
                                     uint32_t counter_shape)
{
    return table_find_cell(worker, slot, loan_shape_of(counter_shape));
}

/* The host's share of a window or of seats, given the one in the loan cell. */
uint64_t loan_usable_share(const struct worker *worker, uint64_t capacity, uint64_t lent);

/* Each fills in the claim's `loan`, for a claim that has been read. */
void loan_read_bucket(const struct worker *worker, struct claim *claim);
void loan_read(const struct worker *worker, struct claim *claim, uint32_t shape, uint32_t label);

/* Whether the daemon has found the cluster out of room since the call began, or with `still` holds
 * that it is so now. */
bool loan_is_dry(const struct worker *worker, const struct claim *claim, bool still);
struct shortfall loan_shortfall(const struct worker *worker, const struct claim *claim,
                                uint64_t need, bool is_dry);

/* Makes the loan cell, and the name by which other hosts know the key. */
bool loan_prepare(const struct worker *worker, struct claim *claim);
/* Counts a call that lacked room for `need`. With `waits`, the daemon is to answer at once. */
void loan_ask(const struct worker *worker, const struct claim *claim, uint64_t need, bool waits);
/* Has the daemon look at a loan cell, which may be NULL, unless it is polling it. */
void loan_note(const struct worker *worker, enum tier tier, struct cell *loan);
/* Seats in use do not show how many calls come, so each is counted. */
void loan_count_seat(struct cell *loan);

/* After a claim is taken. Fails if the share has meanwhile been lowered from `lent`. The period
 * does not matter, since the share of one that has ended is never given back. */
static inline bool loan_confirm(const struct worker *worker, enum tier tier,
                                const struct policy_limit *limit, struct cell *loan, uint64_t lent)
{
    uint128 word = word_load_high(&loan->word);
    if (limit->kind == KIND_CONCURRENT)
        loan_count_seat(loan);
    if (unlikely(!(tally_stamp(word) & LOAN_POLLED)))
        loan_note(worker, tier, loan);
    return tally_value(word) >= lent;
}

/* Wakes the daemon, and waits until the loan has had more than `answers`, or for that long. */
void loan_wait(const struct worker *worker, struct cell *loan, uint32_t answers, uint64_t wait_ns);
