/* Sets of networks, as sorted ranges of 64-bit numbers under a radix tree.
 *
 * A node cuts the span of its ranges into about as many slots as there are ranges, so scattered
 * networks need one node, and only a cluster needs another. A slot leads to at most four ranges,
 * which are compared without a branch. IPv4 has one tree, and the high half of IPv6 another. A /64
 * that holds longer prefixes has an inner tree for the low half.
 *
 * Most addresses are in no set, so a bitmap, small enough to stay in the cache, comes first. */
#include "proto/address_set.h"

#include <stdlib.h>
#include <string.h>

enum { LEAF_RANGES = 4, LINK_COUNT_MASK = 7, FILTER_BITS_MIN = 512, FILTER_BITS_PER_RANGE = 32 };

/* A byte offset in the set. Its low bits count the ranges there, or are 0 for a node. */
typedef uint32_t tree_link;

struct range {
    uint64_t first, last;
};

struct node {
    uint64_t base;
    uint32_t shift, last_slot;
    tree_link slots[];
};

/* A tree, and a bitmap of the parts of its span that some range touches. */
struct family {
    uint64_t base;
    uint32_t shift, bit_count;
    uint32_t bits; /* their offset */
    tree_link root;
};

struct address_set {
    struct family ipv4, ipv6;
    uint32_t ipv6_ranges; /* the index of the first */
    uint32_t inner_trees; /* the offset of a tree_link, or 0, for each of them; or 0 for none */
    /* One that holds nothing, then IPv4's, IPv6's and the inner ones, then padding for a leaf. */
    struct range ranges[];
};

static const void *set_at(const struct address_set *set, uint32_t offset)
{
    return (const char *)set + offset;
}

/* The only range of the tree that may hold the number. */
static inline const struct range *nearest(const struct address_set *set, tree_link link,
                                          uint64_t number)
{
    while ((link & LINK_COUNT_MASK) == 0) {
        const struct node *node = set_at(set, link);
        uint64_t slot = (number - node->base) >> node->shift;
        link = node->slots[slot < node->last_slot ? slot : node->last_slot];
    }
    uint32_t count = link & LINK_COUNT_MASK;
    const struct range *ranges = set_at(set, link - count);
    return ranges +
           (((count > 1) & (number > ranges[0].last)) + ((count > 2) & (number > ranges[1].last)) +
            ((count > 3) & (number > ranges[2].last)));
}

static inline bool holds(const struct range *range, uint64_t number)
{
    return (number >= range->first) & (number <= range->last);
}

static inline bool may_hold(const struct address_set *set, const struct family *family,
                            uint64_t number)
{
    const uint8_t *bits = set_at(set, family->bits);
    uint64_t bit = (number - family->base) >> family->shift;
    bit = bit < family->bit_count ? bit : family->bit_count; /* which is clear */
    return bits[bit / 8] >> bit % 8 & 1;
}

bool address_set_contains(const struct address_set *set, struct address address)
{
    if (address_is_ipv4(address))
        return may_hold(set, &set->ipv4, address.low) &&
               holds(nearest(set, set->ipv4.root, address.low), address.low);
    if (!may_hold(set, &set->ipv6, address.high))
        return false;
    const struct range *range = nearest(set, set->ipv6.root, address.high);
    bool found = holds(range, address.high);
    if (!set->inner_trees || !found)
        return found;
    const tree_link *inner_trees = set_at(set, set->inner_trees);
    tree_link inner = inner_trees[range - set->ranges - set->ipv6_ranges];
    return !inner || holds(nearest(set, inner, address.low), address.low);
}

/* Building */

/* The set is laid out twice: with no `set`, to learn its size, and then for real. */
struct layout {
    struct address_set *set;
    size_t size;
    struct range *ranges;
    uint32_t ipv6_start, inner_start, range_count;
    uint32_t *inner_counts; /* for each of IPv6's ranges */
};

static uint32_t take(struct layout *layout, size_t size)
{
    size_t offset = layout->size;
    layout->size += (size + LINK_COUNT_MASK) & ~(size_t)LINK_COUNT_MASK;
    return (uint32_t)offset;
}

static void put(struct layout *layout, size_t offset, const void *bytes, size_t size)
{
    if (layout->set)
        memcpy((char *)layout->set + offset, bytes, size);
}

static tree_link leaf_link(uint32_t start, uint32_t count)
{
    if (count == 0)
        return leaf_link(0, 1);
    return (tree_link)(sizeof(struct address_set) + start * sizeof(struct range)) | count;
}

/* A tree for the ranges from `start` up to `end`, which is asked only about numbers in `span`. Each
 * level divides the span by four or more, which bounds the depth. */
static tree_link lay_tree(struct layout *layout, uint32_t start, uint32_t end, struct range span)
{
    if (end - start <= LEAF_RANGES)
        return leaf_link(start, end - start);
    const struct range *ranges = layout->ranges;
    uint64_t top = ranges[end - 1].last < span.last ? ranges[end - 1].last : span.last;
    struct node node = {.base =
                            ranges[start].first > span.first ? ranges[start].first : span.first};
    while ((top - node.base) >> node.shift >= 2 * (uint64_t)(end - start))
        node.shift++;
    node.last_slot = (uint32_t)((top - node.base) >> node.shift);
    uint32_t offset = take(layout, sizeof node + (node.last_slot + 1) * sizeof(tree_link));
    put(layout, offset, &node, sizeof node);

    for (uint64_t slot = 0, stop = start; slot <= node.last_slot; slot++) {
        struct range part = {node.base + (slot << node.shift), top};
        if (slot < node.last_slot)
            part.last = part.first + ((UINT64_C(1) << node.shift) - 1);
        while (ranges[start].last < part.first)
            start++;
        while (stop < end && ranges[stop].first <= part.last)
            stop++;
        tree_link link = lay_tree(layout, start, (uint32_t)stop, part);
        put(layout, offset + sizeof node + slot * sizeof link, &link, sizeof link);
    }
    return offset;
}

static tree_link lay_root(struct layout *layout, uint32_t start, uint32_t end)
{
    return lay_tree(layout, start, end, (struct range){0, UINT64_MAX});
}

static struct family lay_family(struct layout *layout, uint32_t start, uint32_t end)
{
    struct family family = {.root = lay_root(layout, start, end)};
    if (start == end)
        return (struct family){.root = family.root, .bits = take(layout, 1)};
    family.base = layout->ranges[start].first;
    uint64_t span = layout->ranges[end - 1].last - family.base;
    while (span >> family.shift >=
           FILTER_BITS_MIN + (uint64_t)(end - start) * FILTER_BITS_PER_RANGE)
        family.shift++;
    family.bit_count = (uint32_t)(span >> family.shift) + 1;
    family.bits = take(layout, family.bit_count / 8 + 1);
    for (uint32_t at = start; layout->set && at < end; at++) {
        uint8_t *bits = (uint8_t *)layout->set + family.bits;
        uint64_t last = (layout->ranges[at].last - family.base) >> family.shift;
        for (uint64_t bit = (layout->ranges[at].first - family.base) >> family.shift; bit <= last;
             bit++)
            bits[bit / 8] |= 1 << bit % 8;
    }
    return family;
}

static uint32_t lay_inner_trees(struct layout *layout)
{
    if (layout->inner_start == layout->range_count)
        return 0;
    uint32_t count = layout->inner_start - layout->ipv6_start, start = layout->inner_start;
    uint32_t offset = take(layout, count * sizeof(tree_link));
    for (uint32_t at = 0; at < count; at++) {
        uint32_t end = start + layout->inner_counts[at];
        tree_link link = end > start ? lay_root(layout, start, end) : 0;
        put(layout, offset + at * sizeof link, &link, sizeof link);
        start = end;
    }
    return offset;
}

static void lay_set(struct layout *layout)
{
    struct address_set header = {.ipv6_ranges = layout->ipv6_start};
    layout->size = 0;
    take(layout, sizeof header + (layout->range_count + LEAF_RANGES) * sizeof(struct range));
    header.ipv4 = lay_family(layout, 1, layout->ipv6_start);
    header.ipv6 = lay_family(layout, layout->ipv6_start, layout->inner_start);
    header.inner_trees = lay_inner_trees(layout);
    put(layout, 0, &header, sizeof header);
    put(layout, sizeof header, layout->ranges, layout->range_count * sizeof(struct range));
}

/* IPv4 first, then by address, with a network before those inside it. */
static int compare_networks(const void *first_item, const void *second_item)
{
    const struct network *first = first_item, *second = second_item;
    int family = address_is_ipv4(second->first) - address_is_ipv4(first->first);
    if (family)
        return family;
    if (first->first.high != second->first.high)
        return first->first.high < second->first.high ? -1 : 1;
    if (first->first.low != second->first.low)
        return first->first.low < second->first.low ? -1 : 1;
    return first->prefix - second->prefix;
}

static bool network_holds(struct network network, struct address address)
{
    struct address masked = address_mask(address, network.prefix);
    return address_is_ipv4(network.first) == address_is_ipv4(address) &&
           masked.high == network.first.high && masked.low == network.first.low;
}

/* Sorts the networks and drops those inside another. Returns how many are left. */
static size_t keep_outermost(struct network *networks, size_t count)
{
    qsort(networks, count, sizeof *networks, compare_networks);
    size_t kept = 0;
    for (size_t at = 0; at < count; at++)
        if (kept == 0 || !network_holds(networks[kept - 1], networks[at].first))
            networks[kept++] = networks[at];
    return kept;
}

static void add_range(struct layout *layout, uint64_t first, unsigned prefix)
{
    uint64_t last = prefix < 64 ? first | UINT64_MAX >> prefix : first;
    layout->ranges[layout->range_count++] = (struct range){first, last};
}

static void list_ranges(struct layout *layout, const struct network *networks, size_t count)
{
    layout->ranges[layout->range_count++] = (struct range){1, 0};
    size_t ipv4_count = 0;
    for (; ipv4_count < count && address_is_ipv4(networks[ipv4_count].first); ipv4_count++)
        add_range(layout, networks[ipv4_count].first.low, networks[ipv4_count].prefix - 64U);

    layout->ipv6_start = layout->range_count;
    for (size_t at = ipv4_count; at < count; at++) {
        if (at == ipv4_count || networks[at].first.high != networks[at - 1].first.high)
            add_range(layout, networks[at].first.high, networks[at].prefix);
        if (networks[at].prefix > 64)
            layout->inner_counts[layout->range_count - 1 - layout->ipv6_start]++;
    }

    layout->inner_start = layout->range_count;
    for (size_t at = ipv4_count; at < count; at++)
        if (networks[at].prefix > 64)
            add_range(layout, networks[at].first.low, networks[at].prefix - 64U);
}

struct address_set *address_set_build(const struct network *networks, size_t count, size_t *size)
{
    struct network *sorted = calloc(count + 1, sizeof *sorted);
    struct layout layout = {.ranges = calloc(2 * count + 1, sizeof *layout.ranges),
                            .inner_counts = calloc(count + 1, sizeof *layout.inner_counts)};
    if (sorted && layout.ranges && layout.inner_counts) {
        for (size_t at = 0; at < count; at++)
            sorted[at] = (struct network){address_mask(networks[at].first, networks[at].prefix),
                                          networks[at].prefix};
        list_ranges(&layout, sorted, keep_outermost(sorted, count));
        lay_set(&layout);
        layout.set = layout.size <= UINT32_MAX ? calloc(1, layout.size) : NULL;
        lay_set(&layout);
    }
    free(sorted);
    free(layout.ranges);
    free(layout.inner_counts);
    *size = layout.size;
    return layout.set;
}
