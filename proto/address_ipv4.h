/* Reads a dotted IPv4 address, inline, for the path that every check takes.
 *
 * Callers' addresses differ in shape, so a loop over their digits mispredicts several times a call.
 * The vector form has no branch that depends on the shape. */
#pragma once

#include <string.h>

#include "proto/address.h"

enum { IPV4_TEXT_MIN = sizeof "0.0.0.0" - 1, IPV4_TEXT_MAX = sizeof "255.255.255.255" - 1 };

static inline struct address address_of_ipv4(uint32_t number)
{
    return (struct address){0, UINT64_C(0xffff) << 32 | number};
}

static inline bool address_parse_ipv4_scalar(const char *text, size_t size, struct address *address)
{
    uint32_t number = 0;
    size_t at = 0;
    for (int part = 0; part < 4; part++) {
        if (part > 0 && (at == size || text[at++] != '.'))
            return false;
        size_t start = at;
        uint32_t octet = 0;
        while (at < size && at - start < 3 && text[at] >= '0' && text[at] <= '9')
            octet = octet * 10 + (uint32_t)(text[at++] - '0');
        if (at == start || octet > 255 || (text[start] == '0' && at - start > 1))
            return false;
        number = number << 8 | octet;
    }
    if (at != size)
        return false;
    *address = address_of_ipv4(number);
    return true;
}

#ifdef __SSSE3__
#include <tmmintrin.h>

static inline __m128i ipv4_load_four(const char *text)
{
    int bytes;
    memcpy(&bytes, text, sizeof bytes);
    return _mm_cvtsi32_si128(bytes);
}

/* The text and then zeros, from four overlapping loads that stay inside it. */
static inline __m128i ipv4_load(const char *text, size_t size)
{
    _Alignas(16) static const int8_t in_order[][16] = {
        {0, 1, 2, 3, 13, 14, 15, -1, -1, -1, -1, -1, -1, -1, -1, -1},
        {0, 1, 2, 3, 4, 5, 6, 7, -1, -1, -1, -1, -1, -1, -1, -1},
        {0, 1, 2, 3, 4, 5, 6, 7, 15, -1, -1, -1, -1, -1, -1, -1},
        {0, 1, 2, 3, 4, 5, 6, 7, 14, 15, -1, -1, -1, -1, -1, -1},
        {0, 1, 2, 3, 4, 5, 6, 7, 13, 14, 15, -1, -1, -1, -1, -1},
        {0, 1, 2, 3, 4, 5, 6, 7, 12, 13, 14, 15, -1, -1, -1, -1},
        {0, 1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 14, 15, -1, -1, -1},
        {0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13, 14, 15, -1, -1},
        {0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, -1},
    };
    size_t step = 3 + (size >> 3); /* 4, but 3 for the shortest text */
    const char *last = text + size - 4;
    __m128i head = _mm_unpacklo_epi32(ipv4_load_four(text), ipv4_load_four(text + step));
    __m128i tail = _mm_unpacklo_epi32(ipv4_load_four(last - step), ipv4_load_four(last));
    return _mm_shuffle_epi8(_mm_unpacklo_epi64(head, tail),
                            _mm_load_si128((const __m128i *)in_order[size - IPV4_TEXT_MIN]));
}

static inline unsigned ipv4_bits_equal(__m128i first, __m128i second)
{
    return (unsigned)_mm_movemask_epi8(_mm_cmpeq_epi8(first, second));
}

/* Nonzero unless the text is dots between numbers of 1 to 3 digits with no leading zero. Each mask
 * has a bit a byte. */
static inline unsigned ipv4_faults(unsigned digits, unsigned zeros, unsigned dots, unsigned size)
{
    unsigned starts = dots << 1 | 1, pairs = digits & digits >> 1;
    unsigned stray = ((digits | dots) + 1) ^ 1U << size;
    return stray | (starts & (~digits | (zeros & pairs))) | (pairs & pairs >> 2);
}

/* Where each of the first four numbers ends, a byte each. */
static inline uint32_t ipv4_ends(unsigned dots, unsigned size)
{
    unsigned first = dots | 0xfU << size; /* enough bits for any count of dots */
    unsigned second = first & (first - 1), third = second & (second - 1);
    return (uint32_t)(__builtin_ctz(first) | __builtin_ctz(second) << 8 |
                      __builtin_ctz(third) << 16 | __builtin_ctz(third & (third - 1)) << 24);
}

/* The four numbers, in 32 bits each. A lane takes the digits before its end, units first, and an
 * index that falls before its number's start is made negative, which shuffles in a zero. */
static inline __m128i ipv4_numbers(__m128i values, uint32_t ends)
{
    __m128i next_starts =
        _mm_shuffle_epi8(_mm_cvtsi32_si128((int)(ends + 0x01010101)),
                         _mm_setr_epi8(0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3));
    __m128i indexes = _mm_sub_epi8(next_starts, _mm_set1_epi32(0x05040302));
    indexes = _mm_or_si128(indexes, _mm_cmpgt_epi8(_mm_slli_si128(next_starts, 4), indexes));
    __m128i weights = _mm_set1_epi32(1 | 10 << 8 | 100 << 16);
    return _mm_madd_epi16(_mm_maddubs_epi16(_mm_shuffle_epi8(values, indexes), weights),
                          _mm_set1_epi16(1));
}

/* Takes what inet_pton(AF_INET) takes. */
static inline bool address_parse_ipv4(const char *text, size_t size, struct address *address)
{
    if (size - IPV4_TEXT_MIN > IPV4_TEXT_MAX - IPV4_TEXT_MIN)
        return false;
    __m128i bytes = ipv4_load(text, size);
    __m128i values = _mm_sub_epi8(bytes, _mm_set1_epi8('0'));
    unsigned dots = ipv4_bits_equal(bytes, _mm_set1_epi8('.'));
    unsigned digits = ipv4_bits_equal(values, _mm_min_epu8(values, _mm_set1_epi8(9)));
    unsigned zeros = ipv4_bits_equal(values, _mm_setzero_si128());
    uint32_t ends = ipv4_ends(dots, (unsigned)size);
    __m128i numbers = ipv4_numbers(values, ends);
    unsigned too_large = (unsigned)_mm_movemask_epi8(_mm_cmpgt_epi32(numbers, _mm_set1_epi32(255)));
    if (ipv4_faults(digits, zeros, dots, (unsigned)size) | too_large | (ends >> 24 ^ size))
        return false;
    __m128i packed = _mm_shuffle_epi8(numbers, _mm_set1_epi32(12 | 8 << 8 | 4 << 16));
    *address = address_of_ipv4((uint32_t)_mm_cvtsi128_si32(packed));
    return true;
}

#else

static inline bool address_parse_ipv4(const char *text, size_t size, struct address *address)
{
    return address_parse_ipv4_scalar(text, size, address);
}

#endif
