/* The admin's lasting changes: one record for each key, tier default, blocked network and the mode.
 *
 * A change is made on a copy, so that a failure changes nothing:
 *
 *     g_autoptr(Override) record = overrides_edit_key(overrides, &key);
 *     override_set_plan(record, "pro");
 *     if (!policy_check_override(config, record, error))
 *         return false;
 *     ... store the row (override_identity, override_to_json), or delete it if override_is_empty
 *     overrides_put(overrides, record);
 *     if (!policy_amend(policy, config, overrides, record))
 *         ... policy_compile, and publish */
#pragma once

#include <glib.h>
#include <jansson.h>

#include "proto/policy.h"

#define OVERRIDE_ERROR g_quark_from_static_string("slotgate-override")

enum override_kind {
    OVERRIDE_KEY,
    OVERRIDE_TIER, /* a tier's default */
    OVERRIDE_NETWORK,
    OVERRIDE_ALLOWED, /* a network on the allow list, while `listed` */
    OVERRIDE_MODE,
    OVERRIDE_KIND_COUNT
};

enum override_priority { OVERRIDE_PRIORITY_UNSET, OVERRIDE_PRIORITY_NORMAL, OVERRIDE_PRIORITY_LOW };

/* A field that is zero or NULL is left to the file. The record owns what it points to: strings are
 * from g_malloc, and those that are `char *` are UTF-8. */
typedef struct override {
    /* What the record is about. The overrides_edit functions fill these in. */
    enum override_kind kind;
    enum tier tier;         /* a key, or a tier's default */
    uint64_t tag;           /* a key's, or 0 where only a token's SHA-256 is known */
    struct key_name name;   /* a key's */
    struct network network; /* a network's */

    /* A key, or a tier's default: at most one of the two. */
    char *plan;
    json_t *limits; /* [{"rate": "10/s", "burst": "100"}, ...], all strings; [] is unlimited */

    /* A token. */
    char *label;
    GBytes *user, *pool; /* their text */
    enum override_priority priority;

    /* A key. */
    bool listed;                /* by `set`, even with no other field */
    char *contact;              /* an e-mail address */
    uint32_t anchor;            /* the billing anniversary, as Unix time */
    uint64_t cooldown_until_ms; /* Unix time */
    GArray *grants;             /* struct policy_grant, or NULL */

    /* A key, or a network. */
    uint32_t blocked_until; /* Unix time, or FOREVER */
    char *block_reason;

    /* The mode. */
    uint32_t shadow_until; /* Unix time, or FOREVER */
    uint32_t attack_until; /* Unix time */
} Override;

/* One record */

struct override *override_copy(const struct override *record);
void override_free(struct override *record);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Override, override_free)

/* Each replaces the record's plan or limits. override_set_limits keeps a copy. */
void override_set_plan(struct override *record, const char *plan);
void override_set_limits(struct override *record, const json_t *limits);
/* Undoes `set`: the plan or limits, label, user, pool, priority, contact and listing. The anchor, a
 * block, a cooldown and grants stay. */
void override_unset(struct override *record);
/* Empties the record. */
void override_clear(struct override *record);
/* `until` 0 unblocks. `reason` may be NULL. */
void override_block(struct override *record, uint32_t until, const char *reason);
/* Adds `added` and `forgiven` to the grant with the same shape, end and tag, which it makes if need
 * be. Credit ends at FOREVER. Fails, and changes nothing, if a sum would pass AMOUNT_MAX. */
bool override_add_grant(struct override *record, const struct policy_grant *grant, GError **error);
/* The grant with the same shape, end and tag, or NULL. */
struct policy_grant *override_find_grant(const struct override *record,
                                         const struct policy_grant *like);
/* The Unix time at which it is dropped, or UINT64_MAX. */
uint64_t override_grant_kept_until_ms(const struct policy_grant *grant);
/* Takes up to `added` back from that grant, and drops it if nothing is left. */
void override_take_grant(struct override *record, const struct policy_grant *grant);

/* Whether `set` has left anything but an anchor. */
bool override_is_set(const struct override *record);
/* An admin's block of an IP is in a network's record, so one in a key's is a ban. */
bool override_is_ban(const struct override *record);
/* An empty record says nothing, and has no row. */
bool override_is_empty(const struct override *record);
/* The Unix time at which its block, cooldown, shadow mode or a grant first ends, or UINT64_MAX. */
uint64_t override_expiry_ms(const struct override *record);
void override_expire(struct override *record, uint64_t now_ms);
/* The key of an OVERRIDE_KEY record. */
void override_key(const struct override *record, struct key *key);

/* The stored form. Free the strings with g_free. The identity is ASCII: "user:42", "ip:1.2.3.4",
 * "token:" and a SHA-256, "global:", "default:user", "network:10.0.0.0/8", "allowed:10.0.0.0/8" or
 * "mode:". */
char *override_identity(const struct override *record);
char *override_to_json(const struct override *record);
struct override *override_from_json(const char *identity, const char *json, GError **error);
/* The same, as an object. Reading it, into an empty record, passes over what it does not know. */
json_t *override_to_object(const struct override *record);
void override_read_object(const json_t *object, struct override *record);

/* The collection */

struct overrides;

struct overrides *overrides_new(void);
void overrides_free(struct overrides *overrides);
/* Puts one stored row. */
bool overrides_load(struct overrides *overrides, const char *identity, const char *json,
                    GError **error);

/* Each gives a copy of the record, or an empty one, for the caller to change, put and free. */
struct override *overrides_edit_key(const struct overrides *overrides, const struct key *key);
struct override *overrides_edit_tier(const struct overrides *overrides, enum tier tier);
struct override *overrides_edit_network(const struct overrides *overrides, struct network network);
struct override *overrides_edit_allowed(const struct overrides *overrides, struct network network);
struct override *overrides_edit_mode(const struct overrides *overrides);
/* Keeps a copy in place of the record with the same identity. An empty one only removes that. */
void overrides_put(struct overrides *overrides, const struct override *record);

/* Removes the records of the tier's keys and of its default. */
void overrides_drop_tier(struct overrides *overrides, enum tier tier);

/* The network that `block ip TEXT` means: a plain IPv6 address stands for its counted network. */
bool override_parse_network(const char *text, size_t size, unsigned ipv6_prefix,
                            struct network *network);

/* NULL if there is none. Records that the collection gives out are valid until it next changes. */
const struct override *overrides_find_key(const struct overrides *overrides, enum tier tier,
                                          const struct key_name *name);
const struct override *overrides_find_network(const struct overrides *overrides,
                                              struct network network);
/* The record with the same identity, or NULL. */
const struct override *overrides_find(const struct overrides *overrides,
                                      const struct override *like);
/* The tokens that the admin gave this label: the first if `after` is NULL, else the next. */
const struct override *overrides_find_label(const struct overrides *overrides, const char *label,
                                            const struct override *after);
size_t overrides_ban_count(const struct overrides *overrides);
size_t overrides_count(const struct overrides *overrides, enum override_kind kind);
/* The records of one kind, ordered by tier and name. NULL after the last. `record` may be a copy,
 * even of one since removed, so a long listing can go on after a pause. */
const struct override *overrides_first(const struct overrides *overrides, enum override_kind kind);
const struct override *overrides_next(const struct overrides *overrides,
                                      const struct override *record);

/* The Unix time at which a block, cooldown, grant or shadow mode next ends, or UINT64_MAX. Workers
 * see the end of all but a network's block by themselves. */
uint64_t overrides_next_expiry_ms(const struct overrides *overrides);
/* Drops what has ended from one record, and gives a copy of what is left (perhaps empty) to store,
 * amend with and free. NULL when nothing more has ended. */
struct override *overrides_expire_one(struct overrides *overrides, uint64_t now_ms);
