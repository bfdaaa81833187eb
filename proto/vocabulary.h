/* The product's enumerations and their names. The numbers are stored, so they never change. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

__extension__ typedef unsigned __int128 uint128;

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_SECOND UINT64_C(1000000000)
#define NANODOLLARS_PER_DOLLAR UINT64_C(1000000000)

/* The most that a limit or a counter holds: 72 million dollars, in nano-dollars. */
#define AMOUNT_MAX ((UINT64_C(1) << 56) - 1)
/* The most that one call counts, and the largest amount of a window. */
#define CALL_AMOUNT_MAX ((UINT64_C(1) << 50) - 1)
/* The Unix time at which a lifetime quota ends, and an open-ended block. */
#define FOREVER UINT32_MAX

/* In the order that they are judged. Models have no limits: their table only names them. */
enum tier {
    TIER_GLOBAL,
    TIER_IP,
    TIER_EXTRA_1, /* the config names these */
    TIER_EXTRA_2,
    TIER_EXTRA_3,
    TIER_TOKEN,
    TIER_USER,
    TIER_POOL,
    TIER_CHANNEL,
    TIER_COUNT,
    TIER_MODEL = TIER_COUNT,
    TABLE_COUNT
};

enum { EXTRA_TIERS = TIER_TOKEN - TIER_EXTRA_1, TIER_NAME_SIZE = 24 };

static inline bool tier_is_extra(int tier)
{
    return tier >= TIER_EXTRA_1 && tier < TIER_TOKEN;
}

/* The global key and channels are the operator's. */
static inline bool tier_is_callers(int tier)
{
    return tier != TIER_GLOBAL && tier != TIER_CHANNEL;
}

enum kind { KIND_RATE = 1, KIND_WINDOW, KIND_CONCURRENT, KIND_QUOTA, KIND_COUNT };

/* Money is counted in nano-dollars. */
enum unit { UNIT_REQUESTS, UNIT_TOKENS, UNIT_MONEY, UNIT_COUNT };

enum period { PERIOD_LIFETIME, PERIOD_HOUR, PERIOD_DAY, PERIOD_WEEK, PERIOD_MONTH, PERIOD_COUNT };

/* What a spent quota does, and so also which purse a counter is: the quota's own (reject), its
 * overage, or the key's credit. */
enum spill { SPILL_REJECT, SPILL_OVERAGE, SPILL_CREDIT, SPILL_COUNT };

enum reason {
    REASON_NONE,
    REASON_RATE,
    REASON_CONCURRENCY,
    REASON_QUOTA,
    REASON_TOO_LARGE,
    REASON_BLOCKED,
    REASON_COOLDOWN,
    REASON_FULL,
    REASON_UNAVAILABLE,
    REASON_COUNT
};

/* Where a key's limits come from, weakest first. */
enum source { SOURCE_DEFAULT, SOURCE_REQUEST, SOURCE_FILE, SOURCE_ADMIN, SOURCE_COUNT };

/* An extra tier has only a stand-in here, which no config can give as a name. */
extern const char *const tier_names[TABLE_COUNT];
extern const char *const kind_names[KIND_COUNT];
extern const char *const unit_names[UNIT_COUNT];
extern const char *const period_names[PERIOD_COUNT];
extern const char *const spill_names[SPILL_COUNT];
extern const char *const reason_names[REASON_COUNT];
extern const char *const source_names[SOURCE_COUNT];
