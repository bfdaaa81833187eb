/* An alert as it is kept and sent: the protocol's Alert, packed, and the key that it names. */
#pragma once

#include "daemon/alerts/alerts.h"
#include "daemon/ledger/database.h"
#include "proto/slotgate.pb-c.h"

/* It never changes, so any thread may read one. References are counted on the loop. */
struct notice {
    int tier; /* TABLE_COUNT for no key */
    size_t name_size, message_size;
    const uint8_t *message;
    uint8_t name[];
};

#define NOTICE_COLUMNS "tier, name, message"
#define NOTICE_VALUES(notice)                                                                      \
    INTEGER((notice)->tier), BLOB((notice)->name, (notice)->name_size),                            \
        BLOB((notice)->message, (notice)->message_size)

/* What an alert says beyond struct alert. */
struct wording {
    uint64_t number;
    const char *id;
    double raised_at;
    const char *label; /* a token's name, or "" */
    const char *advice;
    const char *link; /* may hold {tier} and {key}; or NULL */
    const char *host; /* in a cluster; or "" */
};

struct notice *notice_compose(const struct alert *alert, const struct wording *wording);
/* Another host's alert, under a number of this one's. NULL if it is not well formed. */
struct notice *notice_renumber(const struct key *key, const uint8_t *message, size_t size,
                               uint64_t number);
/* From NOTICE_COLUMNS at the start of a row. */
struct notice *notice_read(sqlite3_stmt *row);
struct notice *notice_ref(struct notice *notice);
void notice_unref(void *notice);
bool notice_names(const struct notice *notice, const struct key *key);

/* "user 42 has used 80% of ...", on one line and in UTF-8, for g_free. */
char *notice_summarise(const struct alert *alert, const char *label);
/* As in: quota "team" of $50.00/month. For g_free. */
char *notice_name_quota(const struct limit_state *quota);
