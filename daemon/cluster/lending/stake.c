/* Keeps a stake in step with its share and with Redis. A share is lowered before Redis hears of it,
 * and raised only after Redis has answered, so whatever is lost on the way, Redis has the host down
 * for at least what it can use. */
#include "daemon/cluster/lending/stake.h"

#include <math.h>

#include "proto/loan.h"

/* After this many failed trips in a row, workers are refused without one. */
enum { FAILURES_MAX = 3 };
/* A limit is all but used up when a call, and what other hosts have idle, are under one such part.
 */
enum { STRAIN_PARTS = 20 };
/* A host that was short of seats is deserted when no call comes while one such part of them
 * empties. */
enum { DESERTED_PARTS = 8, DESERTED_SEATS_LEAST = 8 };
#define DRY_NS (200 * NS_PER_MS)
#define STRAIN_GAP_NS (250 * NS_PER_MS)
#define STRAINED_NS (2 * NS_PER_SECOND)
#define PRESSED_NS (10 * NS_PER_SECOND)
#define TURN_NS NS_PER_SECOND

#define DAY_MS 86400e3
#define LIFETIME_TTL_MS (400 * DAY_MS)
#define CLOSED_PERIOD_TTL_MS (2 * DAY_MS)
#define IDLE_TTL_MS 600e3

/* Lua's numbers are exact up to 2^53, and above that in multiples of 16. */
enum { COARSE_GRAIN = 16, COARSE_MARGIN = 1 << 16 };
#define EXACT_MOST (UINT64_C(1) << 52)

static enum kind kind_of(const struct share *share)
{
    return shape_kind(share->shape);
}

static void note_standing(struct stake *stake, const struct share *share, uint64_t now)
{
    stake->progress = share->progress;
    stake->debt = share->debt;
    stake->quanta = share->amount / share->step;
    stake->looked_at = now;
}

void stake_start(struct stake *stake, const struct share *share, const struct stake_terms *terms)
{
    *stake = (struct stake){.name = wire_name(&share->key, share->shape, share->ends_at),
                            .ends_at = share->ends_at,
                            .changed_at = terms->now};
    /* An earlier daemon knew how much of that was Redis's own debt, so all of it may have been. */
    if (kind_of(share) == KIND_RATE && share->used_elsewhere) {
        stake->told.unlent_debt = (double)share->used_elsewhere + 1; /* it was rounded down */
        stake->repaid_at = terms->now + share->drain_ns;
    }
    demand_start(&stake->demand, terms->now);
    note_standing(stake, share, terms->now);
    /* What an earlier daemon had yet to pass on went with it. Only a rebuild goes by this. */
    if (kind_of(share) == KIND_RATE)
        stake->passed_on = (double)amount_left(share->most_lent, share->amount);
}

/* Once its loan has lapsed, a worker cuts a bucket down to the reserve, and the debt in proportion.
 * The part that is left is at least as deep in debt as the rest would be, unless it had refunds. */
static double debt_shed(const struct stake *stake, const struct share *share)
{
    if (kind_of(share) != KIND_RATE || !share->has_limit)
        return 0;
    double depth = share->amount ? share->debt / (double)share->amount : 1;
    return (double)amount_left(stake->quanta * share->step, share->amount) *
           (shape_unit(share->shape) == UNIT_REQUESTS ? depth : fmax(depth, 1));
}

/* A bucket that may have been full in between shows only bounds. The lower is its debt. */
static double units_taken(const struct stake *stake, const struct share *share, uint64_t now)
{
    if (share->progress == stake->progress || kind_of(share) == KIND_CONCURRENT)
        return 0;
    if (kind_of(share) != KIND_RATE) {
        bool has_restarted = kind_of(share) == KIND_WINDOW && share->progress < stake->progress;
        return (double)(has_restarted ? MIN(share->taken, share->progress)
                                      : amount_left(share->progress, stake->progress));
    }
    double refill =
        (double)share->amount * (double)(now - stake->looked_at) / (double)MAX(share->drain_ns, 1);
    double most = fmax(share->debt - stake->debt + refill, 0);
    return stake->debt >= refill ? most : (most + share->debt) / 2;
}

static void end_trip(struct stake *stake, struct share *share)
{
    if (stake->is_awaited)
        share_answer(share);
    stake->trip_began = 0;
    stake->recalled = 0;
    stake->is_awaited = false;
}

static void set_dry(struct stake *stake, struct share *share, uint64_t until)
{
    stake->dry_until = until;
    share_set_dry(share, until);
}

static bool has_room(const struct stake *stake, const struct share *share)
{
    return share->taken + stake->need <= MAX(share->amount, share->reserve);
}

/* On a busy limit that is all but used up, each trip wins one call's room, from another host or
 * from the refill meanwhile. Such trips need never fail, but they pace the workers and flood Redis.
 */
static void note_strain(struct stake *stake, const struct ask *ask, const struct answer *answer,
                        uint64_t now)
{
    bool is_used_up = ask->kind != KIND_QUOTA && ask->need * STRAIN_PARTS <= ask->capacity &&
                      answer->idle * STRAIN_PARTS < ask->capacity;
    if (answer->ceiling >= ask->want) {
        stake->strains = 0;
        stake->strained_until = 0;
    } else if (ask->is_trip && !ask->recalled && is_used_up) {
        stake->strains = now < stake->strain_at + STRAIN_GAP_NS ? stake->strains + 1 : 1;
        stake->strain_at = now;
        stake->strained_until = stake->strains >= FAILURES_MAX ? now + STRAINED_NS : 0;
    }
}

/* A call that did not wait was in shadow, or refused anyway; those are followed up once a second.
 */
static void note_need(struct stake *stake, struct share *share, struct share_calls calls,
                      const struct stake_terms *terms)
{
    uint64_t now = terms->now;
    stake->need = stake->trip_began ? MAX(stake->need, calls.need) : calls.need;
    stake->needed_at = now;
    stake->demand.size = (double)calls.need;
    stake->is_awaited |= calls.waits;
    bool is_strained = now < stake->strained_until && !has_room(stake, share);
    stake->strained_until = is_strained ? now + STRAINED_NS : stake->strained_until;
    if (stake_is_short(stake, terms) || is_strained) {
        set_dry(stake, share, now + DRY_NS);
        end_trip(stake, share);
    } else if (has_room(stake, share)) {
        end_trip(stake, share);
    } else if (!stake->trip_began && (calls.waits || now >= stake->failed_at + NS_PER_SECOND)) {
        stake->trip_began = now;
        stake->must_tell = true;
    }
}

/* A host whose callers have gone elsewhere must not sit on their seats until its pace shows it. */
static void note_desertion(struct stake *stake, struct share *share, uint64_t now)
{
    uint64_t empty = amount_left(stake->told.taken, share->taken);
    if (kind_of(share) != KIND_CONCURRENT || now >= stake->dry_until ||
        empty < MAX(share->amount / DESERTED_PARTS, DESERTED_SEATS_LEAST))
        return;
    set_dry(stake, share, 0);
    stake->demand.per_second = stake->demand.recent = 0;
}

/* A new period is another counter. One whose end has moved must not bring its old loan along. */
static void begin_period(struct stake *stake, struct share *share)
{
    share_lower(share, 0, false);
    set_dry(stake, share, 0);
    stake->name = wire_name(&share->key, share->shape, share->ends_at);
    stake->ends_at = share->ends_at;
    stake->progress = share->progress;
    stake->recall = stake->heard = stake->recalled = 0;
    stake->must_tell = true;
    memset(&stake->told, 0, sizeof stake->told);
}

void stake_look(struct stake *stake, struct share *share, const struct stake_terms *terms)
{
    uint64_t now = terms->now;
    if (share->ends_at != stake->ends_at)
        begin_period(stake, share);
    stake->passed_on += debt_shed(stake, share);
    struct share_calls calls = share_take_calls(share);
    if (calls.need)
        note_need(stake, share, calls, terms);
    else if (!calls.count)
        note_desertion(stake, share, now);
    if (terms->is_cut_off)
        end_trip(stake, share);
    if (share->progress != stake->progress)
        stake->changed_at = now;
    double calls_units = (double)calls.count * (double)MAX(calls.need, 1);
    demand_add(&stake->demand, units_taken(stake, share, now) + calls_units, now);
    bool is_new_second = now / NS_PER_SECOND != stake->looked_at / NS_PER_SECOND;
    stake->peak = MAX(is_new_second ? stake->peak * 3 / 4 : stake->peak, share->taken);
    note_standing(stake, share, now);
}

void stake_cut_back(struct stake *stake, struct share *share, bool has_lapsed)
{
    if (kind_of(share) == KIND_QUOTA)
        return;
    stake->passed_on +=
        share_lower(share, has_lapsed ? 0 : stake->told.grant + share->reserve, false);
    stake->must_tell = true;
    note_standing(stake, share, stake->looked_at);
}

static uint64_t grain_of(const struct share *share)
{
    return share->capacity > EXACT_MOST && share->capacity < AMOUNT_MAX ? COARSE_GRAIN : 1;
}

static double rounded_up(const struct share *share, uint64_t amount)
{
    uint64_t grain = grain_of(share), grains = (amount + grain - 1) / grain;
    return (double)(grains * grain);
}

static double lendable(const struct share *share, const struct stake_terms *terms)
{
    uint64_t kept =
        kind_of(share) == KIND_QUOTA
            ? (grain_of(share) > 1 ? COARSE_MARGIN : 0)
            : loan_reserve_of(share->capacity + share->step - 1, terms->pool_per_million);
    uint64_t amount = amount_left(share->capacity, kept);
    return (double)(amount - amount % MAX(share->step, grain_of(share)));
}

/* Redis believes a bucket's debt only from a host that knows what it was lent, so a new daemon
 * first learns that. */
static void give_back(struct stake *stake, struct share *share, const struct stake_terms *terms)
{
    if (kind_of(share) == KIND_RATE && !stake->told.at && share->has_limit)
        return;
    if (stake->recall != stake->heard) {
        stake->heard = stake->recall;
        stake->pressed_until = terms->now + PRESSED_NS;
        if (!stake_is_short(stake, terms))
            stake->passed_on += share_lower(
                share, amount_left(share->amount, stake->recall_need + share->step - 1), true);
    }
    uint64_t want = stake_want(stake, share, terms);
    uint64_t base = kind_of(share) == KIND_QUOTA ? share->taken : 0;
    /* It is not worth giving back a little that may be wanted again. */
    bool is_close = !stake->told.is_contended && want > base &&
                    amount_left(share->amount, base) < 2 * (want - base);
    stake->passed_on += share_lower(share, is_close ? share->amount : want, false);
    note_standing(stake, share, terms->now);
}

static double seen_for_rebuild(const struct stake *stake, const struct share *share, uint64_t now)
{
    if (kind_of(share) == KIND_QUOTA)
        return (double)(share->used + share->used_elsewhere);
    double left = (double)amount_left(stake->repaid_at, now) / (double)MAX(share->drain_ns, 1);
    return stake->told.unlent_debt * fmin(left, 1);
}

static void describe_counter(const struct share *share, const struct stake_terms *terms,
                             struct ask *ask)
{
    uint64_t drain_ns = kind_of(share) == KIND_CONCURRENT ? terms->seats_lapse_ns : share->drain_ns;
    ask->kind = kind_of(share);
    ask->capacity = lendable(share, terms);
    ask->step = (double)MAX(share->step, grain_of(share));
    ask->drain = (double)drain_ns / NS_PER_MS;
    ask->ttl =
        kind_of(share) != KIND_QUOTA ? ceil(ask->drain) + IDLE_TTL_MS
        : share->ends_at == FOREVER
            ? LIFETIME_TTL_MS
            : (double)amount_left(share->ends_at, terms->unix_seconds) * 1e3 + CLOSED_PERIOD_TTL_MS;
    ask->used = rounded_up(share, share->used);
    ask->taken = rounded_up(share, share->taken) - (double)share->reserve;
    ask->frees_in = (double)share->frees_in_ns / NS_PER_MS;
}

void stake_ask(struct stake *stake, struct share *share, const struct stake_terms *terms,
               struct counter_name *name, struct ask *ask)
{
    stake->must_tell = stake->is_offered = false;
    if (share->follows_first_use && !stake->agrees_on_first_use) {
        *name = wire_name(&share->key, 0, 0);
        *ask = (struct ask){.kind = KIND_FIRST_USE,
                            .used = share->first_use_at ? share->first_use_at : terms->unix_seconds,
                            .seen = share->first_use_at,
                            .ttl = LIFETIME_TTL_MS};
        return;
    }
    give_back(stake, share, terms);
    bool is_short = stake_is_short(stake, terms);
    uint64_t need = stake->trip_began || is_short ? stake->need : 0;
    uint64_t in_use = kind_of(share) == KIND_RATE ? 0 : share->taken;
    *name = stake->name;
    *ask = (struct ask){
        .had = stake->told.at && share->has_limit ? (double)stake->told.grant : -1,
        .keep = rounded_up(share, amount_left(MAX(share->amount, in_use), share->reserve)),
        .passed_on = stake->passed_on,
        .weight = stake_weight(stake, share, terms),
        .need = rounded_up(share, need),
        .size = (double)amount_left(need, share->reserve),
        .is_short = stake_is_pressing(stake, terms),
        .is_trip = stake->trip_began != 0,
        .may_yield = stake->held_since && terms->now >= stake->held_since + TURN_NS,
        .heard = stake->heard,
        .recalled = stake->recalled,
        .seen = stake->owes_report || kind_of(share) == KIND_RATE
                    ? seen_for_rebuild(stake, share, terms->now)
                    : 0,
    };
    describe_counter(share, terms, ask);
    uint64_t want = MAX(stake_want(stake, share, terms), share->amount);
    ask->want = fmax(rounded_up(share, amount_left(want, share->reserve)),
                     need ? fmin(ask->taken + ask->need, ask->capacity) : 0);
}

static void take_loan(struct stake *stake, struct share *share, const struct ask *ask,
                      const struct answer *answer)
{
    uint64_t usable = wire_amount(answer->ceiling) + share->reserve;
    if (kind_of(share) == KIND_RATE && (answer->grant > ask->keep || answer->debt > 0))
        share_raise(share, wire_amount(answer->grant) + share->reserve,
                    fmin(fmax(answer->debt, 0), AMOUNT_MAX));
    /* While Redis lends nothing, an overdraft must not turn into a loan. */
    else if (kind_of(share) != KIND_RATE && !answer->is_blocked)
        share_raise(share, usable, 0);
    if (!answer->is_blocked)
        stake->passed_on += share_lower(share, usable, false);
}

static void note_told(struct stake *stake, const struct share *share, const struct ask *ask,
                      const struct answer *answer, uint64_t now)
{
    uint64_t grant = wire_amount(answer->grant), grain = grain_of(share);
    bool is_exact = fabs(ask->used - (double)share->used) < (double)grain;
    stake->held_since = !grant ? 0 : stake->held_since ? stake->held_since : now;
    stake->told.at = now;
    stake->told.used = is_exact ? share->used : wire_amount(ask->used);
    stake->told.taken = is_exact && ask->taken == ask->used
                            ? share->used
                            : wire_amount(ask->taken + (double)share->reserve);
    stake->told.grant = is_exact && answer->grant == ask->used ? share->used : grant;
    stake->told.capacity = share->capacity;
    stake->told.room = amount_left(share->amount, share->taken);
    stake->told.weight = ask->weight;
    stake->told.is_short = answer->is_short > 0;
    stake->told.is_contended = answer->is_contended > 0;
    stake->told.unlent_debt = answer->unlent_debt;
    stake->repaid_at = answer->unlent_debt > 0 ? now + share->drain_ns : 0;
    stake->owes_report = false;
}

/* Where others are holding room, or a quota is simply spent, workers go on asking. */
static void fail_trip(struct stake *stake, struct share *share, const struct answer *answer,
                      uint64_t now)
{
    stake->failures = now < stake->failed_at + NS_PER_SECOND ? stake->failures + 1 : 1;
    stake->failed_at = now;
    bool is_lasting = stake->failures >= FAILURES_MAX || !stake->is_awaited;
    if (answer->is_short || answer->is_blocked)
        set_dry(stake, share, is_lasting ? now + DRY_NS : now);
    end_trip(stake, share);
}

static void follow_trip(struct stake *stake, struct share *share, const struct ask *ask,
                        const struct answer *answer, const struct stake_terms *terms)
{
    uint64_t now = terms->now;
    if (!answer->is_short && !answer->is_blocked && stake->dry_until > now)
        set_dry(stake, share, 0);
    if (!stake->trip_began || !ask->is_trip)
        return;
    stake->recalled = answer->recalled;
    bool is_in_time = now < stake->trip_began + RECALL_NS && answer->recalled > 0;
    if (has_room(stake, share) ||
        (!answer->is_short && ask->taken + ask->need <= answer->ceiling)) {
        stake->needed_at = now;
        end_trip(stake, share);
    } else if (is_in_time && answer->awaited == 0 && answer->idle >= ask->need) {
        /* Among many hosts recalls are spaced, and asking again at once would only spin. */
        stake->recalled = 0;
        stake->must_tell |= ask->recalled > 0 || terms->hosts <= FEW_HOSTS;
    } else if (!is_in_time || answer->awaited == 0) {
        fail_trip(stake, share, answer, now);
    }
}

static void agree_on_first_use(struct stake *stake, struct share *share,
                               const struct answer *answer, uint64_t now)
{
    if (answer->is_blocked) {
        stake->told.at = now;
        stake->told.capacity = share->capacity;
        stake->owes_report = false;
        fail_trip(stake, share, answer, now);
        return;
    }
    share_set_first_use(share, (uint32_t)MIN(wire_amount(answer->grant), FOREVER));
    stake->agrees_on_first_use = stake->must_tell = true;
}

void stake_answer(struct stake *stake, struct share *share, const struct stake_terms *terms,
                  const struct ask *ask, const struct answer *answer, bool has_lapsed)
{
    uint64_t now = terms->now;
    if (ask->kind == KIND_FIRST_USE) {
        agree_on_first_use(stake, share, answer, now);
        return;
    }
    stake->passed_on = fmax(stake->passed_on - ask->passed_on, 0);
    if (has_lapsed && kind_of(share) != KIND_QUOTA)
        stake->passed_on += answer->debt;
    else
        take_loan(stake, share, ask, answer);
    uint64_t used = wire_amount(answer->used);
    bool is_partial = answer->is_blocked && kind_of(share) == KIND_QUOTA;
    share_hear(share, (struct share_news){is_partial ? MAX(used, share->used_elsewhere) : used,
                                          wire_amount(answer->held),
                                          wire_amount(ceil(answer->room_in * NS_PER_MS))});
    note_standing(stake, share, now);
    note_told(stake, share, ask, answer, now);
    if (answer->recall > 0) {
        stake->recall = answer->recall;
        stake->recall_need = wire_amount(answer->recall_need);
    }
    note_strain(stake, ask, answer, now);
    follow_trip(stake, share, ask, answer, terms);
}

/* A notice of room reaches every host that is short, so the more hosts, the less often each asks.
 */
uint64_t stake_hear(struct stake *stake, const struct notice *notice,
                    const struct stake_terms *terms)
{
    if (notice->need > 0 && stake->told.grant) {
        stake->recall = notice->recall;
        stake->recall_need = wire_amount(notice->need);
        return terms->now;
    }
    if (notice->need > 0 || !(stake->trip_began || stake->told.is_short))
        return UINT64_MAX;
    stake->must_tell |= stake->trip_began != 0;
    stake->is_offered = true;
    return stake->trip_began ? terms->now : stake->told.at + terms->hosts * NS_PER_MS;
}
