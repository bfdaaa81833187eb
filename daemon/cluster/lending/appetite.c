/* How much of a limit a host wants, and when that is worth a word with Redis. */
#include <math.h>

#include "daemon/cluster/lending/stake.h"
#include "proto/tally.h"

/* A key that has been used keeps a part of its limit for this long, to spare it trips. */
#define LINGER_NS (10 * NS_PER_SECOND)
#define QUOTA_LINGER_NS (60 * NS_PER_SECOND)
#define QUOTA_COURTESY 0.01
#define COURTESY 0.5
/* Seconds of demand that are borrowed ahead. */
#define QUOTA_AHEAD 5.0
#define WINDOW_AHEAD 1.0
#define BUCKET_AHEAD 0.25
#define MARGIN 1.5

#define SPACING_NS (3 * NS_PER_MS)
#define QUIET_NS (100 * NS_PER_MS)
#define PAUSE_MOST_NS (60 * NS_PER_SECOND)
/* Keeps the counter's key from expiring. */
#define REFRESH_NS (300 * NS_PER_SECOND)

static bool is_kind(const struct share *share, enum kind kind)
{
    return shape_kind(share->shape) == kind;
}

static uint64_t lingers_until(const struct stake *stake, const struct share *share)
{
    if (!share->has_limit || !stake->demand.last_at)
        return 0;
    return stake->demand.last_at + (is_kind(share, KIND_QUOTA) ? QUOTA_LINGER_NS : LINGER_NS);
}

/* Estimates are refunded only from the share that they were charged to. */
static bool lingers(const struct stake *stake, const struct share *share, uint64_t now)
{
    return now < lingers_until(stake, share) ||
           (is_kind(share, KIND_RATE) && shape_unit(share->shape) != UNIT_REQUESTS &&
            share->has_limit && share->taken && share->amount > share->reserve &&
            now >= stake->pressed_until);
}

bool stake_is_short(const struct stake *stake, const struct stake_terms *terms)
{
    return terms->now < stake->dry_until;
}

bool stake_is_pressing(const struct stake *stake, const struct stake_terms *terms)
{
    return stake_is_short(stake, terms) || terms->now < stake->strained_until;
}

static double wanted_by_kind(const struct stake *stake, const struct share *share,
                             const struct stake_terms *terms, double need)
{
    double pace = stake->demand.per_second, taken = (double)share->taken;
    double drain = (double)share->drain_ns * 1e-9;
    double part = terms->now < stake->pressed_until ? 0 : (double)share->capacity / terms->hosts;
    double ahead;
    switch (shape_kind(share->shape)) {
    case KIND_QUOTA:
        return taken + fmax(fmax(pace * QUOTA_AHEAD, need), part * QUOTA_COURTESY);
    case KIND_WINDOW:
        ahead = fmax(pace * fmin(drain, WINDOW_AHEAD), need);
        return fmax(ahead > 0 ? taken + ahead : 0, part * COURTESY);
    case KIND_RATE:
        /* Where there is not a call's worth for each host, only Redis can pool the refill. */
        if (need == 0 && terms->hosts > FEW_HOSTS &&
            (double)share->capacity < stake->demand.size * terms->hosts)
            return pace * drain * MARGIN;
        ahead = fmax(pace * BUCKET_AHEAD, need);
        return fmax(fmax(pace * drain * MARGIN, taken + ahead), part * COURTESY);
    default:
        ahead = need > 0 ? taken + fmax(taken, need) : 0;
        return fmax(fmax(pace > 0 ? (double)stake->peak * MARGIN : 0, ahead), part * COURTESY);
    }
}

uint64_t stake_want(const struct stake *stake, const struct share *share,
                    const struct stake_terms *terms)
{
    uint64_t least = is_kind(share, KIND_QUOTA) ? share->taken : 0;
    if (!lingers(stake, share, terms->now) || share->capacity == AMOUNT_MAX)
        return least;
    bool needs = stake->trip_began || terms->now < stake->needed_at + 2 * TICK_NS ||
                 stake_is_short(stake, terms);
    double want = wanted_by_kind(stake, share, terms, needs ? (double)stake->need : 0);
    uint64_t amount = wire_amount(needs ? ceil(want) : want);
    amount = needs ? MAX(amount, share->taken + stake->need) : amount;
    amount = (amount + share->step - 1) / share->step * share->step;
    return MAX(MIN(amount, share->capacity), least);
}

/* A whole number, so that Redis can add and subtract it exactly. */
double stake_weight(const struct stake *stake, const struct share *share,
                    const struct stake_terms *terms)
{
    return terms->now < lingers_until(stake, share)
               ? fmin(ceil(demand_weight(&stake->demand, terms->now) * 16), 0x1p42)
               : 0;
}

static bool is_low(const struct stake *stake, const struct share *share, uint64_t want,
                   bool is_new_second)
{
    uint64_t amount = MAX(share->amount, share->reserve), room = amount_left(amount, share->taken);
    return amount < want && room < amount_left(want, share->taken) / 2 &&
           (is_new_second || room < stake->told.room / 2);
}

static bool has_surplus(const struct stake *stake, const struct share *share, uint64_t want,
                        bool is_new_second)
{
    uint64_t held = stake->told.grant + share->reserve;
    uint64_t in_use = is_kind(share, KIND_RATE) ? 0 : share->taken;
    uint64_t keep = MAX(MAX(MIN(share->amount, want), in_use), share->reserve);
    if (keep >= held)
        return false;
    if (stake->told.is_contended && share->amount < held)
        return true;
    uint64_t base = is_kind(share, KIND_QUOTA) ? share->taken : share->reserve;
    return (is_new_second || stake->told.is_contended) && keep - base <= (held - base) / 2;
}

/* Busy counters report as each second begins, so that they share one command. */
static bool has_news(const struct stake *stake, const struct share *share,
                     const struct stake_terms *terms, bool is_new_second)
{
    bool has_changed = share->used != stake->told.used || share->taken != stake->told.taken;
    double weight = stake_weight(stake, share, terms), told = stake->told.weight;
    bool has_shifted = weight > 2 * told || 2 * weight < told;
    if (has_shifted && (stake->told.is_contended || stake->told.is_short))
        return true;
    if (is_kind(share, KIND_QUOTA) && has_changed && terms->now >= stake->changed_at + QUIET_NS)
        return true;
    bool is_over =
        !lingers(stake, share, terms->now) && (told > 0 || (has_changed && !share->taken));
    return is_new_second && (is_over || stake->demand.last_at > stake->told.at ||
                             (has_changed && is_kind(share, KIND_QUOTA)));
}

/* The smaller a host's part of a limit, the less often it speaks of it. */
static uint64_t spacing_ns(const struct share *share, const struct stake_terms *terms)
{
    uint64_t parts = MIN(terms->hosts, share->capacity / MAX(share->amount, 1));
    return MIN(amount_left(parts, FEW_HOSTS) * SPACING_NS, NS_PER_SECOND);
}

enum urgency stake_urgency(const struct stake *stake, const struct share *share,
                           const struct stake_terms *terms)
{
    uint64_t now = terms->now;
    if (stake->recall != stake->heard &&
        (stake->trip_began || now >= stake->needed_at + FRESH_NS || stake_is_short(stake, terms)))
        return URGENCY_TRIP;
    if (stake->trip_began)
        return stake->must_tell || now >= stake->told.at + TICK_NS ? URGENCY_TRIP : URGENCY_NONE;
    if (stake->must_tell || !stake->told.at || stake->told.capacity != share->capacity ||
        now >= stake->told.at + REFRESH_NS ||
        (is_kind(share, KIND_RATE) && share->taken && !share->amount))
        return URGENCY_ROUTINE;
    if (now < stake->told.at + spacing_ns(share, terms))
        return URGENCY_NONE;
    if (stake->passed_on > 0 || stake->is_offered ||
        stake->told.is_short != stake_is_pressing(stake, terms))
        return URGENCY_ROUTINE;
    if (now < stake->told.at + TICK_NS / 2)
        return URGENCY_NONE;
    bool is_new_second = now / NS_PER_SECOND != stake->told.at / NS_PER_SECOND;
    uint64_t want = stake_want(stake, share, terms);
    return (!stake->told.is_short && is_low(stake, share, want, is_new_second)) ||
                   has_surplus(stake, share, want, is_new_second) ||
                   has_news(stake, share, terms, is_new_second)
               ? URGENCY_ROUTINE
               : URGENCY_NONE;
}

/* A bucket's debt in Redis is remembered until it is repaid, in case Redis loses it. */
bool stake_is_settled(const struct stake *stake, const struct share *share,
                      const struct stake_terms *terms)
{
    bool is_quota = is_kind(share, KIND_QUOTA);
    return stake->told.at && !stake->must_tell && !stake->trip_began && stake->passed_on == 0 &&
           !lingers(stake, share, terms->now) && terms->now >= stake->repaid_at &&
           stake->told.weight == 0 && !stake->told.is_short && stake->told.used == share->used &&
           share->taken == (is_quota ? share->used : 0) && stake->told.grant <= share->taken &&
           share->amount <= MAX(share->taken, share->reserve);
}

uint64_t stake_pause_ns(const struct stake *stake, const struct share *share,
                        const struct stake_terms *terms)
{
    uint64_t now = terms->now, idle_ns = now - MAX(stake->demand.last_at, stake->changed_at);
    bool is_busy = stake->demand.per_second * QUIET_NS * 1e-9 >= stake->demand.size;
    if (stake->recall != stake->heard && !terms->is_cut_off)
        return FRESH_NS;
    if (is_busy || stake->trip_began || stake_is_short(stake, terms) ||
        (stake->told.is_contended && stake->told.grant && idle_ns < LINGER_NS))
        return TICK_NS;
    if (share->is_polled || idle_ns < 2 * NS_PER_SECOND)
        return CLAMP(idle_ns, QUIET_NS, NS_PER_SECOND);
    /* Workers mark a quota when they take from it, but not when they settle. */
    if (is_kind(share, KIND_QUOTA))
        return share->taken != share->used
                   ? NS_PER_SECOND / 2
                   : MAX(amount_left(lingers_until(stake, share), now), NS_PER_SECOND);
    uint64_t pause_ns = lingers(stake, share, now) ? 0
                        : share->taken             ? share->frees_in_ns
                                                   : amount_left(stake->repaid_at, now);
    return CLAMP(pause_ns, NS_PER_SECOND, PAUSE_MOST_NS);
}
