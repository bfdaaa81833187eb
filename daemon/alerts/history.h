/* The latest alerts, for the socket's subscribers. Each subscriber keeps its own place, so one that
 * is slow or gone costs nothing. Use it from the loop. */
#pragma once

#include <ev.h>

#include "daemon/alerts/notice.h"
#include "daemon/alerts/store.h"

enum { HISTORY_KEPT = 5000, HISTORY_WAITERS_MAX = 256 };

struct history;

struct history *history_open(struct ev_loop *loop, struct store *store, struct database *stored);
void history_close(struct history *history);

/* The number of the last alert published. */
uint64_t history_last(const struct history *history);
/* An alert is stored first, and published, in order, once that is on disk. */
void history_store(struct history *history, uint64_t number, const struct notice *notice);
void history_publish(struct history *history, uint64_t number, struct notice *notice);
/* In place of publishing it. Its number stays unused. */
void history_withdraw(struct history *history, uint64_t number);
/* NULL if it is not kept. */
const struct notice *history_find(const struct history *history, uint64_t number);
void history_forget(struct history *history, const struct key *key);

/* Calls `wake` once, when there is an alert after `after` or the time is up. Returns false, and
 * never calls it, if too many are waiting. */
bool history_wait(struct history *history, uint64_t after, double seconds, void (*wake)(void *),
                  void *context);
/* Wakes everyone now, and lets no one wait from here on. */
void history_end_waits(struct history *history);
