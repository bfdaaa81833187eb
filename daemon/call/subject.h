/* Finds the key that a call is about. These may scan and wait, so they are not for the loop. */
#pragma once

#include "daemon/call/call.h"

struct subject {
    struct key key; /* with no key, only its tier */
    bool has_key;   /* true also for the global tier, which is its own one key */
    bool new_token; /* taken as the text of a token that nothing knows */
};

/* The index of `name` among `names`, in any letter case, or -1. */
int subject_find_name(const char *name, const char *const *names, int count);
bool subject_parse_tier(const char *name, enum tier *tier, GError **error);

/* A key, or a whole tier. */
bool subject_find(struct call *call, const Slotgate__Subject *given, struct subject *subject,
                  GError **error);
/* A key. */
bool subject_find_key(struct call *call, const Slotgate__Subject *given, struct subject *subject,
                      GError **error);
/* An address or a network of the ip tier. The subject's key is only its name. */
bool subject_find_network(struct call *call, const Slotgate__Subject *given,
                          struct subject *subject, struct network *network, GError **error);
/* A token, from an admin. */
bool subject_find_token(struct call *call, ProtobufCBinaryData text, struct subject *subject,
                        GError **error);
/* Gives a token that is known by its SHA-256 its tag, if this host has seen it. */
bool subject_find_tag(struct call *call, struct key *token, GError **error);
/* How many of this host's tokens begin with these hex digits: 0, 1, 2 for several, or -1. */
int subject_count_tokens(struct call *call, const char *digits, struct key *first, GError **error);

bool subject_check_size(const char *what, ProtobufCBinaryData text, GError **error);
/* Bytes that are given but empty still have an address. */
static inline const char *text_of(ProtobufCBinaryData bytes)
{
    return bytes.data ? (const char *)bytes.data : "";
}
