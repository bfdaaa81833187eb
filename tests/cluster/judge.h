/* Judges a limit from what was admitted, knowing nothing of loans. */
#pragma once

#include <glib.h>

#include "proto/policy.h"

struct admission {
    uint64_t at, until; /* a seat is held in between */
    uint64_t amount;
    uint64_t cap;    /* the limit then in force */
    uint64_t slack;  /* how far past it a weaker bound lets the cluster go */
    uint32_t period; /* of a quota, by the clock of the host that admitted it */
};

struct ruling {
    double fullest; /* the most that the limit has held, as a part of it. Above 1 is a breach. */
    uint64_t at;
};

/* `admissions` are in order of time. */
struct ruling judge(enum kind kind, uint64_t length_ns, const GArray *admissions);

/* It allows for the rounding of doubles. */
static inline bool judge_finds_breach(struct ruling ruling)
{
    return ruling.fullest > 1 + 1e-9;
}
