/* A fact is one thing that the hosts of a cluster agree on: a field of an admin's record, one
 * payment, or one entry of the audit trail. Of two facts with one name the later stands, whichever
 * a host hears first. Its name and text are a stored format, in Redis and in the ledger. */
#pragma once

#include "daemon/policy/overrides.h"

enum {
    DIGEST_DIGITS = 32,
    DIGEST_SIZE = DIGEST_DIGITS + 1,
    FACT_LINGER_SECONDS = 30 * 86400, /* how long Redis keeps what has ended */
};

/* Every earlier fact of its topic is dropped. */
#define FIELD_FORGOTTEN "forgotten"
#define NO_SUBJECT "-"

/* Times are on the cluster's clock, and FOREVER may stand for the last two. One g_free frees it. */
struct fact {
    int64_t stamp_us;
    uint32_t ends_at;    /* from then on it only keeps earlier facts down */
    uint32_t kept_until; /* and from then on, nothing */
    const char *name;    /* its topic, which is the digest of its subject, a colon and its field */
    const char *text;    /* the three times, the subject and the value */
    const char *subject, *value;
};

struct fact_times {
    int64_t stamp_us;
    uint32_t ends_at, kept_until;
};

void fact_digest(const void *bytes, size_t size, char digest[DIGEST_SIZE]);

/* `named` false leaves the subject out of the text. */
struct fact *fact_new(const char *subject, bool named, const char *field, struct fact_times times,
                      const json_t *value);
/* NULL if it is not well formed. */
struct fact *fact_parse(const char *name, const char *text);
json_t *fact_value(const struct fact *fact);
bool fact_is_later(const struct fact *fact, const struct fact *other);

static inline const char *fact_field(const struct fact *fact)
{
    return fact->name + DIGEST_SIZE;
}

/* A subject says what a record is about in words that every host reads alike: "key/user/42",
 * "default/team/", "network/ip/10.0.0.0%2F8". Each is for g_free. */
char *fact_subject_of(const struct override *record);
char *fact_subject_of_key(enum tier tier, const struct key_name *name);
void fact_topic_of_key(enum tier tier, const struct key_name *name, char topic[DIGEST_SIZE]);
/* Fills in what the record is about, and its tag if the name gives that. False if this host has no
 * such tier. */
bool fact_read_subject(const char *subject, const struct key_secret *secret,
                       struct override *record);
/* The number that this host has given to the tier, or -1. */
int fact_find_tier(const char *name);
/* The tag of a key that is known by its name alone, or 0. */
uint64_t fact_tag_of(const struct key_secret *secret, enum tier tier, const struct key_name *name);
