/* An alert's way from being raised to being handed out: it is worded and addressed before the loop
 * next sleeps, stored with its mark in one transaction, and only then shown and sent. So a crash
 * neither loses one nor raises it twice. Use it from the loop. */
#pragma once

#include "daemon/alerts/history.h"
#include "daemon/alerts/outbox.h"

struct dispatch;

struct dispatch_parts {
    struct ev_loop *loop;
    struct rules *rules;
    struct store *store;
    struct history *history;
    struct outbox *outbox;
    struct bulletin *bulletin; /* NULL without a cluster */
};

struct dispatch *dispatch_open(const struct dispatch_parts *parts);
void dispatch_close(struct dispatch *dispatch);
/* Copies the alert, and returns its number. */
uint64_t dispatch_add(struct dispatch *dispatch, const struct alert *alert);
/* The same for one that another host has sent, and this one only shows. */
void dispatch_add_foreign(struct dispatch *dispatch, const struct key *key, const uint8_t *message,
                          size_t size);
/* Withdraws the key's alerts that are still on their way. */
void dispatch_forget(struct dispatch *dispatch, const struct key *key);
/* Whether it would go to a working receiver whose queue is nearly full. */
bool dispatch_is_crowded(const struct dispatch *dispatch, const struct alert *alert);
