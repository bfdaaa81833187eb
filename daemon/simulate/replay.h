/* The real engine, on a private segment, in virtual time. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/ledger/records.h"
#include "daemon/segment/inspect.h"
#include "daemon/simulate/trace.h"

struct replay;

struct replay *replay_new(const struct config *config, const struct policy *policy,
                          const struct trace *trace, GError **error);
void replay_free(struct replay *replay);

/* Settles what has ended by the row's time, and acquires for the row. Rows come in order of time.
 */
bool replay_row(struct replay *replay, const struct trace_row *row, slotgate_decision *decision,
                GError **error);
/* Settles the rest, and appends what the ledger would report by model (struct report_row). */
bool replay_finish(struct replay *replay, GArray *models, struct segment_statistics *statistics,
                   GError **error);
