/* Reads a host's shares, and asks the daemon for more. */
#include "client/engine/loan.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "client/engine/bucket.h"

#define RELAXED(place) atomic_load_explicit(place, memory_order_relaxed)

static uint64_t overdraft_of(const struct worker *worker, uint64_t capacity)
{
    return loans_are_cut_off(worker) || RELAXED(&worker->header->is_rebuilding)
               ? loan_part_of(capacity, RELAXED(&worker->header->overdraft_per_million))
               : 0;
}

uint64_t loan_usable_share(const struct worker *worker, uint64_t capacity, uint64_t lent)
{
    uint64_t fallback = loan_reserve_of(capacity, RELAXED(&worker->header->reserve_per_million)) +
                        overdraft_of(worker, capacity);
    return amount_least(lent > fallback && !loans_have_lapsed(worker) ? lent : fallback, capacity);
}

/* A lapsed loan takes its part of the debt with it: Redis lends it again as empty. A word from
 * before the host joined leaves no room, until the daemon has passed its debt on. */
void loan_read_bucket(const struct worker *worker, struct claim *claim)
{
    const struct policy_limit *limit = claim->limit;
    uint128 seen = claim->rate.seen;
    bool is_lent = rate_code_of(seen) & RATE_CODE_LENT;
    struct rate lent = loan_rate_of(is_lent ? seen : 0, limit->rate.ticks_per_unit);
    uint64_t quanta =
        loan_usable_share(worker, limit->capacity, lent.ticks_per_ns * limit->quantum) /
        limit->quantum;
    uint128 debt = is_lent ? rate_debt(&lent, seen, worker->now) : 0;
    if (quanta < lent.ticks_per_ns)
        debt = (uint128)rate_ns_to_repay(&lent, debt) * quanta;
    if (!is_lent && !bucket_is_full(seen, limit->length_ns, worker->now))
        quanta = 0;
    uint64_t elsewhere = loan_elsewhere_of(lent.code);
    claim->rate.own = loan_rate(quanta, elsewhere, limit->rate.ticks_per_unit);
    claim->rate.debt = debt;
    claim->loan = (struct claim_loan){
        .cell = loan_find(worker, claim->party->slot, limit->shape),
        .share = quanta * limit->quantum,
        .used_elsewhere = elsewhere * limit->elsewhere_step,
    };
}

void loan_read(const struct worker *worker, struct claim *claim, uint32_t shape, uint32_t label)
{
    struct cell *cell = loan_find(worker, claim->party->slot, shape);
    uint128 word = cell ? word_load(&cell->word) : 0;
    struct claim_loan *loan = &claim->loan;
    *loan = (struct claim_loan){.cell = cell, .lent = tally_value_in(word, label)};
    if (shape_kind(shape) != KIND_QUOTA)
        loan->share = loan_usable_share(worker, claim->capacity, loan->lent);
    else if (claim->capacity == AMOUNT_MAX)
        loan->share = AMOUNT_MAX;
    else
        loan->share = loan->lent + overdraft_of(worker, claim->capacity);
    if (!cell || tally_label(word) != label)
        return;
    loan->used_elsewhere = amount_least(RELAXED(&cell->loan.used_elsewhere), AMOUNT_MAX);
    /* Holds come and go, so they count only where a trip has just found them in the way. */
    if (shape_kind(shape) == KIND_QUOTA && loan_is_dry(worker, claim, false))
        loan->held_elsewhere = amount_least(RELAXED(&cell->loan.held_elsewhere), AMOUNT_MAX);
}

bool loan_is_dry(const struct worker *worker, const struct claim *claim, bool still)
{
    uint64_t since = worker->trip_began && !still ? worker->trip_began : worker->now;
    return claim->loan.cell && since < atomic_load(&claim->loan.cell->loan.dry_until_ns);
}

static uint64_t own_wait_ns(const struct worker *worker, const struct claim *claim, uint64_t need)
{
    if (claim->limit->kind >= KIND_CONCURRENT || need > claim->loan.share)
        return WAIT_NEVER;
    return claim_wait_for(worker, claim, claim->loan.share - need);
}

struct shortfall loan_shortfall(const struct worker *worker, const struct claim *claim,
                                uint64_t need, bool is_dry)
{
    static const uint8_t reasons[KIND_COUNT] = {0, REASON_RATE, REASON_RATE, REASON_CONCURRENCY,
                                                REASON_QUOTA};
    uint8_t kind = claim->limit->kind;
    uint64_t wait_ns = own_wait_ns(worker, claim, need);
    is_dry &= !RELAXED(&worker->header->is_rebuilding);
    if (is_dry && kind <= KIND_WINDOW) {
        uint64_t room_in_ns = amount_left(RELAXED(&claim->loan.cell->loan.room_at_ns), worker->now);
        wait_ns = amount_least(wait_ns, room_in_ns ? room_in_ns : WAIT_HINT_NS);
    }
    bool is_limited = is_dry || (kind != KIND_QUOTA && need <= claim->loan.share);
    return (struct shortfall){wait_ns == WAIT_NEVER ? WAIT_HINT_NS : wait_ns,
                              is_limited ? reasons[kind] : REASON_UNAVAILABLE, false, false};
}

bool loan_prepare(const struct worker *worker, struct claim *claim)
{
    struct party *party = claim->party;
    uint32_t shape = claim->limit->kind == KIND_QUOTA ? claim->tally.shape : claim->limit->shape;
    if (!claim->loan.cell && party_make_name(worker, party))
        claim->loan.cell =
            table_obtain_cell(worker, party->tier, party->slot, loan_shape_of(shape), 0);
    return claim->loan.cell;
}

/* A kill between the two writes leaves the mark to the daemon's next look at every tier. */
static void mark_wanted(const struct worker *worker, enum tier tier, struct cell *loan)
{
    _Atomic uint8_t *mark = pool_mark_of(worker, tier, POOL_CELLS, loan);
    if (!mark || atomic_load(mark) == MARK_WANTED)
        return;
    atomic_store(mark, MARK_WANTED);
    atomic_fetch_or(&worker->header->wanted_tiers, 1U << tier);
}

void loan_note(const struct worker *worker, enum tier tier, struct cell *loan)
{
    if (loan && !(tally_stamp(word_load(&loan->word)) & LOAN_POLLED))
        mark_wanted(worker, tier, loan);
}

/* It stops writing once the count is full, so a flood of refusals contends for nothing. */
static uint64_t count_call(struct cell *loan, uint64_t need, bool waits)
{
    uint64_t seen = RELAXED(&loan->loan.asked), next;
    do {
        uint64_t most = seen >> ASKED_NEED_SHIFT, calls = seen & ASKED_CALLS_MAX;
        next = (need > most ? need : most) << ASKED_NEED_SHIFT | (seen & ASKED_TRIP) |
               (waits ? ASKED_TRIP : 0) | amount_least(calls + 1, ASKED_CALLS_MAX);
    } while (next != seen && !atomic_compare_exchange_weak(&loan->loan.asked, &seen, next));
    return seen;
}

void loan_ask(const struct worker *worker, const struct claim *claim, uint64_t need, bool waits)
{
    struct cell *loan = claim->loan.cell;
    if (loan && (!(count_call(loan, need, waits) >> ASKED_NEED_SHIFT) || waits))
        mark_wanted(worker, claim->party->tier, loan);
}

void loan_count_seat(struct cell *loan)
{
    count_call(loan, 0, false);
}

void loan_wait(const struct worker *worker, struct cell *loan, uint32_t answers, uint64_t wait_ns)
{
    struct timespec most = {0, (long)wait_ns};
    atomic_fetch_add(&worker->header->bell, 1);
    syscall(SYS_futex, &worker->header->bell, FUTEX_WAKE, 1, NULL, NULL, 0);
    if (wait_ns)
        syscall(SYS_futex, &loan->answers, FUTEX_WAIT, answers, &most, NULL, 0);
}
