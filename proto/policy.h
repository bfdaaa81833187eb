/* The policy: the config and the admin's changes, compiled for workers to read in place.
 *
 * It is a file beside the segment that only the daemon writes. A record in it never changes once it
 * is reachable. An admin change appends records to the spare room, stores one _Atomic field or
 * index word (release), and has the revision raised. A reload, or the end of the spare room,
 * replaces the file. Records are 8-byte aligned, and profiles and address sets 64-byte aligned. */
#pragma once

#include "proto/address_set.h"
#include "proto/calendar.h"
#include "proto/geometry.h"
#include "proto/key.h"
#include "proto/price.h"
#include "proto/rate.h"

/* A byte offset in the policy. 0 is nothing. */
typedef uint32_t policy_ref;

enum {
    PROFILE_LIMITS_MAX = 16, /* as users write them */
    LIMIT_NAME_SIZE = 32,
    SWITCHED_NAME_MAX = 127, /* bytes in a downgrade's model, or a channel that Slotgate picks */
    GROUP_CHANNELS_MAX = 256,
};
#define WINDOW_LENGTH_MAX_NS (UINT64_C(3660) * 86400 * NS_PER_SECOND)

struct policy_text {
    policy_ref bytes;
    uint32_t size;
};

/* `count` records, one after another. */
struct policy_list {
    policy_ref first;
    uint32_t count;
};

/* A shape says which counter of a key a limit uses, and is stored in the ledger. Limits share a
 * shape when usage carries over between them. `variant` is an unkeyed hash of the length, the model
 * pattern, each_model, and the limit's rank among otherwise equal ones of its profile. A key's
 * credit has one shape a unit: a lifetime, with variant 0. */
static inline uint32_t shape_make(enum kind kind, enum unit unit, enum period period,
                                  enum spill purse, uint32_t variant)
{
    return kind | unit << 3 | period << 5 | purse << 8 | variant << 10;
}

static inline enum kind shape_kind(uint32_t shape)
{
    return shape & 7;
}

static inline enum unit shape_unit(uint32_t shape)
{
    return shape >> 3 & 3;
}

static inline enum period shape_period(uint32_t shape)
{
    return shape >> 5 & 7;
}

static inline enum spill shape_purse(uint32_t shape)
{
    return shape >> 8 & 3;
}

/* The counter that takes what does not fit in a quota. */
static inline uint32_t shape_of_spill(uint32_t quota, enum spill spill)
{
    return spill == SPILL_CREDIT
               ? shape_make(KIND_QUOTA, shape_unit(quota), PERIOD_LIFETIME, SPILL_CREDIT, 0)
               : quota | SPILL_OVERAGE << 8;
}

enum limit_flag {
    LIMIT_SHADOW = 1,
    LIMIT_EACH_MODEL = 2,
    LIMIT_FROM_FIRST_USE = 4,
    LIMIT_PACE = 8, /* enforced, with a length code, and a burst of under 2^62 ticks */
    LIMIT_HOST_SCOPE = 16,
    LIMIT_SHARED = 32, /* by the hosts of a cluster, each of which needs a loan: see proto/loan.h */
};

struct policy_limit {
    _Alignas(64) uint32_t shape;
    uint8_t kind, unit, flags, spill;
    struct rate rate;
    uint64_t capacity; /* the burst of a rate, and otherwise the amount */
    uint64_t amount;
    uint64_t length_ns;       /* rates and windows */
    struct policy_text model; /* a glob; bytes 0 for every request */
    char name[LIMIT_NAME_SIZE];
    uint64_t overage_ceiling;     /* the most past the amount; AMOUNT_MAX for no ceiling */
    uint32_t overage_per_mille;   /* the multiplier */
    uint32_t reserve_per_million; /* quotas and seats: kept back from low priority */
    policy_ref zone;              /* quotas: struct zone */
    uint32_t anchor;              /* quotas: `from`, or 0. A key's own anchor wins over it. */
    uint32_t calendar;            /* quotas: an unkeyed hash of the zone's name */
    /* For the first request rate of its length that has no model: rate_length_code. Else 0. */
    uint32_t length_code;
    uint32_t loan_shape; /* of a shared limit's loan cell */
    /* With LIMIT_PACE, worked out ahead: the burst in ticks, its inverse, and a tick's length. */
    uint64_t burst_ticks;
    double share_per_tick, ns_per_tick;
    /* A shared rate is lent in quanta of this many units, and its `ticks_per_ns` is all of them.
     * Its word counts other hosts' debt in steps. A pace has both in ticks too. */
    uint64_t quantum, elsewhere_step, quantum_ticks, step_ticks;
};

/* A list of limits: a plan, a tier's default, or one key's own. */
struct policy_profile {
    _Alignas(64) uint32_t count;
    uint32_t plan_id;        /* a nonzero unkeyed hash of the plan's name, unique; or 0 */
    struct policy_text plan; /* its name */
    /* Whether an express call can take all of the limits: its pace, counted from 1, and a bit for
     * each of the others. */
    bool is_express;
    uint8_t express_pace;
    uint16_t express_claims;
    uint8_t express_cells; /* that those take */
    struct policy_limit limits[];
};

/* An admin's change to one of a key's quotas, or its credit. Several may name one shape. */
struct policy_grant {
    uint32_t shape;
    uint32_t ends_at;  /* the end of the period that it was made in */
    uint64_t tag;      /* 0, or only for one model: its hash_model, or its counters' tag */
    uint64_t added;    /* top-ups; for credit, all that was ever paid in */
    uint64_t forgiven; /* usage that resets have written off */
};

/* A key that the policy names. `name` is a struct key_name's bytes. */
struct policy_key {
    uint64_t tag; /* 0 for no key */
    struct policy_text name;
};

enum entry_flag {
    ENTRY_LISTED = 1, /* passes `unknown = "deny"` */
    ENTRY_LOW_PRIORITY = 2,
};

/* What the file and the admin, merged, say of one key. */
struct policy_entry {
    struct policy_text name;  /* a struct key_name's bytes */
    struct policy_text label; /* a token's `name` */
    policy_ref profile;       /* 0 leaves it to the request, or the tier's default */
    uint8_t source;           /* of the profile */
    uint8_t flags;
    uint32_t anchor;            /* the billing anniversary, or 0 */
    uint32_t blocked_until;     /* Unix time, or 0 */
    uint64_t cooldown_until_ms; /* Unix time, or 0 */
    struct policy_key user, pool;
    struct policy_list grants; /* struct policy_grant */
};

/* An open-addressed hash table, at most half full. A word is the hash's high half and then a
 * policy_ref, or 0. Probing is linear from the hash's low bits. Each record begins with the
 * struct policy_text that finds it, hashed by policy_hash. */
struct policy_index {
    policy_ref words; /* _Atomic uint64_t[mask + 1]; 0 for an index with no room at all */
    uint32_t mask;
    _Atomic uint32_t count;
};

struct policy_model {
    struct policy_text name;
    struct price price; /* cut short after its last step */
};

struct policy_plan {
    struct policy_text name;
    policy_ref profile;
};

struct policy_channel {
    struct policy_text name;
    struct policy_list models; /* struct policy_text globs; none means every model */
    uint32_t weight;           /* at least 1 */
};

struct policy_group {
    struct policy_text name;
    struct policy_list channels; /* struct policy_channel */
};

struct policy_downgrade {
    struct policy_text from; /* a glob */
    struct policy_text to, channel;
    uint32_t at_per_million;
};

struct policy_tier {
    policy_ref profile; /* the default; never 0 */
    bool deny_unknown;
    struct policy_index entries; /* struct policy_entry */
    struct policy_text name;     /* of an extra tier that is in use */
};

/* The numbers of the last line item and admin change that the ledger is known to hold. */
struct ledger_progress {
    int64_t item, change;
};

struct policy {
    /* The segment's keeper owns these. */
    uint64_t signature;
    uint32_t serial; /* of this file */
    _Atomic uint32_t revision;
    _Atomic uint64_t revised_at; /* on the segment's clock */
    struct geometry geometry;
    struct ledger_progress booked; /* for the next daemon */

    /* The compiler owns the rest. */
    uint32_t size, used; /* bytes of the file, and how many hold records */
    struct key_secret secret;
    struct policy_tier tiers[TIER_COUNT];
    struct policy_index plans;       /* struct policy_plan */
    struct policy_index plans_by_id; /* struct policy_plan, whose name is the 4 bytes of its id */
    struct policy_index models;      /* struct policy_model */
    struct policy_index groups;      /* struct policy_group */
    struct policy_list downgrades;   /* struct policy_downgrade; the first that applies wins */
    policy_ref allowed;              /* struct address_set, or 0 */
    policy_ref denied;
    _Atomic policy_ref blocked;    /* networks that the admin has blocked */
    _Atomic uint32_t shadow_until; /* Unix time: refuse nothing before it */
    uint32_t ipv6_prefix;
    _Atomic uint32_t attack_until; /* not 0: the IP tier's default is tightened. For the daemon. */
    _Atomic uint32_t ban_count;
    bool is_in_cluster;
    uint64_t default_input_tokens, default_output_tokens;
};

static inline const void *policy_at(const struct policy *policy, policy_ref ref)
{
    return (const char *)policy + ref;
}

/* Whether the address is in one of the policy's sets, which may be 0. */
static inline bool policy_lists(const struct policy *policy, policy_ref set, struct address address)
{
    return set && address_set_contains(policy_at(policy, set), address);
}

uint64_t policy_hash(const struct policy *policy, const char *name, size_t size);
/* The record with this name, or 0. */
policy_ref policy_find(const struct policy *policy, const struct policy_index *index,
                       const char *name, size_t size);
/* The plan's profile, or NULL. */
const struct policy_profile *policy_plan(const struct policy *policy, const char *name,
                                         size_t size);
/* The model's price, or NULL. */
const struct price *policy_price(const struct policy *policy, const char *model, size_t size);
/* Whether the limit counts a request for this model, which is NULL if the request names none. */
bool limit_applies_to(const struct policy *policy, const struct policy_limit *limit,
                      const char *model, size_t size);
