/* The usage histories of a bounded number of quotas, and the file that carries them over a restart.
 *
 * Only the loop changes them. It does so under the lock, which other threads take to read. */
#pragma once

#include <glib.h>

#include "metrics/forecast.h"
#include "proto/key.h"

enum { HISTORIES_MAX = 16384 };

/* What the file holds of a quota. It has no name, so a forgotten key leaves none behind. */
struct quota_record {
    uint64_t id;
    uint64_t total;            /* in the period, with overage and what resets wrote off */
    uint32_t ends_at;          /* of the period */
    uint32_t capped;           /* it is refusing, so its use says nothing of the demand */
    float share, former_share; /* used, in this period and the one before */
    struct burn_history burn;
};

struct history {
    struct quota_record record;
    bool has_key; /* false from a restart until the key is met again */
    bool listed;  /* the config or an admin names the key */
    uint32_t shape;
    double judged_at;      /* for an alert */
    double alarming_since; /* or 0; it moves up every few minutes */
    uint64_t total_then;
    struct key key;
};

struct histories;

/* Reads the file if there is one. One that is damaged is logged and passed over. */
struct histories *histories_open(const char *state_dir);
/* Any thread. It waits for the disk, and logs a failure. */
void histories_save(struct histories *histories);
void histories_free(struct histories *histories);

void histories_lock(struct histories *histories);
void histories_unlock(struct histories *histories);

uint64_t history_id(const struct key *key, uint32_t shape);
/* What is used of it in the period that holds `now`. */
double history_share(const struct history *history, double now);

/* Each of these may give NULL. `place` is below HISTORIES_MAX. */
struct history *histories_at(const struct histories *histories, size_t place);
struct history *histories_find(const struct histories *histories, uint64_t id);
/* A history with only its id, in free room or in place of one that matters less. */
struct history *histories_add(struct histories *histories, uint64_t id, bool listed, double share,
                              double now);
void histories_remove(struct histories *histories, uint64_t id);
size_t histories_count(const struct histories *histories);
