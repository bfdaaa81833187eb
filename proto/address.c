/* Reads and writes IP addresses and networks. */
#include "proto/address.h"

#include <arpa/inet.h>
#include <endian.h>
#include <stdio.h>

#include "proto/address_ipv4.h"
#include "proto/vocabulary.h"

enum {
    IPV6_TEXT_MAX = INET6_ADDRSTRLEN - 1,
    IPV6_GROUPS = 8,
    GROUP_DIGITS = 4,
    MAPPED_PREFIX = 96,
};

/* IPv6 text, with a bit for each byte of a class. */
struct scan {
    uint64_t digits, colons;
    /* Each digit's value, after a margin so that any group can be loaded whole from its end. */
    uint8_t values[GROUP_DIGITS + IPV6_TEXT_MAX];
};

static void scan_bytes(struct scan *scan, const char *text, size_t size)
{
    for (size_t at = 0; at < size; at++) {
        uint8_t byte = (uint8_t)text[at];
        bool decimal = (uint8_t)(byte - '0') < 10, letter = (uint8_t)((byte | 0x20) - 'a') < 6;
        scan->digits |= (uint64_t)(decimal | letter) << at;
        scan->colons |= (uint64_t)(byte == ':') << at;
        scan->values[GROUP_DIGITS + at] = (byte & 15) + 9 * letter;
    }
}

#ifdef __SSSE3__
static inline __m128i bytes_between(__m128i bytes, char lowest, char highest)
{
    return _mm_and_si128(_mm_cmpgt_epi8(bytes, _mm_set1_epi8((char)(lowest - 1))),
                         _mm_cmpgt_epi8(_mm_set1_epi8((char)(highest + 1)), bytes));
}

static inline void scan_sixteen(struct scan *scan, const char *text, size_t at)
{
    __m128i bytes = _mm_loadu_si128((const __m128i *)(text + at));
    __m128i letters = bytes_between(_mm_or_si128(bytes, _mm_set1_epi8(0x20)), 'a', 'f');
    __m128i digits = _mm_or_si128(letters, bytes_between(bytes, '0', '9'));
    __m128i values = _mm_add_epi8(_mm_and_si128(bytes, _mm_set1_epi8(15)),
                                  _mm_and_si128(letters, _mm_set1_epi8(9)));
    scan->digits |= (uint64_t)_mm_movemask_epi8(digits) << at;
    scan->colons |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(':'))) << at;
    _mm_storeu_si128((__m128i *)(scan->values + GROUP_DIGITS + at), values);
}
#endif

static void scan_text(struct scan *scan, const char *text, size_t size)
{
    scan->digits = scan->colons = 0;
    memset(scan->values, 0, GROUP_DIGITS);
#ifdef __SSSE3__
    if (size >= 16) {
        scan_sixteen(scan, text, 0);
        scan_sixteen(scan, text, size < 32 ? size - 16 : 16);
        scan_sixteen(scan, text, size - 16);
        return;
    }
#endif
    scan_bytes(scan, text, size);
}

static uint32_t group_value(const struct scan *scan, unsigned first, unsigned last)
{
    uint32_t word;
    memcpy(&word, scan->values + last + 1, sizeof word);
    word = be32toh(word);
    word = (word | word >> 4) & 0x00ff00ff;
    return (word | word >> 8) & 0xffffU >> 4 * (GROUP_DIGITS - 1 - (last - first));
}

/* The groups that the text spells out, and how many of them follow its "::". */
struct groups {
    uint128 value;
    unsigned count, after_gap;
};

static struct groups read_groups(const struct scan *scan, uint64_t digits, uint64_t gap)
{
    struct groups groups = {0};
    uint64_t firsts = digits & ~(digits << 1), lasts = digits & ~(digits >> 1);
    for (; firsts; firsts &= firsts - 1, lasts &= lasts - 1) {
        unsigned first = (unsigned)__builtin_ctzll(firsts), last = (unsigned)__builtin_ctzll(lasts);
        groups.value = groups.value << 16 | group_value(scan, first, last);
        groups.count++;
        groups.after_gap += (firsts & (gap - 1)) == 0;
    }
    return groups;
}

static bool fill_gap(struct groups groups, bool has_gap, struct address *address)
{
    if (has_gap ? groups.count >= IPV6_GROUPS : groups.count != IPV6_GROUPS)
        return false;
    uint128 value = groups.value;
    if (has_gap && groups.count) {
        uint128 after = value & (((uint128)1 << 16 * groups.after_gap) - 1);
        value = (value ^ after) << 16 * (IPV6_GROUPS - groups.count) | after;
    }
    *address = (struct address){(uint64_t)(value >> 64), (uint64_t)value};
    return true;
}

static bool parse_ipv6(const char *text, size_t size, struct address *address)
{
    if (size < 2 || size > IPV6_TEXT_MAX)
        return false;
    struct scan scan;
    scan_text(&scan, text, size);
    uint64_t colons = scan.colons, gap = colons & colons >> 1;
    uint64_t edges = 1 | UINT64_C(1) << (size - 1);
    if (!colons || (gap & (gap - 1)) || (colons & edges & ~(gap | gap << 1)))
        return false;

    /* Anything but digits and colons can only be an IPv4 address after the last colon. */
    struct address tail = {0};
    size_t hex_size = size;
    if ((scan.digits | colons) + 1 != UINT64_C(1) << size) {
        hex_size = 64 - (size_t)__builtin_clzll(colons);
        if (!address_parse_ipv4(text + hex_size, size - hex_size, &tail))
            return false;
    }
    uint64_t hex = (UINT64_C(1) << hex_size) - 1, digits = scan.digits & hex;
    uint64_t pairs = digits & digits >> 1;
    if ((digits | colons) != hex || (pairs & pairs >> 2 & digits >> GROUP_DIGITS))
        return false;

    struct groups groups = read_groups(&scan, digits, gap);
    if (hex_size < size)
        groups = (struct groups){groups.value << 32 | (uint32_t)tail.low, groups.count + 2,
                                 groups.after_gap + 2};
    return fill_gap(groups, gap != 0, address);
}

bool address_parse(const char *text, size_t size, struct address *address)
{
    return address_parse_ipv4(text, size, address) || parse_ipv6(text, size, address);
}

static bool parse_prefix(const char *text, size_t size, unsigned *prefix)
{
    *prefix = 0;
    for (size_t at = 0; at < size; at++) {
        if (text[at] < '0' || text[at] > '9')
            return false;
        *prefix = *prefix * 10 + (unsigned)(text[at] - '0');
    }
    return size >= 1 && size <= 3;
}

bool network_parse(const char *text, size_t size, struct network *network)
{
    const char *slash = size ? memchr(text, '/', size) : NULL;
    size_t address_size = slash ? (size_t)(slash - text) : size;
    struct address address;
    if (!address_parse(text, address_size, &address))
        return false;
    unsigned prefix = 128;
    if (slash) {
        if (!parse_prefix(slash + 1, size - address_size - 1, &prefix))
            return false;
        if (!memchr(text, ':', address_size))
            prefix += MAPPED_PREFIX;
    }
    /* "::ffff:10.0.0.0/8" is a slip for /104: as written it would be ::/8. */
    if (prefix > 128 || (address_is_ipv4(address) && prefix < MAPPED_PREFIX))
        return false;
    *network = (struct network){address_mask(address, prefix), (uint8_t)prefix};
    return true;
}

size_t network_format(struct network network, char text[ADDRESS_TEXT_MAX])
{
    uint64_t bytes[] = {htobe64(network.first.high), htobe64(network.first.low)};
    bool ipv4 = address_is_ipv4(network.first) && network.prefix >= MAPPED_PREFIX;
    unsigned skipped_bits = ipv4 ? MAPPED_PREFIX : 0;
    inet_ntop(ipv4 ? AF_INET : AF_INET6, (const char *)bytes + skipped_bits / 8, text,
              ADDRESS_TEXT_MAX);
    size_t size = strlen(text);
    if (network.prefix < 128)
        size += (size_t)snprintf(text + size, ADDRESS_TEXT_MAX - size, "/%u",
                                 network.prefix - skipped_bits);
    return size;
}
