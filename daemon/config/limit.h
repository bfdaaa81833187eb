/* One limit as users write it, in the config file or to the admin's `set`. */
#pragma once

#include "daemon/config/zone.h"
#include "proto/policy.h"

enum { LIMIT_MODEL_SIZE = 128, THRESHOLDS_MAX = 6 };

/* A quota's `alert_at`. */
struct thresholds {
    uint32_t own; /* not 0: they replace those of `alerts`, even if there are none */
    uint32_t count;
    uint32_t per_million[THRESHOLDS_MAX]; /* rising */
};

/* Plain data, already validated: copy it freely. The fields are those of struct policy_limit. */
struct config_limit {
    enum kind kind;
    enum unit unit;
    enum period period; /* quotas; otherwise PERIOD_LIFETIME */
    enum spill spill;
    unsigned flags; /* enum limit_flag */
    uint64_t amount;
    uint64_t capacity;        /* the burst of a rate, and otherwise the amount */
    uint64_t length_ns;       /* rates and windows */
    struct rate rate;         /* rates */
    uint64_t overage_ceiling; /* AMOUNT_MAX for none */
    uint32_t overage_per_mille;
    uint32_t reserve_per_million;
    uint32_t anchor;               /* `from` as Unix time, or 0 */
    const struct named_zone *zone; /* its own or the daemon's; never NULL */
    bool has_own_zone;
    struct thresholds thresholds;
    char name[LIMIT_NAME_SIZE];   /* empty for none */
    char model[LIMIT_MODEL_SIZE]; /* a glob; empty for every request */
};

struct config_pair {
    const char *setting, *value; /* {"rate", "10/s"}, {"burst", "100"}, {"shadow", "true"} */
};

/* `zone` is the daemon's. The error names the setting, but no file or line. */
bool config_limit_parse(const struct config_pair *pairs, size_t count,
                        const struct named_zone *zone, struct config_limit *limit, GError **error);
/* As config_limit_parse. On failure `*culprit` is the pair at fault, or `count` for them all. */
bool config_limit_parse_blaming(const struct config_pair *pairs, size_t count,
                                const struct named_zone *zone, struct config_limit *limit,
                                size_t *culprit, GError **error);
/* The rules for a list: its length, no name or limit twice, one credit quota a unit. */
bool config_limits_check(const struct config_limit *limits, size_t count, GError **error);
/* As it would stand between braces in the file: `rate = "10/s"; burst = "100";`. For g_free. */
char *config_limit_format(const struct config_limit *limit);
