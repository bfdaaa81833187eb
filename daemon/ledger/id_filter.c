/* A hash's first 20 bits choose a word, and four of its later bytes a bit each. */
#include "daemon/ledger/id_filter.h"

enum { INDEX_BITS = 20, WORDS = 1 << INDEX_BITS, FIRST_BIT_BYTE = 4, BITS_AN_ID = 4 };

struct id_filter {
    uint32_t swept;   /* words, in this lap */
    uint32_t trusted; /* words that hold every id of their range */
    uint64_t words[WORDS];
};

static uint32_t index_of(const uint8_t *hash)
{
    uint32_t start;
    memcpy(&start, hash, sizeof start);
    return GUINT32_FROM_BE(start) >> (32 - INDEX_BITS);
}

static uint64_t bits_of(const uint8_t *hash)
{
    uint64_t bits = 0;
    for (int i = 0; i < BITS_AN_ID; i++)
        bits |= UINT64_C(1) << hash[FIRST_BIT_BYTE + i] % 64;
    return bits;
}

struct id_filter *id_filter_new(void)
{
    return g_new0(struct id_filter, 1);
}

void id_filter_free(struct id_filter *filter)
{
    g_free(filter);
}

bool id_filter_may_hold(const struct id_filter *filter, const uint8_t hash[BOOKING_ID_SIZE])
{
    uint32_t index = index_of(hash);
    return index >= filter->trusted || !(bits_of(hash) & ~filter->words[index]);
}

void id_filter_add(struct id_filter *filter, const uint8_t hash[BOOKING_ID_SIZE])
{
    filter->words[index_of(hash)] |= bits_of(hash);
}

void id_filter_distrust(struct id_filter *filter)
{
    filter->swept = filter->trusted = 0;
}

void id_filter_resume(const struct id_filter *filter, uint8_t first[BOOKING_ID_SIZE])
{
    uint32_t start = GUINT32_TO_BE(filter->swept << (32 - INDEX_BITS));
    memset(first, 0, BOOKING_ID_SIZE);
    memcpy(first, &start, sizeof start);
}

/* Words that it passes over have no id in the table, so whatever they hold is safe. */
bool id_filter_reach(struct id_filter *filter, const uint8_t hash[BOOKING_ID_SIZE], bool goes_on)
{
    uint32_t index = index_of(hash);
    if (index < filter->swept)
        return true;
    if (!goes_on)
        return false;
    filter->words[index] = 0;
    filter->swept = index + 1;
    filter->trusted = MAX(filter->trusted, filter->swept);
    return true;
}

void id_filter_end_lap(struct id_filter *filter)
{
    filter->swept = 0;
    filter->trusted = WORDS;
}
