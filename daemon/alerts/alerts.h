/* Alerts: any module raises one on the loop, and it reaches the log, the socket's subscribers,
 * webhooks and e-mail. Raising copies what it is given, and never waits. */
#pragma once

#include "daemon/config/alert_kinds.h"
#include "daemon/segment/inspect.h"

struct ev_loop;
struct exposition;
struct hub;
struct ledger;
struct rules;
struct alerts;

enum { ALERT_FIGURES_MAX = 8 };

/* Named in lower case with its unit, as "baseline_per_second". */
struct alert_figure {
    const char *name;
    double value;
};

struct alert {
    enum alert_kind kind;
    enum alert_severity severity;
    /* Whom it concerns, or NULL. Its tier, name and model are read; the tag is not. */
    const struct key *key;

    /* What happened, to follow the key's name: "is sending 12 times its usual traffic". With no
     * key, a whole sentence. No full stop. A key's own contact may be sent it, so it holds nothing
     * of another key. */
    const char *summary;
    const char *advice; /* what the operator can do, in whole sentences; NULL for the kind's own */
    struct alert_figure figures[ALERT_FIGURES_MAX]; /* up to the first with no name */

    /* For an alert about one of the key's quotas, as inspect_key gave it. The alert then gives
     * the limit, used, remaining and the next reset. Else NULL. */
    const struct limit_state *quota;
    double runs_out_at; /* with `quota`: Unix time, or 0 if that is not expected or known */
    bool lasts;         /* with `quota`: it is expected to last until the reset */

    /* Not NULL: until the Unix time `once_until`, also across restarts, no other alert is raised
     * with the same kind, key and `once`, and with `quota` the same quota and period. So "" will
     * often do. With `quota`, a `once_until` of 0 means the period's end. Repeats cost little. */
    const char *once;
    uint32_t once_until;

    /* For a threshold of the `alerts` list: entries with another `at` are not sent it. */
    uint32_t rules_at_per_million;
    bool is_hosts_own; /* in a cluster: it is about a limit that each host counts apart */
};

/* For the tiers whose keys many callers share, and for TABLE_COUNT, which is no key. */
static inline bool alert_is_urgent(int tier)
{
    return tier == TIER_GLOBAL || tier == TIER_POOL || tier == TIER_CHANNEL || tier == TABLE_COUNT;
}

/* After ledger_start. `hub` is NULL without a cluster, and closes first. */
struct alerts *alerts_open(struct ev_loop *loop, struct rules *rules, struct ledger *ledger,
                           struct hub *hub, GError **error);
/* Takes NULL. Close whatever raises alerts first, and the ledger after. */
void alerts_close(struct alerts *alerts);

/* It makes no call on the segment, so the caller's struct key_state stays good. Returns false
 * if it was held back, among too many of its kind and tier or for want of room: raise it again
 * later. */
bool alerts_raise(struct alerts *alerts, const struct alert *alert);
/* The same, but it ignores `once`, and returns the alert's number or 0. */
uint64_t alerts_raise_numbered(struct alerts *alerts, const struct alert *alert);

/* Removes the key's alerts, sent or not. */
void alerts_forget(struct alerts *alerts, const struct key *key);
/* Adds the counts of alerts and deliveries. */
void alerts_expose(const struct alerts *alerts, struct exposition *page);

struct marks *alerts_marks(struct alerts *alerts);
/* NULL without a cluster. */
struct bulletin *alerts_bulletin(struct alerts *alerts);
struct history *alerts_history(struct alerts *alerts);
