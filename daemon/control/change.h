/* The course of every admin change: edit a copy of one record, store it with its audit entry, put
 * it in force, answer. For the thread of changes alone. */
#pragma once

#include "daemon/call/subject.h"
#include "daemon/ledger/jobs.h"
#include "daemon/segment/inspect.h"
#include "proto/amount.h"

enum { CHANGE_REASON_MAX = 1024, CHANGE_ID_MAX = 256 };

static const char *const priority_names[] = {
    [OVERRIDE_PRIORITY_NORMAL] = "normal", [OVERRIDE_PRIORITY_LOW] = "low"};

typedef struct change {
    struct call *call;
    const char *action;
    struct subject subject;
    struct override *record, *previous; /* the handler edits the first */
    GString *detail;                    /* for the audit trail; never the key's name */
    char *reason;
    char *warning; /* for the answer; or NULL */
    char *refusal; /* why it cannot be made, unless its id shows that it has been; or NULL */
    char *secret;  /* the token's text, to keep out of what is stored; or NULL */
    slotgate_text id;
    struct key_name model; /* of a grant for one model */
    bool tops_up;          /* so its limits change, although its plan and list do not */
    bool forgets;          /* the key goes from the segment and the books too */
    GPtrArray *others;     /* with `forgets`: more records that change with it; or NULL */
} Change;

enum change_scope {
    CHANGE_KEY,
    CHANGE_KEY_OR_TIER,    /* with no key, the tier's default */
    CHANGE_KEY_OR_NETWORK, /* an IP is always a network */
    CHANGE_ALLOWED,        /* a network on the allow list */
    CHANGE_MODE,
    CHANGE_NO_RECORD
};

/* The call's name is the action. `given` is not read for the last two scopes. */
struct change *change_begin(struct call *call, enum change_scope scope,
                            const Slotgate__Subject *given, const Slotgate__Note *note,
                            GError **error);
/* Adds a clause to the detail. */
G_GNUC_PRINTF(2, 3) void change_describe(struct change *change, const char *format, ...);
/* An amount with its unit, for a detail. Returns `text`. */
const char *change_amount(uint64_t value, enum unit unit, char text[AMOUNT_TEXT_MAX]);
/* As inspect_key, with the whole cluster's usage. If that fails, it is as this host last heard. */
bool change_inspect(const struct change *change, const struct key *key, struct key_state *state,
                    GError **error);
/* Validates, stores and applies the record, and fills in the call's answer. */
bool change_commit(struct change *change, GError **error);
/* The same for the emergency switch, which takes effect even if it cannot be stored. */
bool change_commit_urgently(struct change *change, GError **error);
/* Two of those steps, for a change that has no record. */
bool change_store(const struct change *change, bool *repeated, GError **error);
void change_answer(const struct change *change, bool repeated);
void change_free(struct change *change);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Change, change_free)

/* The record's row in the ledger. Its strings are added to `strings`. */
struct ledger_override change_row(const struct override *record, GPtrArray *strings);
/* Has the alerts about a key removed, once the ledger has forgotten it. */
void change_tell_forgotten(const struct services *services, const struct key *key);

/* Puts a record of the daemon's own accord. */
void change_put_own(const struct services *services, const struct override *record);
/* Publishes and stores records that the daemon has put of its own accord. They get no audit entry,
 * and a failure is logged. */
void change_store_own(const struct services *services, const GPtrArray *records);
/* Drops the blocks, cooldowns and grants that have ended. */
void change_expire(const struct services *services);
