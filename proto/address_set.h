/* An immutable set of networks, laid out flat so that it can live in the policy. */
#pragma once

#include "proto/address.h"

struct address_set;

/* Returns one malloc'ed block, which may be copied to any 64-byte boundary, or NULL if memory
 * runs out. An IPv6 network holds no IPv4 address, so ::/0 means all of IPv6 and no more. */
struct address_set *address_set_build(const struct network *networks, size_t count, size_t *size);
bool address_set_contains(const struct address_set *set, struct address address);
