/* The tags that find keys: XXH3 under a secret, so that no caller can choose colliding keys. */
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "proto/key.h"

/* The global key's. No tag is 0. */
enum { GLOBAL_TAG = 1 };

enum { HASH_INLINE_BYTES = 128 };

/* One copy of the large code that longer texts need. */
uint64_t hash_long_text(const struct key_secret *secret, const void *text, size_t size);

static inline uint64_t hash_text(const struct key_secret *secret, const void *text, size_t size)
{
    if (__builtin_expect(size > HASH_INLINE_BYTES, 0))
        return hash_long_text(secret, text, size);
    uint64_t tag = XXH3_64bits_withSecret(text, size, secret->bytes, KEY_SECRET_SIZE);
    return tag ? tag : 1;
}

static inline uint64_t hash_pair(const struct key_secret *secret, uint64_t first, uint64_t second)
{
    uint64_t both[] = {first, second};
    return hash_text(secret, both, sizeof both);
}

/* A key's tag, exclusive-or this, is the tag of its counters for the model; and the reverse. */
static inline uint64_t hash_model(const struct key_secret *secret, const struct key_name *model)
{
    return hash_pair(secret, hash_text(secret, model->bytes, model->size), 0);
}

/* The network that an address is counted under. */
static inline struct address hash_network_of(struct address address, unsigned ipv6_prefix)
{
    return address_is_ipv4(address) ? address : address_mask(address, ipv6_prefix);
}
