/* What has been alerted already, in memory and in the ledger. A mark holds no name. */
#pragma once

#include "daemon/alerts/alerts.h"
#include "daemon/alerts/store.h"

struct marks;

struct mark {
    uint64_t identity;
    uint32_t until;        /* Unix time */
    uint32_t level, basis; /* for thresholds */
};

struct marks *marks_open(struct store *store, struct database *stored,
                         const struct key_secret *secret);
void marks_close(struct marks *marks);

/* The alert's mark, from its kind, key, quota, `once` and `once_until`. */
struct mark marks_make(const struct marks *marks, const struct alert *alert);
/* NULL if there is none, or it has ended. */
const struct mark *marks_find(const struct marks *marks, uint64_t identity);
/* Logs and counts a refusal. The global tier, and NULL, always have room. */
bool marks_ask_room(struct marks *marks, const struct key *key);
uint64_t marks_times_full(const struct marks *marks);
void marks_remove(struct marks *marks, uint64_t identity);
/* Rarely another key's go too, and its alerts are then repeated. */
void marks_forget(struct marks *marks, const struct key *key);
/* Remembers for a month, by a hash, that the key was forgotten. */
void marks_note_forgotten(struct marks *marks, const struct key *key);
bool marks_was_forgotten(const struct marks *marks, const struct key *key);
void marks_put(struct marks *marks, const struct mark *mark);
/* Looks at the next few, round and round, and drops those that have ended. */
void marks_sweep(struct marks *marks);
