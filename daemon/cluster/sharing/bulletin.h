/* Alerts across a cluster. A host stores an alert with its deliveries first, and only then posts it
 * and claims it; those that lose the claim discard theirs. So whatever fails, an alert may be sent
 * twice but is not lost. Use it from the loop. */
#pragma once

#include "daemon/alerts/notice.h"
#include "daemon/alerts/store.h"
#include "daemon/cluster/sharing/fact.h"
#include "daemon/cluster/sharing/hub.h"

struct bulletin;

/* What makes alerts on several hosts the same one. */
struct alert_claim {
    char digest[DIGEST_SIZE]; /* empty for a host's own */
    uint32_t seconds;         /* for how long */
};

enum verdict { VERDICT_AWAITED, VERDICT_OURS, VERDICT_THEIRS };

struct posting;

/* `heard` is given other hosts' alerts. `key` may be NULL. */
typedef void bulletin_heard(const struct key *key, const uint8_t *message, size_t size,
                            void *context);

struct bulletin *bulletin_open(struct ev_loop *loop, struct hub *hub, struct rules *rules,
                               struct store *store, struct database *stored, bulletin_heard *heard,
                               void *context);
/* After hub_close. Takes NULL. */
void bulletin_close(struct bulletin *bulletin);

struct alert_claim bulletin_claim_of(const struct alert *alert);
/* Whether it tells only of what one host has seen, and so should name it. */
bool bulletin_is_about_host(const struct alert *alert);

/* Without an answer from Redis the verdict is ours, and it is posted when Redis is back. */
struct posting *bulletin_post(struct bulletin *bulletin, const struct notice *notice,
                              const struct alert_claim *claim);
enum verdict posting_verdict(const struct posting *posting);
void posting_unref(struct posting *posting);

/* A host that has just reached Redis may be alerting about a key that has been forgotten. So its
 * postings wait, for a few seconds at most, until this says that it has read the admin's changes.
 */
void bulletin_note_caught_up(struct bulletin *bulletin);
/* Takes the key's alerts and claims out of Redis. */
void bulletin_forget(struct bulletin *bulletin, const struct key *key);
