/* Watches quotas, downgrades, tables and the calendar for what deserves an alert. Workers do
 * nothing for it: it follows the ledger's feed and the decision samples, on the loop. */
#pragma once

#include "daemon/alerts/alerts.h"

struct forecasts;
struct lookout;
struct samples;

struct lookout_sources {
    struct rules *rules;
    struct segment *segment;
    struct ledger *ledger;
    struct samples *samples;
    struct forecasts *forecasts;
    struct lending *lending; /* NULL without a cluster */
};

struct lookout *lookout_open(struct ev_loop *loop, struct alerts *alerts,
                             const struct lookout_sources *sources);
/* Once the loop has stopped, and before the alerts close. Takes NULL. */
void lookout_close(struct lookout *lookout);

/* After an admin's change to a key, which may have brought it over a threshold or back under. */
void lookout_review(struct lookout *lookout, const struct key *key, bool limits_changed);
