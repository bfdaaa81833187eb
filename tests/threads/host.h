/* The daemon's side of a segment, on one thread of the workers' own process. ThreadSanitizer then
 * sees the keeper's accesses too, and the order that they put between the workers'. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/segment/segment.h"

struct host {
    struct segment *segment;
    struct key_secret secret;
    uint64_t settled_tokens; /* booked, and not as estimates */
};

/* The config names the socket, by which a gate finds the segment. No one listens there. */
void host_open(struct host *host, const struct config *config);
void host_reload(struct host *host, const struct config *config);
/* Reclaims, books and reads samples. */
void host_tend(struct host *host);
/* Removes the segment's files, and falls silent. Its leases can still be booked. */
void host_withdraw(struct host *host);
void host_book(struct host *host);
