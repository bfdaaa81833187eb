/* Makes keys' tags and names. */
#include "proto/key.h"

#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <string.h>

#include "proto/hash.h"

enum { DIGEST_DIGITS = 2 * KEY_DIGEST_SIZE };

static void digest_text(const char *text, size_t size, uint8_t digest[KEY_DIGEST_SIZE])
{
    struct sha256_ctx state;
    sha256_init(&state);
    sha256_update(&state, size, (const uint8_t *)text);
    sha256_digest(&state, KEY_DIGEST_SIZE, digest);
}

void key_name_of_text(struct key_name *name, enum tier tier, const char *text, size_t size)
{
    if (tier == TIER_GLOBAL) {
        name->size = 0;
    } else if (tier == TIER_TOKEN) {
        name->size = KEY_DIGEST_SIZE;
        digest_text(text, size, (uint8_t *)name->bytes);
    } else if (size < KEY_NAME_MAX) {
        name->size = (uint16_t)size;
        memcpy(name->bytes, text, size);
    } else {
        uint8_t digest[KEY_DIGEST_SIZE];
        size_t kept = KEY_NAME_MAX - DIGEST_DIGITS - 1;
        digest_text(text, size, digest);
        name->size = KEY_NAME_MAX;
        memcpy(name->bytes, text, kept);
        name->bytes[kept] = '#';
        base16_encode_update(name->bytes + kept + 1, sizeof digest, digest);
    }
}

void key_name_of_network(struct key_name *name, struct address network, unsigned ipv6_prefix)
{
    name->size = KEY_NETWORK_SIZE;
    memcpy(name->bytes, &network, sizeof network);
    name->bytes[sizeof network] = (char)(address_is_ipv4(network) ? 128 : ipv6_prefix);
}

void key_from_text(struct key *key, const struct key_secret *secret, enum tier tier,
                   const char *text, size_t size)
{
    *key = (struct key){.tier = tier};
    key->tag = tier == TIER_GLOBAL ? GLOBAL_TAG : hash_text(secret, text, size);
    key_name_of_text(&key->name, tier, text, size);
}

void key_from_address(struct key *key, const struct key_secret *secret, struct address address,
                      unsigned ipv6_prefix)
{
    struct address network = hash_network_of(address, ipv6_prefix);
    *key = (struct key){.tier = TIER_IP, .tag = hash_pair(secret, network.high, network.low)};
    key_name_of_network(&key->name, network, ipv6_prefix);
}

void key_narrow_to_model(struct key *key, const struct key_secret *secret, const char *model,
                         size_t size)
{
    key->per_model = true;
    key_name_of_text(&key->model, TIER_MODEL, model, size);
    if (key->tag)
        key->tag ^= hash_model(secret, &key->model);
}

size_t key_show(enum tier tier, const struct key_name *name, char shown[KEY_SHOWN_MAX])
{
    if (tier == TIER_IP) {
        struct network network;
        uint8_t prefix = (uint8_t)name->bytes[sizeof network.first];
        memcpy(&network.first, name->bytes, sizeof network.first);
        network.prefix = prefix < 128 ? prefix : 128;
        return network_format(network, shown);
    }
    size_t size = tier == TIER_TOKEN ? KEY_SHOWN_DIGITS : name->size;
    if (tier == TIER_TOKEN)
        base16_encode_update(shown, size / 2, (const uint8_t *)name->bytes);
    else
        memcpy(shown, name->bytes, size);
    shown[size] = '\0';
    return size;
}

uint64_t hash_long_text(const struct key_secret *secret, const void *text, size_t size)
{
    uint64_t tag = XXH3_64bits_withSecret(text, size, secret->bytes, KEY_SECRET_SIZE);
    return tag ? tag : 1;
}
