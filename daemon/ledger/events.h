/* The event log as the ledger keeps it. */
#pragma once

#include <glib.h>

#include "proto/policy.h"

struct database;

enum {
    EVENT_NAME_MAX = 79, /* as much of a key as every sample holds */
    EVENT_FIGURE_SIZE = 128,
};

enum event_flag { EVENT_SHADOW = 1, EVENT_ESTIMATED = 2, EVENT_MANY_KEYS = 4 };

/* The key that refused, and then who asked and for what. */
enum event_role { EVENT_KEY, EVENT_IP, EVENT_TOKEN, EVENT_USER, EVENT_MODEL, EVENT_ROLES };

/* The start of a struct key_name. The bytes past `size` are zero. */
struct event_name {
    bool present;
    uint8_t size;
    char bytes[EVENT_NAME_MAX];
};

/* One refusal, or `count` alike. */
struct event {
    uint64_t number; /* given when it is stored */
    int64_t first_ms, last_ms;
    uint64_t count;
    uint8_t flags, reason, tier;
    uint32_t shape; /* of the limit, or 0 */
    uint64_t demand, capacity;
    char figure[EVENT_FIGURE_SIZE], limit_name[LIMIT_NAME_SIZE];
    struct event_name names[EVENT_ROLES];
};

/* Events to add, and what of the log to keep afterwards. */
struct event_batch {
    const struct event *events;
    size_t count;
    int64_t keep_from_ms;
    uint32_t keep_most;
};

struct event_query {
    bool has_after; /* the first `most` after `after`; otherwise the last `most` */
    uint64_t after;
    uint32_t most;
    int64_t from_ms, until_ms;
    enum reason reason; /* REASON_NONE for all */
    enum tier tier;     /* TIER_COUNT for all */
    struct event_name key;
};

struct event_name event_name_of(const struct key_name *name);

void events_store(struct database *database, const struct event_batch *batch);
/* Appends to `page`, sets where to go on from, and returns whether more events match. */
bool events_find(struct database *database, const struct event_query *query, GArray *page,
                 uint64_t *after);
/* Deletes every event that names the key. */
void events_forget(struct database *database, const struct key *key);
