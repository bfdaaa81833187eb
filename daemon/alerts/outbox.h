/* Alerts on their way to webhooks and e-mail. Each webhook and each operator's address has a queue
 * of its own, and keys' contacts share one. Use it from the loop. */
#pragma once

#include "daemon/alerts/courier.h"
#include "daemon/alerts/store.h"

struct outbox;
struct delivery;

struct outbox_counts {
    uint64_t delivered, failed; /* tries */
    uint64_t dropped, waiting;  /* alerts */
};

/* Takes up the deliveries that the last daemon left. */
struct outbox *outbox_open(struct ev_loop *loop, struct store *store, struct database *stored,
                           struct config *config);
/* A new config may have mended a receiver, so each is tried again at once. */
void outbox_configure(struct outbox *outbox, struct config *config);
void outbox_close(struct outbox *outbox);

/* A delivery is stored first, and released, to be sent, once that is on disk. */
struct delivery *outbox_store(struct outbox *outbox, enum way way, const char *address,
                              struct notice *notice);
void outbox_release(struct delivery *delivery);
/* In place of releasing it. */
void outbox_discard(struct delivery *delivery);
/* Whether a receiver that has lately taken alerts is nearly full, with `coming` more. The contacts'
 * address is "". */
bool outbox_is_crowded(const struct outbox *outbox, const char *address, size_t coming);

/* Drops what has waited longer than the config's `give_up_after`. */
void outbox_expire(struct outbox *outbox);
void outbox_forget(struct outbox *outbox, const struct key *key);
/* One for each way. */
const struct outbox_counts *outbox_counts(const struct outbox *outbox);
