/* An immutable set of networks, laid out flat so that it can live in the policy. */
#pragma once

#include "proto/address.h"

struct address_set;

/* Returns one malloc'ed block, which may be copied to any 64-byte boundary. */
struct address_set *address_set_build(const struct network *networks, size_t count, size_t *size);
bool address_set_contains(const struct address_set *set, struct address address);
