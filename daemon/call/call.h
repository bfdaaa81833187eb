/* One call in progress, as its handler sees it. */
#pragma once

#include "daemon/errors.h"
#include "daemon/lane.h"
#include "daemon/rules/rules.h"
#include "proto/slotgate.pb-c.h"

struct caller {
    uid_t uid;
    const char *name; /* for the audit trail; NULL for that of the user */
    bool admin;
    bool over_http;     /* it has no flags to be advised of, and must say that a text is new */
    bool no_token_text; /* the key came in a URL, which logs keep */
};

/* What handlers work on. */
struct services {
    struct rules *rules;
    struct segment *segment;
    struct ledger *ledger;
    struct lending *lending; /* NULL outside a cluster */
    struct forecasts *forecasts;
    struct traffic *traffic;
    struct alerts *alerts;
    struct lookout *lookout;
    struct survey *survey;   /* NULL without a cluster */
    struct sharing *sharing; /* NULL without a cluster */

    /* control_open sets these. */
    struct lane *loop, *lookups;
    struct roster *roster;
    struct backup *backup;
    double started_at;
    struct event_log *events;
};

struct call {
    const struct services *services;
    const Slotgate__Request *request;
    struct caller caller;
    Slotgate__Response response;
    GPtrArray *pieces; /* the response's memory, or NULL */
};

/* Fills the call's response, or fails. */
typedef bool call_handler(struct call *call, GError **error);

/* As in the protocol: "topup". */
const char *call_name(const struct call *call);

/* For a handler that answers later. Takes `error`, which is NULL for success. Any thread. */
void call_finish(struct call *call, GError *error);
/* The same, sooner, when on the loop. */
void call_finish_on_loop(struct call *call, GError *error);
