/* Reads one shared counter, and changes the host's share of it. */
#include "daemon/segment/shares.h"

#include <linux/futex.h>
#include <math.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/engine/bucket.h"
#include "client/engine/loan.h"
#include "client/engine/quota.h"

static enum kind kind_of(const struct share *share)
{
    return shape_kind(share->shape);
}

static bool is_lent(uint128 word)
{
    return rate_code_of(word) & RATE_CODE_LENT;
}

/* In the limit's ticks, also for a word from before the host joined. */
static uint128 debt_of(const struct share *share, uint128 word)
{
    const struct policy_limit *limit = share->limit;
    struct rate rate = loan_rate_of(word, limit->rate.ticks_per_unit);
    if (is_lent(word))
        return rate_debt(&rate, word, share->worker->now);
    if (!rate_of_word(&rate, word, limit->length_ns))
        return 0;
    return rate_ticks(&limit->rate,
                      rate_units_owed(&rate, rate_debt(&rate, word, share->worker->now)));
}

static void read_bucket(struct share *share)
{
    const struct policy_limit *limit = share->limit;
    uint128 word = limit && share->bucket ? word_load(share->bucket) : 0;
    uint128 debt = word ? debt_of(share, word) : 0;
    share->amount = is_lent(word) ? loan_quanta_of(rate_code_of(word)) * share->step : 0;
    share->used = share->taken = debt ? MIN(rate_units_owed(&limit->rate, debt), AMOUNT_MAX) : 0;
    share->debt = debt ? (double)debt / (double)limit->rate.ticks_per_unit : 0;
    share->progress = (uint64_t)word;
}

static void read_window(struct share *share)
{
    struct window_reading reading;
    window_read(share->worker, share->counter, &reading);
    share->used = share->taken = reading.used;
    share->progress = window_total(reading.word);
    uint64_t frees_at =
        reading.used ? window_time_of(share->worker, share->counter, &reading, reading.used - 1)
                     : 0;
    share->frees_in_ns = amount_left(frees_at, share->worker->now);
}

/* Holds are read before usage, as workers read them. */
static void read_tallies(struct share *share)
{
    struct cell *cell = share->counter;
    bool is_quota = kind_of(share) == KIND_QUOTA;
    bool is_held = !is_quota || shape_unit(share->shape) != UNIT_REQUESTS;
    uint64_t held =
        cell && is_held ? tally_value_in(word_load(&cell->quota.held), share->label) : 0;
    share->used = cell && is_quota ? tally_value_in(word_load(&cell->word), share->label) : 0;
    share->progress = share->taken = share->used + held;
    share->used = is_quota ? share->used : held;
}

/* The share is read before the counter. */
static void read_standing(struct share *share)
{
    uint128 word = word_load(&share->loan->word);
    share->amount = share->most_lent = tally_value_in(word, share->label);
    share->is_watched = tally_stamp(word) & LOAN_WATCHED;
    share->is_polled = tally_stamp(word) & LOAN_POLLED;
    share->used_elsewhere =
        tally_label(word) == share->label ? MIN(share->loan->loan.used_elsewhere, AMOUNT_MAX) : 0;
    if (kind_of(share) == KIND_RATE)
        read_bucket(share);
    else if (kind_of(share) == KIND_WINDOW)
        read_window(share);
    else
        read_tallies(share);
    bool is_told = tally_stamp(word) >> LOAN_FLAG_BITS == share->ends_at || share->taken == 0;
    share->is_at_rest = kind_of(share) == KIND_QUOTA
                            ? is_told && share->amount == share->used && share->taken == share->used
                            : share->amount <= share->reserve && share->taken == 0;
}

static void read_quota_terms(struct share *share)
{
    const struct policy_limit *limit = share->limit;
    const struct party *whole = &share->subject.whole;
    if (!limit) {
        share->label = share->counter ? tally_label(word_load(&share->counter->word)) : 0;
        share->ends_at = share->counter ? quota_end_of(share->counter, share->label) : 0;
        return;
    }
    struct claim claims[2] = {{.limit = limit, .party = share->subject.party}};
    claim_read(share->worker, claims, false);
    const struct claim *purse = &claims[shape_purse(share->shape) != SPILL_REJECT];
    share->capacity = purse->capacity;
    share->label = purse->tally.label;
    share->ends_at = purse->tally.label == FOREVER ? FOREVER : claims[0].tally.ends_at;
    share->follows_first_use = limit->flags & LIMIT_FROM_FIRST_USE && share->ends_at != FOREVER &&
                               !(whole->entry && whole->entry->anchor);
    struct cell *memory = share->follows_first_use ? party_memory(share->worker, whole) : NULL;
    share->first_use_at = memory ? memory->memory.first_use_at : 0;
}

static void read_terms(struct share *share)
{
    const struct policy_limit *limit = share->limit;
    share->has_limit = limit;
    share->capacity = limit ? limit->capacity : 0;
    share->drain_ns = limit ? limit->length_ns : 0;
    share->label = share->ends_at = FOREVER;
    share->step = 1;
    share->reserve = share->first_use_at = 0;
    share->follows_first_use = false;
    if (kind_of(share) == KIND_QUOTA) {
        read_quota_terms(share);
        return;
    }
    if (limit && limit->kind == KIND_RATE) {
        share->step = limit->quantum;
        share->capacity = limit->rate.ticks_per_ns * limit->quantum;
        share->drain_ns = limit->quantum_ticks;
    }
    share->reserve =
        loan_reserve_of(limit ? limit->capacity : 0, share->worker->header->reserve_per_million);
    share->reserve -= share->reserve % share->step;
}

/* A rate has a cell, or else the slot's word. With no limit to ask, the loan cell says whether that
 * word is this rate's. */
static void find_counter(struct share *share)
{
    struct party *party = share->subject.party;
    struct claim claim = {.limit = share->limit, .party = party, .loan.cell = share->loan};
    share->bucket = NULL;
    share->counter = table_find_cell(share->worker, party->slot, share->shape);
    if (kind_of(share) != KIND_RATE)
        return;
    if (share->counter) {
        share->bucket = &share->counter->word;
    } else if (share->limit && claim_prepare(share->worker, &claim)) {
        share->bucket = claim.rate.word;
        share->counter = claim.cell;
    } else if (!share->limit && tally_value(word_load(&share->loan->word))) {
        share->bucket = &party->slot->rate;
    }
}

bool share_is_watched(struct segment *segment, struct share_place place)
{
    struct cell *loan = worker_cell(segment_worker(segment), place.cell);
    return loan && tally_stamp(word_load(&loan->word)) & LOAN_WATCHED;
}

bool share_open(struct segment *segment, struct share_place place, struct share *share)
{
    struct worker *worker = share->worker = segment_worker(segment);
    worker->trip_began = 0;
    share->loan = worker_cell(worker, place.cell);
    uint32_t shape = share->loan ? *(volatile uint32_t *)&share->loan->shape : 0;
    share->shape = loan_counter_shape(shape);
    if (shape_kind(shape) != (enum kind)SHAPE_LOAN ||
        !table_read_key(worker, place.tier, worker_slot(worker, share->loan->owner), &share->key))
        return false;
    subject_open(worker, &share->key, true, &share->subject);
    if (loan_find(worker, share->subject.party->slot, share->shape) != share->loan) {
        worker_leave(worker);
        return false;
    }
    share->limit = subject_limit_for(&share->subject, share->shape);
    if (share->limit && !(share->limit->flags & LIMIT_SHARED))
        share->limit = NULL;
    share->debt = 0;
    share->frees_in_ns = 0;
    find_counter(share);
    read_terms(share);
    read_standing(share);
    return true;
}

void share_close(struct share *share)
{
    worker_leave(share->worker);
}

struct share_calls share_take_calls(struct share *share)
{
    uint64_t asked = share->loan->loan.asked ? atomic_exchange(&share->loan->loan.asked, 0) : 0;
    return (struct share_calls){asked & ASKED_CALLS_MAX, asked >> ASKED_NEED_SHIFT,
                                asked & ASKED_TRIP};
}

static void set_flags(struct share *share, uint64_t flags)
{
    uint128 word = word_load(&share->loan->word);
    uint64_t stamp = tally_stamp(word) >> LOAN_FLAG_BITS << LOAN_FLAG_BITS | flags;
    if (stamp != tally_stamp(word))
        word_store(&share->loan->word, tally_make(tally_value(word), tally_label(word), stamp));
}

void share_watch(struct share *share, bool is_polled)
{
    set_flags(share, LOAN_WATCHED | (is_polled ? LOAN_POLLED : 0));
}

static void store_amount(struct share *share, uint64_t amount)
{
    uint128 word = word_load(&share->loan->word);
    if (tally_label(word) != share->label)
        share->loan->loan.used_elsewhere = share->loan->loan.held_elsewhere = 0;
    uint64_t flags = tally_stamp(word) & ((1U << LOAN_FLAG_BITS) - 1);
    word_store(&share->loan->word, tally_make(MIN(amount, AMOUNT_MAX), share->label,
                                              (uint64_t)share->ends_at << LOAN_FLAG_BITS | flags));
}

bool share_unwatch(struct share *share)
{
    if (share->bucket) {
        uint128 word = word_load(share->bucket);
        if (is_lent(word) &&
            ((share->limit && debt_of(share, word)) || !word_swap(share->bucket, &word, 0)))
            return false;
    }
    if (kind_of(share) != KIND_QUOTA) {
        store_amount(share, 0);
        share->loan->loan.used_elsewhere = 0;
    }
    set_flags(share, 0);
    return true;
}

/* Counts what has left the share, for refunds. See bucket_before_charge. */
static void note_drained(const struct share *share, uint64_t quanta, uint128 passed_on)
{
    struct cell *cell = share->counter;
    if (!cell || !cell->rate.drained_at_ns)
        return;
    uint128 refill = (uint128)amount_left(share->worker->now, cell->rate.drained_at_ns) * quanta;
    cell->rate.refunded += rate_units_owed(&share->limit->rate, refill + passed_on);
    cell->rate.drained_at_ns = share->worker->now;
}

struct bucket_change {
    uint64_t least, most; /* quanta */
    uint128 more_debt;
    bool only_idle;
    const uint64_t *elsewhere;
};

static uint64_t quanta_after(const struct share *share, const struct bucket_change *change,
                             uint64_t quanta, uint128 debt)
{
    uint64_t in_debt = change->only_idle ? rate_divide_up(debt, share->limit->quantum_ticks) : 0;
    return MAX(MIN(quanta, MAX(change->most, in_debt)), change->least);
}

/* Returns the debt that has left with the share. Every change moves the word's low half. */
static double change_bucket(struct share *share, struct bucket_change change)
{
    const struct policy_limit *limit = share->limit;
    uint128 seen = word_load(share->bucket);
    for (unsigned tries = 0; tries < WALK_MAX; tries++) {
        uint64_t code = is_lent(seen) ? rate_code_of(seen) : 0, quanta = loan_quanta_of(code);
        uint128 debt = debt_of(share, seen), kept = quanta ? debt : 0;
        uint64_t next = MIN(quanta_after(share, &change, quanta, debt), SHARE_QUANTA_MAX);
        if (next < quanta && !change.only_idle)
            kept = debt / quanta * next;
        struct rate rate =
            loan_rate(next, change.elsewhere ? *change.elsewhere : loan_elsewhere_of(code),
                      limit->rate.ticks_per_unit);
        if (rate.code == code && kept == debt && !change.more_debt)
            break;
        note_drained(share, quanta, debt - kept);
        uint128 word = rate_word_saturating(&rate, kept + change.more_debt, share->worker->now);
        if (next && (uint64_t)word == (uint64_t)seen)
            word++;
        if (word_swap(share->bucket, &seen, word))
            return (double)(debt - kept) / (double)limit->rate.ticks_per_unit;
    }
    return 0;
}

double share_lower(struct share *share, uint64_t amount, bool only_idle)
{
    double passed_on = 0;
    if (kind_of(share) != KIND_RATE) {
        store_amount(share, MIN(share->amount, only_idle ? MAX(amount, share->taken) : amount));
    } else if (share->bucket && share->limit) {
        /* Workers would take back what needs no loan, as if it were full. */
        amount = MAX(amount, loan_usable_share(share->worker, share->limit->capacity, 0));
        passed_on = change_bucket(
            share, (struct bucket_change){.most = amount / share->step, .only_idle = only_idle});
    } else if (share->bucket && is_lent(word_load(share->bucket))) {
        word_store(share->bucket, 0);
    }
    read_standing(share);
    return passed_on;
}

/* The loan cell is written first, so that the share is found again if its limit goes. */
void share_raise(struct share *share, uint64_t amount, double debt)
{
    store_amount(share, MAX(amount, share->amount));
    if (share->bucket && share->limit)
        change_bucket(
            share, (struct bucket_change){.least = amount / share->step,
                                          .most = SHARE_QUANTA_MAX,
                                          .more_debt = (uint128)ceil(
                                              debt * (double)share->limit->rate.ticks_per_unit)});
    read_standing(share);
}

void share_hear(struct share *share, struct share_news news)
{
    store_amount(share, share->amount);
    share->loan->loan.used_elsewhere = news.used;
    if (kind_of(share) == KIND_QUOTA)
        share->loan->loan.held_elsewhere = news.held;
    else
        share->loan->loan.room_at_ns = news.room_in_ns ? share->worker->now + news.room_in_ns : 0;
    if (share->bucket && share->limit && share->amount) {
        uint64_t steps = MIN(news.used / share->limit->elsewhere_step, ELSEWHERE_STEPS_MAX);
        change_bucket(share, (struct bucket_change){.most = SHARE_QUANTA_MAX, .elsewhere = &steps});
    }
    read_standing(share);
}

void share_set_first_use(struct share *share, uint32_t time)
{
    struct party *whole = &share->subject.whole;
    struct cell *memory = party_make_memory(share->worker, whole);
    if (!memory || atomic_exchange(&memory->memory.first_use_at, time) == time)
        return;
    table_note_change(share->worker, whole->tier, memory);
    read_terms(share);
    read_standing(share);
}

void share_set_dry(struct share *share, uint64_t until_ns)
{
    share->loan->loan.dry_until_ns = until_ns;
}

void share_answer(struct share *share)
{
    share->loan->answers++;
    syscall(SYS_futex, &share->loan->answers, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
