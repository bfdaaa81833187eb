/* The address parsers against inet_pton, and address sets against a plain search. */
#include <arpa/inet.h>
#include <endian.h>
#include <glib.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/address_ipv4.h"
#include "proto/address_set.h"
#include "tests/unit/suite.h"

static uint64_t random_bits(GRand *random)
{
    uint64_t high = g_rand_int(random);
    return high << 32 | g_rand_int(random);
}

static bool same_address(struct address first, struct address second)
{
    return first.high == second.high && first.low == second.low;
}

static bool libc_parse(int family, const GString *text, struct address *address)
{
    uint64_t bytes[2] = {0, htobe64(UINT64_C(0xffff) << 32)};
    void *into = (char *)bytes + (family == AF_INET ? 12 : 0);
    if (strlen(text->str) != text->len || inet_pton(family, text->str, into) != 1)
        return false;
    *address = (struct address){be64toh(bytes[0]), be64toh(bytes[1])};
    return true;
}

static void append_ipv4(GString *text, GRand *random)
{
    static const int bounds[] = {10, 100, 256, 270};
    for (int part = 0; part < 4; part++) {
        int bound = bounds[g_rand_int_range(random, 0, 4)];
        g_string_append_printf(text, part ? ".%d" : "%d", g_rand_int_range(random, 0, bound));
    }
}

static void append_ipv6(GString *text, GRand *random)
{
    bool has_gap = g_rand_boolean(random), has_tail = g_rand_int_range(random, 0, 4) == 0;
    int count = has_gap ? g_rand_int_range(random, 0, 9) : 8 - has_tail;
    int gap = has_gap ? g_rand_int_range(random, 0, count + 1) : -1;
    for (int group = 0; group < count; group++) {
        g_string_append(text, group == gap ? "::" : group ? ":" : "");
        if (has_tail && group == count - 1)
            append_ipv4(text, random);
        else
            for (int digits = g_rand_int_range(random, 1, 5); digits > 0; digits--)
                g_string_append_c(text, "0123456789abcdefABCDEF"[g_rand_int_range(random, 0, 22)]);
    }
    if (gap == count)
        g_string_append(text, "::");
}

static void damage(GString *text, GRand *random)
{
    static const char likely[] = "0019..::af/@`gG";
    for (int edits = g_rand_int_range(random, -1, 4); edits > 0 && text->len; edits--) {
        int at = g_rand_int_range(random, 0, (int)text->len), how = g_rand_int_range(random, 0, 4);
        if (how == 0)
            g_string_erase(text, at, 1);
        else if (how == 1)
            text->str[at] = (char)g_rand_int(random);
        else
            g_string_insert_c(text, at + how - 2, likely[g_rand_int(random) % sizeof likely]);
    }
}

static bool agrees(bool (*parse)(const char *, size_t, struct address *), const char *text,
                   size_t size, bool valid, struct address expected)
{
    struct address address = {0};
    return parse(text, size, &address) == valid && (!valid || same_address(address, expected));
}

/* The text lies against an unreadable page, at one end and then the other. */
START_TEST(parsers_agree_with_inet_pton_and_stay_inside_the_text)
{
    size_t page = (size_t)getpagesize(), valid_count = 0, rounds = 400000;
    char *pages = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert_int_eq(mprotect(pages + page, page, PROT_READ | PROT_WRITE), 0);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(GString) text = g_string_new("");
    for (size_t round = 0; round < rounds; round++) {
        g_string_truncate(text, 0);
        (round & 1 ? append_ipv4 : append_ipv6)(text, random);
        damage(text, random);
        char *placed = round & 2 ? pages + page : pages + 2 * page - text->len;
        memcpy(placed, text->str, text->len);
        struct address expected = {0};
        bool ipv4 = libc_parse(AF_INET, text, &expected);
        bool valid = ipv4 || libc_parse(AF_INET6, text, &expected);
        if (!agrees(address_parse, placed, text->len, valid, expected) ||
            !agrees(address_parse_ipv4, placed, text->len, ipv4, expected) ||
            !agrees(address_parse_ipv4_scalar, placed, text->len, ipv4, expected))
            ck_abort_msg("\"%s\" is read otherwise by inet_pton", text->str);
        valid_count += valid;
    }
    ck_assert(valid_count > rounds / 4 && valid_count < rounds * 3 / 4);
    munmap(pages, 3 * page);
}
END_TEST

static struct network network_of(const char *text)
{
    struct network network;
    ck_assert_msg(network_parse(text, strlen(text), &network), "%s", text);
    return network;
}

START_TEST(networks_are_written_in_one_form)
{
    static const char *const forms[][2] = {
        {"1.2.3.4", "1.2.3.4"},
        {"1.2.3.4/32", "1.2.3.4"},
        {"10.1.2.3/8", "10.0.0.0/8"},
        {"9.9.9.9/0", "0.0.0.0/0"},
        {"::ffff:102:304", "1.2.3.4"},
        {"::ffff:10.1.2.3/104", "10.0.0.0/8"},
        {"2001:DB8:0:0:1::1/64", "2001:db8::/64"},
        {"::1/0", "::/0"},
        {"ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255/127",
         "ffff:ffff:ffff:ffff:ffff:ffff:ffff:fffe/127"},
    };
    for (size_t at = 0; at < G_N_ELEMENTS(forms); at++) {
        char text[ADDRESS_TEXT_MAX];
        ck_assert_uint_eq(network_format(network_of(forms[at][0]), text), strlen(forms[at][1]));
        ck_assert_str_eq(text, forms[at][1]);
    }
}
END_TEST

START_TEST(bad_networks_are_refused)
{
    static const char *const texts[] = {"",
                                        "/8",
                                        "1.2.3.4/",
                                        "1.2.3.4/33",
                                        "::/129",
                                        "10/8",
                                        "1.2.3.4/-1",
                                        "1.2.3.4/8/8",
                                        "1.2.3.4/4294967304",
                                        "::ffff:10.0.0.0/8",
                                        "fe80::1%eth0"};
    struct network network;
    for (size_t at = 0; at < G_N_ELEMENTS(texts); at++)
        ck_assert_msg(!network_parse(texts[at], strlen(texts[at]), &network), "%s", texts[at]);
}
END_TEST

/* Scattered, or in clusters of any tightness, at both ends of each family too. */
static struct address random_address(GRand *random)
{
    uint64_t flip = g_rand_boolean(random) ? UINT64_MAX : 0;
    uint64_t scattered = random_bits(random);
    uint64_t clustered = flip ^ scattered >> g_rand_int_range(random, 0, 64);
    switch (g_rand_int_range(random, 0, 4)) {
    case 0:
        return address_of_ipv4((uint32_t)(clustered >> 20));
    case 1:
        return (struct address){flip ^ g_rand_int(random) % 4, clustered};
    default:
        return (struct address){clustered, random_bits(random)};
    }
}

static struct network random_network(GRand *random, int shortest)
{
    struct address address = random_address(random);
    int prefix = g_rand_int_range(random, shortest, 129);
    if (address_is_ipv4(address))
        prefix = 96 + prefix / 4;
    return (struct network){address_mask(address, (unsigned)prefix), (uint8_t)prefix};
}

static bool search(const struct network *networks, size_t count, struct address address)
{
    for (size_t at = 0; at < count; at++)
        if (address_is_ipv4(address) == address_is_ipv4(networks[at].first) &&
            same_address(address_mask(address, networks[at].prefix), networks[at].first))
            return true;
    return false;
}

/* The addresses on both sides of a network's start and end. */
static struct address near_edge(struct network network, unsigned which)
{
    __extension__ unsigned __int128 number = network.first.high, one = 1;
    number = number << 64 | network.first.low;
    if (which & 1 && network.prefix)
        number += one << (128 - network.prefix);
    number -= which >> 1 & 1;
    return (struct address){(uint64_t)(number >> 64), (uint64_t)number};
}

START_TEST(sets_agree_with_a_plain_search)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    size_t inside = 0, outside = 0, size;
    for (size_t count = 0; count < 1500; count += 1 + count / 8) {
        g_autofree struct network *networks = g_new(struct network, count + 1);
        int shortest = g_rand_int_range(random, 0, 129);
        for (size_t at = 0; at < count; at++)
            networks[at] = random_network(random, shortest);
        struct address_set *built = address_set_build(networks, count, &size);
        g_autofree struct address_set *set = g_memdup2(built, size);
        free(built);
        for (size_t probe = 0; probe < 4 * count + 500; probe++) {
            struct address address = probe < 4 * count
                                         ? near_edge(networks[probe / 4], (unsigned)probe)
                                         : random_address(random);
            bool expected = search(networks, count, address);
            if (address_set_contains(set, address) != expected)
                ck_abort_msg("set of %zu, probe %zu", count, probe);
            *(expected ? &inside : &outside) += 1;
        }
        ck_assert_uint_le(size, 256 + 80 * count);
    }
    ck_assert(inside > 10000 && outside > 10000);
}
END_TEST

START_TEST(the_families_are_apart)
{
    struct network everything[] = {network_of("::/0"), network_of("0.0.0.0/0")};
    for (int ipv4 = 0; ipv4 < 2; ipv4++) {
        size_t size;
        struct address_set *set = address_set_build(&everything[ipv4], 1, &size);
        ck_assert_int_eq(address_set_contains(set, network_of("1.2.3.4").first), ipv4);
        ck_assert_int_eq(address_set_contains(set, network_of("::1").first), !ipv4);
        free(set);
    }
}
END_TEST

SUITE(address)
{
    tcase_add_test(tests, parsers_agree_with_inet_pton_and_stay_inside_the_text);
    tcase_add_test(tests, networks_are_written_in_one_form);
    tcase_add_test(tests, bad_networks_are_refused);
    tcase_add_test(tests, sets_agree_with_a_plain_search);
    tcase_add_test(tests, the_families_are_apart);
}
