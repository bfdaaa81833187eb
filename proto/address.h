/* IP addresses and networks, as text and as numbers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { ADDRESS_TEXT_MAX = 52 };

/* An IPv6 address as two numbers. IPv4 is its mapped form, ::ffff:a.b.c.d. */
struct address {
    uint64_t high, low;
};

struct network {
    struct address first;
    uint8_t prefix; /* of 128 bits, so 96 or more for IPv4 */
};

static inline bool address_is_ipv4(struct address address)
{
    return address.high == 0 && address.low >> 32 == 0xffff;
}

/* Keeps the first `prefix` bits, 0 to 128. */
static inline struct address address_mask(struct address address, unsigned prefix)
{
    if (prefix <= 64)
        return (struct address){prefix ? address.high & UINT64_MAX << (64 - prefix) : 0, 0};
    return (struct address){address.high, address.low & UINT64_MAX << (128 - prefix)};
}

/* Takes what inet_pton takes. */
bool address_parse(const char *text, size_t size, struct address *address);
/* An address, or an address and "/prefix". Bits past the prefix are cleared. */
bool network_parse(const char *text, size_t size, struct network *network);
/* "1.2.3.4", "10.0.0.0/8" or "2001:db8::/64", with a zero after it. Returns its size. */
size_t network_format(struct network network, char text[ADDRESS_TEXT_MAX]);
