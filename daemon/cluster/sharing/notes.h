/* Entries of the audit trail as facts. They tell every host of a change, and of its id. */
#pragma once

#include "daemon/cluster/sharing/translate.h"
#include "daemon/ledger/jobs.h"

/* The same wherever a change with this id is made. With no id, one that is new. */
void notes_name_deed(slotgate_text id, char deed[DIGEST_SIZE]);

struct note {
    struct ledger_change entry; /* only its key, words, host and id */
    int64_t made_ms;
    const char *brought_by; /* the id of the host that made it before it joined; or NULL */
};

/* The note of a forget does not name its key. */
struct fact *notes_write(const struct note *note, const char *deed, int64_t stamp_us);
/* Calls `take`, if the fact is a note. */
void notes_read(const struct fact *fact, const struct key_secret *secret,
                void (*take)(const struct note *, void *), void *context);
/* Adds to `facts` the notes that name this user or pool as a token's, without its name. */
void notes_disown(const struct replica *replica, const struct lens *lens, const struct key *owner,
                  GPtrArray *facts);
