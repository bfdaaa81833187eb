/* This host's part in a cluster's lending: a thread with an event loop of its own, which borrows
 * allowance from Redis for the workers. Any thread may make these calls. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/segment/inspect.h"

#define LENDING_ERROR g_quark_from_static_string("slotgate-lending")

struct ledger;
struct lending;

enum { HOST_ID_SIZE = 33, HOST_NAME_SIZE = 64, LENDING_FAULT_SIZE = 256 };

struct cluster_host {
    char id[HOST_ID_SIZE]; /* its ledger's, in hex */
    char name[HOST_NAME_SIZE];
    uint64_t config_digest;
    bool is_self;
    bool is_live;      /* Redis has heard from it in the last few seconds */
    bool has_reported; /* since Redis last lost its data */
};

enum lending_state {
    LENDING_CUT_OFF,    /* from Redis */
    LENDING_REBUILDING, /* Redis waits for hosts' reports */
    LENDING_HEALTHY,
};

/* Counts are since the daemon started. */
struct lending_view {
    enum lending_state state;
    char fault[LENDING_FAULT_SIZE]; /* why it is cut off */
    GArray *hosts;  /* struct cluster_host, as last heard, and always this one; for g_array_unref */
    uint64_t loans; /* counters that it is watching now */
    uint64_t exchanges, trips, recalls, rebuilds;
};

/* After ledger_start. It waits a few seconds for Redis, so that the first requests find loans, and
 * then starts with or without it. `config_digest` stands for all that hosts must agree on. */
struct lending *lending_open(const struct config *config, uint64_t config_digest,
                             struct segment *segment, struct ledger *ledger, GError **error);
/* Takes NULL. It first gives back what quiet keys hold. Other loans of rates and seats then lapse,
 * unless another daemon starts in time. */
void lending_close(struct lending *lending);

void lending_set_digest(struct lending *lending, uint64_t config_digest);
void lending_view(struct lending *lending, struct lending_view *view);

/* These two wait for Redis, for up to a second, so they are not for the daemon's loop. */

/* Takes a silent host off the roster. What it last reported stays spent, and the rest of its loans
 * are lent again. Fails for a host that is live. */
bool lending_drop_host(struct lending *lending, const char *id, GError **error);
/* inspect_key counts other hosts' usage as this host last heard of it, which may be never. This
 * brings `count` of its results up to what Redis knows, and makes no call on the segment. If it
 * fails they stay as they were. */
bool lending_complete(struct lending *lending, const struct key *keys, struct key_state *states,
                      size_t count, GError **error);
