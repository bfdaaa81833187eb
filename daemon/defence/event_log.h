/* Folds the samples of refusals into events, and hands those to the ledger. Use it on the loop. */
#pragma once

#include "daemon/insight/samples.h"
#include "daemon/rules/rules.h"

struct event_log;

struct event_log *event_log_open(struct ev_loop *loop, struct rules *rules, struct ledger *ledger,
                                 struct samples *samples);
/* Hands over every refusal so far, folded or not. It has the form of an errand. */
void event_log_flush(void *event_log);
/* After ledger_close. NULL is passed over. */
void event_log_close(struct event_log *log);

/* The Unix time before which events are no longer kept. Any thread may call. */
int64_t event_log_kept_from_ms(struct config_events settings);
