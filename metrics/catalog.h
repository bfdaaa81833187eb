/* Every metric that Slotgate publishes. */
#pragma once

enum metric {
    METRIC_DECISIONS,
    METRIC_REJECTIONS,
    METRIC_SHADOW_REJECTIONS,
    METRIC_SHADOW_MODE,
    METRIC_HOT_REQUESTS,
    METRIC_HOT_REJECTIONS,
    METRIC_KEYS,
    METRIC_KEYS_CAPACITY,
    METRIC_KEYS_RECLAIMED,
    METRIC_CELLS,
    METRIC_CELLS_CAPACITY,
    METRIC_LEASES,
    METRIC_LEASES_CAPACITY,
    METRIC_LEASES_LOST,
    METRIC_WORKERS,
    METRIC_SEGMENT_BYTES,
    METRIC_BOOKED_ITEMS,
    METRIC_BOOKED_TOKENS,
    METRIC_BOOKED_DOLLARS,
    METRIC_LATE_SETTLES,
    METRIC_REPEATED_IDS,
    METRIC_LEDGER_HEALTHY,
    METRIC_LEDGER_LAG,
    METRIC_LEDGER_JOBS,
    METRIC_LEDGER_COMMITS,
    METRIC_RELOADS,
    METRIC_LAST_RELOAD_SUCCESSFUL,
    METRIC_START_TIME,
    METRIC_BUILD,
    METRIC_COUNT
};

enum { METRIC_LABELS_MAX = 2 };

/* A name that ends in _total is a counter's, and any other a gauge's. */
struct metric_family {
    const char *name;
    const char *help;
    const char *labels[METRIC_LABELS_MAX];
};

extern const struct metric_family metric_catalog[METRIC_COUNT];
