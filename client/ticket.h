/* What a slotgate_lease holds: enough to find its record, and to settle after that has gone. */
#pragma once

#include "client/engine/lease.h"
#include "client/slotgate.h"

enum ticket_standing {
    TICKET_NONE,
    TICKET_OPEN,
    TICKET_ESTIMATED, /* ended with no usage, so a settle may still correct it */
    TICKET_SETTLED,
};

struct __attribute__((may_alias)) ticket {
    uint32_t standing;
    uint16_t is_paced; /* so that a settle must read the clock */
    uint16_t updated;  /* an update or a settle was tried, so a failure is no longer free */
    uint64_t segment_id, serial;
    uint64_t channel_serial; /* after a reroute, the record with the channel's holds */
    uint64_t channel_tag;
    uint64_t ttl_ns, requests;
    struct lease_usage estimate;
    struct token_counts noted; /* the last update, or else the estimate */
    struct price price;        /* as it was at the acquire */
};
_Static_assert(sizeof(struct ticket) <= sizeof(slotgate_lease), "a ticket fits in a lease");

static inline struct ticket *ticket_of(slotgate_lease *lease)
{
    return (struct ticket *)lease;
}

/* Sets the lease hazard. Fails unless the record is still open. */
bool ticket_find(struct worker *worker, const struct ticket *ticket, uint64_t serial,
                 struct lease *lease);
/* Ends one of the ticket's records, as lease_end does. Fails if it had ended already. */
bool ticket_end_record(struct worker *worker, const struct ticket *ticket, uint64_t serial,
                       const struct lease_usage *usage);
int ticket_closed_error(void);
/* Checks that the counts are in range and that no part exceeds its whole. */
int usage_to_counts(const slotgate_usage *usage, struct token_counts *counts);
