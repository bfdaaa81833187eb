/* How a key is known without its text: by a fast tag, and by a name that is safe to store. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "proto/address.h"
#include "proto/vocabulary.h"

enum {
    KEY_SECRET_SIZE = 192,
    KEY_DIGEST_SIZE = 32,
    KEY_NETWORK_SIZE = sizeof(struct address) + 1,
    KEY_NAME_MAX = 256,
    KEY_SHOWN_DIGITS = 12, /* of a token's SHA-256 */
    KEY_SHOWN_MAX = KEY_NAME_MAX + 1,
};

/* Keys the tags. It is made once and kept in the ledger, so tags outlive a reboot. */
struct key_secret {
    uint8_t bytes[KEY_SECRET_SIZE];
};

/* A token's name is its SHA-256. An IP's is its 16-byte network and then the prefix length. The
 * global key's is empty. Any other key is its own name up to 255 bytes; a longer one is cut and
 * ends in '#' and its SHA-256 in hex, which makes 256. */
struct key_name {
    uint16_t size;
    char bytes[KEY_NAME_MAX];
};

struct key {
    uint64_t tag; /* finds the slot; 0 where only a token's SHA-256 is known, or for no key */
    uint8_t tier;
    bool per_model; /* the counters of `each_model` limits, for `model` */
    struct key_name name, model;
};

/* For any tier but TIER_IP. */
void key_from_text(struct key *key, const struct key_secret *secret, enum tier tier,
                   const char *text, size_t size);
void key_from_address(struct key *key, const struct key_secret *secret, struct address address,
                      unsigned ipv6_prefix);
/* Turns a key into its counters for one model. */
void key_narrow_to_model(struct key *key, const struct key_secret *secret, const char *model,
                         size_t size);
void key_name_of_text(struct key_name *name, enum tier tier, const char *text, size_t size);
void key_name_of_network(struct key_name *name, struct address network, unsigned ipv6_prefix);
/* The name as people read it, with a zero after it. Returns its size; it may hold any bytes. */
size_t key_show(enum tier tier, const struct key_name *name, char shown[KEY_SHOWN_MAX]);
