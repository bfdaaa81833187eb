/* A count runs from an IP's first refusal for the trigger's length, and then starts again. */
#include "daemon/defence/strikes.h"

#include "proto/hash.h"

enum {
    ROWS = 16384,
    WAYS = 4,
    /* In a flood one sample stands for many refusals, and may fall on an IP that had only one. */
    SAMPLES_NEEDED = 20,
};

struct tally {
    struct address address;
    uint64_t ends_ns, refusals, samples;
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

bool strikes_add(struct strikes *strikes, struct address address, uint32_t weight,
                 struct config_trigger trigger, uint64_t now_ns)
{
    struct tally *row = row_of(strikes, address), *tally = find(row, address);
    if (!tally || !samples_at(tally, now_ns)) {
        tally = tally ? tally : weakest_of(row, now_ns);
        *tally = (struct tally){.address = address, .ends_ns = now_ns + trigger.length_ns};
    }
    tally->refusals += weight;
    tally->samples++;
    bool reached =
        tally->refusals >= trigger.count && tally->samples >= MIN(trigger.count, SAMPLES_NEEDED);
    if (reached)
        tally->ends_ns = 0;
    return reached;
}

void strikes_clear(struct strikes *strikes, struct address address)
{
    struct tally *tally = find(row_of(strikes, address), address);
    if (tally)
        tally->ends_ns = 0;
}
