/* The running daemon: everything but its options and its signals. */
#pragma once

#include "daemon/control/control.h"

/* In the order that they open. */
struct parts {
    struct ev_loop *loop;
    struct segment *segment;
    struct ledger *ledger;
    struct lending *lending; /* NULL without a cluster */
    struct hub *hub;         /* likewise */
    struct forecasts *forecasts;
    struct alerts *alerts;
    struct lookout *lookout;
    struct samples *samples;
    struct traffic *traffic;
    struct standing *standing; /* NULL without a cluster */
    struct monitor *monitor;
    struct http *http;
    struct check *check;
    struct survey *survey;   /* likewise */
    struct sharing *sharing; /* likewise */
    struct control *control;
    struct event_log *events;
    struct sentry *sentry;
    struct server *server;
    struct api *api;
};

/* Takes `parts` with only the loop set. It serves while the caller runs the loop. */
bool parts_open(struct parts *parts, struct rules *rules, GError **error);
/* Also after a failure to open. */
void parts_close(struct parts *parts);
