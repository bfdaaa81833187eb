/* The optional alerts that tell a key how it stands: its use in a period that has closed, and its
 * limits when they change. */
#pragma once

#include "daemon/config/notify.h"
#include "daemon/lookout/lookout.h"

struct statements;

struct statements *statements_open(struct ev_loop *loop, struct alerts *alerts,
                                   const struct lookout_sources *sources);
void statements_close(struct statements *statements);

/* Reports on the next few quotas whose period has closed. Call it once a second. */
void statements_report_periods(struct statements *statements);
void statements_report_limits(struct statements *statements, const struct key *key);
