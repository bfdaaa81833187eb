/* What can be read from the ledger, and how to ask for it. */
#pragma once

#include "client/slotgate.h"
#include "proto/calendar.h"
#include "proto/key.h"

/* A report of the most rows takes about 250 MB. */
enum { LEDGER_PAGE_MAX = 1000, REPORT_ROWS_MAX = 1000000 };
#define REPORT_TOO_LONG                                                                            \
    "the report has over %d rows; ask for fewer dates, longer intervals or one key"

/* A key as the books know it. */
struct booked_name {
    bool present;
    uint64_t forgotten;   /* not 0: the name is gone, and this number tells such keys apart */
    struct key_name name; /* of a forgotten key, empty; in a cluster's report, its host's */
};

/* Money is in nano-dollars. Overage and credit are parts of the whole, not additions to it. */
struct booked_amounts {
    int64_t items;    /* line items; a reversal takes one away */
    int64_t requests; /* a lease's `requests`; a consume stands for one */
    int64_t input_tokens, output_tokens, cost;
    int64_t overage_tokens, overage_cost; /* past a quota, and what that cost at the plain price */
    int64_t overage_billed;               /* overage_cost at its multiplier */
    int64_t overage_requests;             /* past a request quota, whether checked or acquired */
    int64_t credit_tokens, credit_cost;   /* drawn from a prepaid balance */
    int64_t credit_requests;
};

/* Which records. */
struct page_query {
    uint32_t from, until; /* Unix times; `until` is left out of the range, and 0 means no end */
    bool has_key;
    struct key key;  /* only this one's; its tier and name are read */
    uint64_t cursor; /* 0, or from the last answer */
    uint32_t most;   /* records in a page; 0 or too many means LEDGER_PAGE_MAX */
};

enum report_interval {
    REPORT_WHOLE,
    REPORT_HOUR,
    REPORT_DAY,
    REPORT_MONTH,
    /* The periods of each key's longest quota. It needs a `by` or a key that is not a model. Usage
     * outside any such period goes by the month, from the key's anchor if it has one. */
    REPORT_BILLING_PERIOD
};

/* Later pages come from the same snapshot, and must be asked for within a minute of the last. */
struct report_query {
    struct page_query page;
    enum tier by; /* token, user, pool, channel or model; TIER_GLOBAL for no split */
    enum report_interval interval;
    const struct zone *zone; /* NULL for the daemon's; else a named one, which lasts for ever */
};

/* Rows come by time, then by cost and tokens, the largest first. */
struct report_row {
    struct span span;       /* for REPORT_WHOLE, the query's `from` and `until` */
    struct span uncut;      /* the same, but a billing period is not cut to fit its neighbours */
    struct booked_name key; /* not present: no split, or usage that named no such key */
    struct booked_amounts total;
    struct booked_amounts estimated; /* the part of the total that no settle has confirmed */
    int64_t unpriced_tokens;         /* the part whose cost is not known */
};

/* Items never change. A late settle adds two: a reversal, whose amounts are the estimate's negated,
 * and the real usage. So the sum of what a reader has been given is always right. */
struct line_item {
    uint64_t number;   /* it only grows; as a cursor, it gives the items after this one */
    uint64_t corrects; /* the estimate's number, in those two; else 0 */
    uint64_t began_unix_ms;
    bool estimated, reversal;
    bool operator_overage, operator_credit; /* of a quota that is not a customer's */
    bool priced; /* false: the model had no price, so the cost of 0 is not known to be right */
    bool has_id;
    uint8_t id[16];                       /* the start of the id's SHA-256 */
    struct booked_name keys[TABLE_COUNT]; /* token, user, pool, channel and model */
    struct booked_amounts amounts;
};

struct audit_entry {
    uint64_t number;
    uint64_t at_unix_ms;
    enum tier tier; /* of `key`, if that is present */
    struct booked_name key;
    const char *action, *detail, *reason, *caller;
    const char *host; /* or NULL */
    slotgate_text id;
};
