/* The kinds of alert, and what is fixed for each. */
#pragma once

#include <stdbool.h>

enum alert_kind {
    ALERT_THRESHOLD,
    ALERT_FORECAST,
    ALERT_ANOMALY,
    ALERT_BAN,
    ALERT_ATTACK,
    ALERT_DOWNGRADE,
    ALERT_TABLE_FULL,
    ALERT_PERIOD_REPORT,
    ALERT_LIMITS_CHANGED,
    ALERT_CLUSTER,
    ALERT_TEST,
    ALERT_KIND_COUNT
};

enum alert_severity { SEVERITY_INFO, SEVERITY_WARNING, SEVERITY_CRITICAL, SEVERITY_COUNT };

struct alert_kind_facts {
    const char *name;
    bool optional;              /* it goes only to those who name it */
    const char *advice;         /* for operators */
    const char *contact_advice; /* for a key's contact; NULL if none is ever sent this kind */
};

extern const struct alert_kind_facts alert_kinds[ALERT_KIND_COUNT];
extern const char *const alert_severity_names[SEVERITY_COUNT];
