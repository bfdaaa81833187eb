/* A config file, parsed and validated. It never changes once loaded, so any thread may read it. */
#pragma once

#include <netinet/in.h>

#include "daemon/config/error.h"
#include "daemon/config/limit.h"
#include "daemon/config/notify.h"

struct config_limits {
    const struct config_limit *items;
    size_t count;
};

struct config_plan {
    const char *name;
    struct config_limits limits;
};

/* What a tier or a key is limited by: a plan, limits of its own, or neither. Never both. */
struct config_profile {
    const struct config_plan *plan; /* points into the config's `plans` */
    bool has_limits;                /* true also for `limits = ()`, which is unlimited */
    struct config_limits limits;
};

struct config_strings {
    const char *const *items;
    size_t count;
};

/* A setting that was left out is NULL or 0. No two keys of a tier have one `stored` name. */
struct config_key {
    /* `key`, for key_from_text. NULL for a token given by `sha256`. A token's text is a secret. */
    const char *text;
    struct {
        const char *bytes;
        size_t size;
    } stored;               /* its struct key_name; for a token, the SHA-256 */
    struct address address; /* IPs, for key_from_address */
    struct config_profile profile;
    uint32_t anchor;     /* Unix time */
    const char *contact; /* an e-mail address */

    /* Tokens only. */
    const char *name; /* unique */
    const char *user, *pool;
    bool low_priority;

    /* Channels only. */
    const char *group;
    struct config_strings models; /* globs; none means every model */
    uint32_t weight;              /* at least 1 */
};

struct config_tier {
    const char *name;              /* of an extra tier; NULL if the config does not use it */
    bool pending;                  /* its number is still to be cleared of another's usage */
    struct config_profile profile; /* the default; neither plan nor limits means unlimited */
    bool deny_unknown;
    const struct config_key *keys;
    size_t key_count;
};

struct config_networks {
    const struct network *items;
    size_t count;
};

struct config_model {
    const char *name; /* unique */
    struct price price;
};

struct config_downgrade {
    const char *from; /* a glob */
    const char *to;
    const char *channel; /* or NULL */
    uint32_t at_per_million;
};

struct config_http {
    bool enabled;       /* false after `listen = "off"` */
    const char *listen; /* as written, for messages */
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
    } address; /* port 0 asks for any free one */
    socklen_t address_size;
    const char *unix_path; /* in place of `address`; only for the check endpoint */
};

struct config_http_check {
    struct config_http listener;
    struct config_strings trusted_proxies; /* for slotgate_proxies_new */
};

/* `count` of something within a length of time. A count of 0 is off. */
struct config_trigger {
    uint64_t count, length_ns;
};

struct config_defence {
    struct config_events {
        uint64_t keep_ns; /* 0: no log */
        uint32_t most;
    } events;
    struct config_ban {
        struct config_trigger refusals;
        uint32_t seconds, most;
    } ban;
    struct config_attack {
        struct config_trigger requests;
        uint32_t seconds, per_million;
    } attack;
};

struct config_server {
    const char *host; /* a name or an address, without brackets; or a Unix socket's path */
    uint16_t port;    /* 0 for a Unix socket */
};

struct config_login {
    const char *user, *password; /* each may be NULL; a user has a password */
};

enum { SENTINELS_MAX = 15 };

struct config_cluster {
    bool enabled;
    const char *name; /* sets its keys apart from another cluster's in the same Redis */
    const char *host; /* this host's name, for people */
    /* The connection: `redis`, or else the master that the Sentinels name */
    struct config_server redis, sentinels[SENTINELS_MAX];
    size_t sentinel_count;
    const char *master;
    struct config_login login, sentinel_login;
    uint32_t database;
    /* Lending */
    uint32_t reserve_per_million; /* of each rate, window and seat limit, for all hosts together */
    uint32_t overdraft_per_million; /* likewise, and of each quota too */
    uint64_t seats_lapse_ns;        /* how long a silent host's seats stay its own */
};

struct config {
    const char *path;                /* NULL when all is default */
    const char *socket, *state_dir;  /* absolute */
    const char *segment;             /* "/name", or NULL to derive it from the socket */
    const char *group, *admin_group; /* names or numbers, not yet looked up; or NULL */
    struct config_http http;
    const char *admin_secret; /* NULL turns the admin API off */
    struct config_http_check http_check;
    uint32_t capacity[TIER_COUNT], lease_capacity;
    const struct named_zone *zone;
    uint64_t ledger_detail_ns; /* how long line items are kept; at least the 7 days of an id */
    uint64_t default_input_tokens, default_output_tokens;

    const struct config_plan *plans; /* in the order of their names */
    size_t plan_count;
    struct config_tier tiers[TIER_COUNT];
    GHashTable *tokens_by_name; /* of struct config_key */
    struct config_networks allowed, denied;
    uint32_t ipv6_prefix;
    struct config_defence defence;

    /* The price file's models that have a price, and the config's own, which win over them. */
    const struct config_model *models;
    size_t model_count;
    const struct config_downgrade *downgrades;
    size_t downgrade_count;
    struct config_notify notify;
    struct config_cluster cluster;
};

/* `path` NULL gives all defaults. An error reads "FILE:LINE: what is wrong; what would be right",
 * and never holds a token's text. Safe on any thread. */
struct config *config_load(const char *path, GError **error);
struct config *config_ref(struct config *config);
/* Frees it with the last reference. Takes NULL. */
void config_unref(struct config *config);

/* The file's extra tiers come numbered in its order. This moves the one at each index to
 * `numbers[index]`, and is for before the config is shared. The numbers all differ. */
void config_renumber_extras(struct config *config, const enum tier numbers[EXTRA_TIERS]);
/* Whether requests can name the tier. */
bool config_tier_is_open(const struct config *config, enum tier tier);

/* The plan with this name, or NULL. */
const struct config_plan *config_find_plan(const struct config *config, const char *name);

bool config_server_equal(const struct config_server *a, const struct config_server *b);
bool config_cluster_equal(const struct config_cluster *a, const struct config_cluster *b);
/* The copy's texts live in `texts`, so that it may outlast the config. */
struct config_cluster config_cluster_copy(const struct config_cluster *cluster,
                                          GStringChunk *texts);
