/* Reads, charges and refunds sliding windows. */
#include "client/engine/window.h"

#include "client/engine/pool.h"
#include "proto/tally.h"

enum {
    TICK_SHIFT = 6, /* expiries count 64 ns */
    TICKS_PER_MS = 1000000 >> TICK_SHIFT,
    COARSE_ENTRIES = 50,
    TOTAL_BITS = 54,
};
#define TOTAL_MASK ((UINT64_C(1) << TOTAL_BITS) - 1)

union entry {
    uint128 bits;
    struct {
        uint64_t total : TOTAL_BITS; /* wraps */
        uint64_t number_low : 10;
        uint64_t expiry : 53;
        uint64_t number_high : 6;
        uint64_t wrapped : 1; /* number 0 is not the first since the window was last empty */
        uint64_t rings : 3;   /* how many levels are in use; closed entries go to the last */
        uint64_t closed : 1;  /* it takes no more charges, and may not be in the ring yet */
    };
};

static uint16_t number_of(union entry entry)
{
    return (uint16_t)(entry.number_high << 10 | entry.number_low);
}

static bool has_expired(union entry entry, uint64_t now)
{
    return entry.expiry <= now >> TICK_SHIFT;
}

static uint32_t ring_room(unsigned rings)
{
    return rings && rings <= RING_LEVELS ? ring_entries(rings - 1) : 0;
}

static shared_word *ring_word(const struct worker *worker, struct cell *cell, unsigned level,
                              uint16_t number)
{
    if (level >= RING_LEVELS)
        return NULL;
    segment_ref ref = atomic_load_explicit(&cell->window.rings[level], memory_order_acquire);
    shared_word *ring = worker_block(worker, ref, pool_block_bytes(POOL_RINGS + level));
    return ring ? &ring[number & (ring_entries(level) - 1)] : NULL;
}

/* The word of the entry `age` places before the newest, or NULL if it has been overwritten. */
static inline shared_word *find_entry(const struct worker *worker, struct cell *cell,
                                      union entry newest, uint32_t age, union entry *entry)
{
    uint16_t number = (uint16_t)(number_of(newest) - age);
    if (!newest.wrapped && age > number_of(newest))
        return NULL;
    for (unsigned level = newest.rings; level--;) {
        shared_word *word = ring_word(worker, cell, level, number);
        entry->bits = word ? word_load(word) : 0;
        if (entry->closed && number_of(*entry) == number && entry->expiry < newest.expiry)
            return word;
    }
    return NULL;
}

static bool is_live(const struct worker *worker, struct cell *cell, union entry newest,
                    uint32_t age)
{
    union entry entry;
    return age == 0 ||
           (find_entry(worker, cell, newest, age, &entry) && !has_expired(entry, worker->now));
}

static uint32_t count_live(const struct worker *worker, struct cell *cell, union entry newest)
{
    uint32_t low = 1, high = ring_room(newest.rings) + 1;
    uint32_t guess = (uint16_t)(number_of(newest) - atomic_load_explicit(&cell->window.base_hint,
                                                                         memory_order_relaxed));
    /* Ages below `low` are live, and `high` is not. The base seldom moves by more than one. */
    for (unsigned tries = 0; low < high; tries++, guess--) {
        uint32_t age = tries < 3 && guess >= low && guess < high ? guess : (low + high) / 2;
        if (is_live(worker, cell, newest, age))
            low = age + 1;
        else
            high = age;
    }
    return low;
}

/* The total that has left the window. A ring keeps its last expired entry, so if that is missing
 * our clock is behind the writer's, and the oldest that is left has expired. */
static uint64_t base_total(const struct worker *worker, struct cell *cell, union entry newest,
                           uint32_t *live)
{
    union entry base;
    if (!newest.wrapped && *live > number_of(newest))
        return 0;
    if (find_entry(worker, cell, newest, *live, &base))
        return base.total;
    return *live > 1 && find_entry(worker, cell, newest, --*live, &base) ? base.total : 0;
}

/* Most readings find the base where it was: the entry after it is live, and it has expired or is
 * the empty start. */
ALWAYS_INLINE bool read_at_hint(const struct worker *worker, struct cell *cell, union entry newest,
                                struct window_reading *reading)
{
    uint16_t base = (uint16_t)atomic_load_explicit(&cell->window.base_hint, memory_order_relaxed);
    uint16_t live = (uint16_t)(number_of(newest) - base);
    union entry entry = {.bits = 0};
    if (live == 0 || !is_live(worker, cell, newest, live - 1U))
        return false;
    if ((newest.wrapped || live <= number_of(newest)) &&
        !(find_entry(worker, cell, newest, live, &entry) && has_expired(entry, worker->now)))
        return false;
    *reading =
        (struct window_reading){newest.bits, (newest.total - entry.total) & TOTAL_MASK, live};
    return (union entry){.bits = word_load(&cell->word)}.expiry == newest.expiry;
}

__attribute__((noinline)) static void read_by_search(const struct worker *worker, struct cell *cell,
                                                     struct window_reading *reading)
{
    union entry newest = {.bits = word_load(&cell->word)};
    for (unsigned tries = 0;; tries++) {
        *reading = (struct window_reading){.word = newest.bits};
        if (has_expired(newest, worker->now))
            return;
        reading->live = count_live(worker, cell, newest);
        uint64_t base = base_total(worker, cell, newest, &reading->live);
        reading->used = (newest.total - base) & TOTAL_MASK;
        /* The ring was read as this entry left it only if no other has followed. */
        union entry again = {.bits = word_load(&cell->word)};
        if (again.expiry == newest.expiry || tries == WALK_MAX)
            return;
        newest = again;
    }
}

void window_read(const struct worker *worker, struct cell *cell, struct window_reading *reading)
{
    union entry newest = {.bits = cell ? word_load(&cell->word) : 0};
    if (has_expired(newest, worker->now))
        *reading = (struct window_reading){.word = newest.bits};
    else if (!newest.wrapped && number_of(newest) == 0)
        *reading = (struct window_reading){newest.bits, newest.total, 1};
    else if (!read_at_hint(worker, cell, newest, reading))
        read_by_search(worker, cell, reading);
}

uint64_t window_empty_at(uint128 word)
{
    return (uint64_t)(union entry){.bits = word}.expiry << TICK_SHIFT;
}

uint64_t window_total(uint128 word)
{
    return (union entry){.bits = word}.total;
}

uint64_t window_time_of(const struct worker *worker, struct cell *cell,
                        const struct window_reading *reading, uint64_t used)
{
    union entry newest = {.bits = reading->word}, best = newest, entry;
    /* Find the oldest entry after which no more than `used` was taken: usually the very oldest. */
    for (uint32_t low = 1, high = reading->live; low < high;) {
        uint32_t age = high == reading->live ? high - 1 : (low + high) / 2;
        if (find_entry(worker, cell, newest, age, &entry) &&
            ((uint64_t)(newest.total - entry.total) & TOTAL_MASK) <= used) {
            best = entry;
            low = age + 1;
        } else {
            high = age;
        }
    }
    return window_empty_at(best.bits);
}

static bool obtain_ring(const struct worker *worker, enum tier tier, struct cell *cell,
                        unsigned level)
{
    if (level >= RING_LEVELS)
        return false;
    if (atomic_load(&cell->window.rings[level]))
        return true;
    uint64_t hash = worker_ref(worker, cell) * UINT64_C(0x9e3779b97f4a7c15);
    void *ring = pool_claim(worker, tier, POOL_RINGS + level, hash, MARK_TAKEN, false);
    segment_ref none = 0;
    if (ring && !atomic_compare_exchange_strong(&cell->window.rings[level], &none,
                                                worker_ref(worker, ring)))
        pool_free(worker, tier, POOL_RINGS + level, ring);
    return ring;
}

/* How many levels of ring the newest entry needs in order to close, or 0 if it cannot. */
static unsigned rings_to_close(const struct worker *worker, enum tier tier, struct cell *cell,
                               union entry newest, uint32_t live)
{
    bool has_base = newest.wrapped || live <= number_of(newest);
    if (live + has_base <= ring_room(newest.rings))
        return newest.rings;
    return obtain_ring(worker, tier, cell, newest.rings) ? newest.rings + 1U : 0;
}

/* Copies a closed entry to the ring and returns the entry to follow it. Anyone may, so a kill after
 * the close holds no one up; expiries only rise, so a latecomer overwrites nothing newer. */
static union entry file_closed(const struct worker *worker, struct cell *cell, union entry closed)
{
    uint16_t number = number_of(closed);
    shared_word *word = closed.rings ? ring_word(worker, cell, closed.rings - 1U, number) : NULL;
    union entry there = {.bits = word ? word_load(word) : 0};
    while (word && there.expiry < closed.expiry && !word_swap(word, &there.bits, closed.bits))
        continue;

    union entry next = closed;
    next.closed = 0;
    next.expiry++;
    next.wrapped |= ++number == 0;
    next.number_low = number & 1023;
    next.number_high = number >> 10;
    return next;
}

/* A window that is outgrowing its ring, and can get no larger one, spreads the last quarter of the
 * ring over its whole length. */
__attribute__((noinline)) static uint64_t
expiry_of_new_entry(const struct worker *worker, enum tier tier, struct cell *cell, unsigned rings,
                    uint32_t live, uint32_t exact_amount, uint64_t needed)
{
    uint64_t length_ns = cell->window.length_ns;
    uint32_t room = ring_room(rings), spare = room / 4;
    if (!exact_amount)
        return needed + amount_left(length_ns / COARSE_ENTRIES >> TICK_SHIFT, 1);
    if (room >= COARSE_ENTRIES && exact_amount >= room && live + spare >= room &&
        !obtain_ring(worker, tier, cell, rings))
        return needed + (length_ns / spare >> TICK_SHIFT);
    if (length_ns < COARSE_ENTRIES * NS_PER_MS)
        return needed;
    return (needed + TICKS_PER_MS - 1) / TICKS_PER_MS * TICKS_PER_MS;
}

/* Makes the entry that follows `*seen`, closing that one if it must. Fails on a lost race. */
__attribute__((noinline)) static bool open_entry(const struct worker *worker, enum tier tier,
                                                 struct cell *cell, uint32_t live,
                                                 union entry *seen, union entry *next)
{
    unsigned rings;
    if (live == 0) {
        *next = (union entry){.bits = 0};
        next->rings = seen->rings;
    } else if (seen->closed) {
        *next = file_closed(worker, cell, *seen);
    } else if ((rings = rings_to_close(worker, tier, cell, *seen, live))) {
        next->rings = rings;
        next->closed = 1;
        if (!word_swap(&cell->word, &seen->bits, next->bits))
            return false;
        *seen = *next;
        *next = file_closed(worker, cell, *seen);
    }
    uint16_t base = (uint16_t)(live ? number_of(*seen) - live : UINT16_MAX);
    atomic_store_explicit(&cell->window.base_hint, base, memory_order_relaxed);
    return true;
}

bool window_try_charge(const struct worker *worker, enum tier tier, struct cell *cell,
                       struct window_reading *reading, uint64_t amount, uint32_t exact_amount,
                       struct window_receipt *receipt)
{
    uint64_t length_ns = cell->window.length_ns;
    uint64_t needed = (worker->now + length_ns + (1 << TICK_SHIFT) - 1) >> TICK_SHIFT;
    union entry seen = {.bits = reading->word}, next = seen;
    if (unlikely(seen.expiry < needed || seen.closed)) {
        union entry last = seen, opened = seen;
        if (!open_entry(worker, tier, cell, reading->live, &last, &opened))
            return false;
        seen = last;
        next = opened;
        if (next.expiry < needed)
            next.expiry = expiry_of_new_entry(worker, tier, cell, next.rings, reading->live,
                                              exact_amount, needed);
    }
    next.total += amount;
    if (!word_swap(&cell->word, &seen.bits, next.bits))
        return false;
    reading->word = next.bits;
    *receipt = (struct window_receipt){next.expiry, number_of(next)};
    return true;
}

void window_force_charge(const struct worker *worker, enum tier tier, struct cell *cell,
                         uint64_t amount)
{
    struct window_reading reading;
    struct window_receipt receipt;
    do
        window_read(worker, cell, &reading);
    while (!window_try_charge(worker, tier, cell, &reading,
                              amount_least(amount, amount_left(TOTAL_MASK / 2, reading.used)), 0,
                              &receipt));
}

/* Takes the amount off each total from its own entry on, which moves it later one entry at a time,
 * and then off the newest. A kill on the way leaves it counted for a little longer. */
void window_refund(const struct worker *worker, struct cell *cell, struct window_receipt receipt,
                   uint64_t amount)
{
    uint16_t number = (uint16_t)receipt.number;
    uint64_t moved_past = 0; /* the expiry of the last entry that it has left */
    for (unsigned steps = 0; steps < WALK_MAX; steps++) {
        union entry newest = {.bits = word_load(&cell->word)}, entry = newest;
        uint16_t age = (uint16_t)(number_of(newest) - number);
        shared_word *word = age ? find_entry(worker, cell, newest, age, &entry) : &cell->word;
        /* Numbers start again once a window has been empty, so expiries must vouch for them. */
        union entry before;
        bool ours = moved_past ? find_entry(worker, cell, newest, age + 1U, &before) &&
                                     before.expiry == moved_past
                               : entry.expiry == receipt.expiry && !has_expired(entry, worker->now);
        if (!word || !ours)
            return;
        if (age == 0 && newest.closed) {
            word_swap(word, &newest.bits, file_closed(worker, cell, newest).bits);
            continue;
        }
        union entry lowered = entry;
        lowered.total -= amount;
        if (!word_swap(word, &entry.bits, lowered.bits))
            continue;
        if (age == 0)
            return;
        moved_past = lowered.expiry;
        number++;
    }
}

void window_clear(struct cell *cell)
{
    union entry seen = {.bits = word_load(&cell->word)}, empty = {.bits = 0};
    do
        empty.rings = seen.rings;
    while (!word_swap(&cell->word, &seen.bits, empty.bits));
}
