/* What the loop asks of the ledger. Every call copies its arguments and returns at once. Its `done`
 * is called exactly once, later, on the loop, also when the queue is full or the ledger closes.
 * Jobs that write are carried out, and answered, in the order given, but for late settles. */
#pragma once

#include "daemon/ledger/events.h"
#include "daemon/ledger/ledger.h"
#include "daemon/ledger/records.h"

/* It and all that it points to last until `done` returns. */
struct ledger_answer {
    /* As the library's calls: 0 (for a write: it is on disk), SLOTGATE_FULL, or an error.
     * SLOTGATE_ERROR_SYSTEM: the disk fails or the queue is full, and nothing has changed.
     * SLOTGATE_ERROR_TIMEOUT: the usage counts and waits in the segment, but is not on disk yet. */
    int result;
    const char *message; /* "" for 0 */
    bool repeated;       /* with 0: it had been done before, so nothing was done now */

    const struct key *token; /* ledger_find_token */

    /* A page: `count` of one of these. */
    const struct report_row *rows;
    const struct line_item *items;
    const struct audit_entry *entries;
    const struct event *events;
    size_t count;
    bool more;
    uint64_t cursor;            /* pass it to get what follows */
    uint64_t rolled_up_through; /* ledger_export: items up to this number are no longer kept */
};

typedef void ledger_done(const struct ledger_answer *answer, void *context);

struct database;
typedef void ledger_work(struct database *database, void *context);

/* For modules with tables of their own: calls `work` on the writer's thread, within a transaction,
 * unless the disk is failing. It must be quick. */
void ledger_run(struct ledger *ledger, ledger_work *work, ledger_done *done, void *context);

/* `token`, if not NULL, stands for the request's token. SLOTGATE_ERROR_CONFLICT: the id was booked
 * with other amounts. */
void ledger_consume(struct ledger *ledger, const slotgate_request *request, const struct key *token,
                    const slotgate_usage *usage, ledger_done *done, void *context);
/* Answers once the leases that have ended, and the counts of request quotas, are on disk. */
void ledger_catch_up(struct ledger *ledger, ledger_done *done, void *context);
/* Answers once a lease that has ended is on disk. */
void ledger_await_lease(struct ledger *ledger, uint64_t segment_id, uint64_t serial,
                        ledger_done *done, void *context);
/* Replaces the amounts of a lease that was booked as estimated, once. Without `has_cost` the usage
 * is priced by the lease's model. SLOTGATE_ERROR_CLOSED: there is no such estimate.
 * SLOTGATE_ERROR_CONFLICT: it was settled with other amounts. */
void ledger_settle_late(struct ledger *ledger, uint64_t segment_id, uint64_t serial,
                        const slotgate_usage *usage, ledger_done *done, void *context);

struct books;

/* An admin change: overrides to put or delete, and its entry in the audit trail. */
struct ledger_change {
    const struct ledger_override *overrides;
    size_t override_count;
    const struct key *key; /* whom it concerns, or NULL */
    /* NULL reads as "". Keep the key's name out of these, so that forgetting it leaves no trace.
     * With no action there is no audit entry. */
    const char *action, *detail, *reason, *caller;
    /* A change with an id is stored at most once, ever. It is `repeated` if the id was stored with
     * the same key, action and detail, and otherwise SLOTGATE_ERROR_CONFLICT. */
    slotgate_text id;
    /* If set, a change that is not repeated fails as SLOTGATE_ERROR_INVALID, with this message. */
    const char *refusal;
    const char *host; /* in a cluster, where it was made; or NULL */
    /* If set, it is called on the writer's thread as the change is written, in its transaction. */
    void (*also)(struct books *books, void *context);
    void *context;
};

/* "user 42", for g_free: the one way that a detail may name a token's user or pool, since
 * forgetting that key finds it there. */
char *ledger_owner_clause(enum tier tier, const struct key_name *name);

void ledger_store_change(struct ledger *ledger, const struct ledger_change *change,
                         ledger_done *done, void *context);
/* Clears `change->key` in the segment, takes its name off its totals, line items and audit entries,
 * and stores the change. SLOTGATE_ERROR_INVALID: the key has an open lease. */
void ledger_forget(struct ledger *ledger, const struct ledger_change *change, ledger_done *done,
                   void *context);

/* Finds the tokens whose SHA-256 begins with these hex digits. The result is 0, `count` is 0, 1 or
 * 2 for several, and `token` is the first, with its tag. */
void ledger_find_token(struct ledger *ledger, const char *hex_prefix, ledger_done *done,
                       void *context);

/* Gives an extra tier's number a new name, and forgets the usage, overrides and events of the tier
 * that had it. No request may be able to name that one any more. */
void ledger_assign_tier(struct ledger *ledger, const struct ledger_tier *tier, ledger_done *done,
                        void *context);

void ledger_store_events(struct ledger *ledger, const struct event_batch *batch, ledger_done *done,
                         void *context);
/* Oldest first. It sees the events of every batch that was given before it. */
void ledger_events(struct ledger *ledger, const struct event_query *query, ledger_done *done,
                   void *context);

/* These see every lease that had ended when they were asked for, unless the disk is failing. */
void ledger_report(struct ledger *ledger, const struct report_query *query, ledger_done *done,
                   void *context);
void ledger_export(struct ledger *ledger, const struct page_query *query, ledger_done *done,
                   void *context);
/* Oldest first. */
void ledger_audit(struct ledger *ledger, const struct page_query *query, ledger_done *done,
                  void *context);
