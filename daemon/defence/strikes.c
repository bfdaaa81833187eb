/* A count runs from an IP's first refusal for the trigger's length, and then starts again. */
#include "daemon/defence/strikes.h"

#include "proto/amount.h"
#include "proto/hash.h"

/* Long enough for a ban to come into force. */
#define OUT_NS NS_PER_SECOND

enum {
    ROWS = 16384,
    WAYS = 4,
    /* In a flood one sample stands for many refusals, and may fall on an IP that had only one. */
    SAMPLES_NEEDED = 20,
};

struct tally {
    struct address address;
    uint64_t ends_ns, refusals, samples;
    uint64_t out_until_ns;
    struct leeway leeway; /* the last that it drew on */
    double leeway_used;
    uint64_t leeway_used_at_ns;
};

struct strikes {
    uint64_t seed; /* so that no one can choose addresses that share a row */
    struct tally rows[ROWS][WAYS];
};

struct strikes *strikes_new(void)
{
    struct strikes *strikes = g_new0(struct strikes, 1);
    strikes->seed = (uint64_t)g_random_int() << 32 | g_random_int();
    return strikes;
}

void strikes_free(struct strikes *strikes)
{
    g_free(strikes);
}

static struct tally *row_of(struct strikes *strikes, struct address address)
{
    return strikes->rows[XXH3_64bits_withSeed(&address, sizeof address, strikes->seed) % ROWS];
}

static struct tally *find(struct tally *row, struct address address)
{
    for (struct tally *tally = row; tally < row + WAYS; tally++)
        if (tally->address.high == address.high && tally->address.low == address.low)
            return tally;
    return NULL;
}

static uint64_t samples_at(const struct tally *tally, uint64_t now_ns)
{
    return now_ns < tally->ends_ns ? tally->samples : 0;
}

static struct tally *weakest_of(struct tally *row, uint64_t now_ns)
{
    struct tally *weakest = row;
    for (struct tally *tally = row; tally < row + WAYS; tally++)
        if (samples_at(tally, now_ns) < samples_at(weakest, now_ns))
            weakest = tally;
    return weakest;
}

static struct tally *find_or_make(struct strikes *strikes, struct address address, uint64_t now_ns)
{
    struct tally *row = row_of(strikes, address), *tally = find(row, address);
    if (!tally) {
        tally = weakest_of(row, now_ns);
        *tally = (struct tally){.address = address};
    }
    return tally;
}

bool strikes_excuse(struct strikes *strikes, struct address address, struct leeway leeway,
                    uint64_t now_ns)
{
    struct tally *tally = find_or_make(strikes, address, now_ns);
    bool same =
        tally->leeway.burst == leeway.burst && tally->leeway.per_second == leeway.per_second;
    double seconds = (double)(now_ns - tally->leeway_used_at_ns) / NS_PER_SECOND;
    tally->leeway_used = same ? MAX(tally->leeway_used - seconds * leeway.per_second, 0) : 0;
    tally->leeway_used_at_ns = now_ns;
    tally->leeway = leeway;
    if (tally->leeway_used + 1 > leeway.burst)
        return false;
    tally->leeway_used++;
    return true;
}

bool strikes_is_out(struct strikes *strikes, struct address address, uint64_t now_ns)
{
    const struct tally *tally = find(row_of(strikes, address), address);
    return tally && now_ns < tally->out_until_ns;
}

bool strikes_add(struct strikes *strikes, struct address address, uint32_t weight,
                 struct config_trigger trigger, uint64_t now_ns)
{
    struct tally *tally = find_or_make(strikes, address, now_ns);
    if (!samples_at(tally, now_ns)) {
        tally->refusals = tally->samples = 0;
        tally->ends_ns = now_ns + trigger.length_ns;
    }
    tally->refusals += weight;
    tally->samples++;
    bool reached =
        tally->refusals >= trigger.count && tally->samples >= MIN(trigger.count, SAMPLES_NEEDED);
    if (reached) {
        tally->ends_ns = 0;
        tally->out_until_ns = now_ns + OUT_NS;
    }
    return reached;
}

void strikes_clear(struct strikes *strikes, struct address address)
{
    struct tally *tally = find(row_of(strikes, address), address);
    if (tally)
        tally->ends_ns = 0;
}
