/* Carries alerts to webhooks and mail servers, each try on a thread, since a name look-up, a TLS
 * handshake and libcurl's SMTP all block. */
#pragma once

#include <ev.h>

#include "daemon/alerts/notice.h"
#include "daemon/alerts/transfer.h"

/* The numbers are stored, so they never change. */
enum way { WAY_WEBHOOK, WAY_EMAIL, WAY_CONTACT, WAY_COUNT };

struct courier;

/* All that it points to must last until `done` is called, on the loop. */
struct trip {
    enum way way;
    const struct notice *notice;
    const char *secret; /* a webhook's, or NULL for the daemon's own */
    void (*done)(void *trip);

    struct transfer transfer; /* give its config and address, and its handle or NULL */
    enum transfer_result result;
    bool was_test;
};

struct courier *courier_open(struct ev_loop *loop);
void courier_send(struct courier *courier, struct trip *trip);
/* Gives the trips on their way a second or two to end. */
void courier_close(struct courier *courier);
