/* Turns an edit of a record into facts, and a topic's facts back into its record.
 *
 * Each field is a fact of its own, so that a block on one host and a plan on another both stand.
 * Each top-up, credit and reset is one too, named by its id if it has one. */
#pragma once

#include "daemon/cluster/sharing/replica.h"

#define FIELD_PROFILE "profile"
#define FIELD_LISTED "listed"
#define FIELD_BLOCK "block"
#define FIELD_COOLDOWN "cooldown"
#define FIELD_SHADOW "shadow"
#define GRANT_PREFIX "grant:" /* and a deed */

/* What stands between this host's terms and the cluster's. */
struct lens {
    const struct key_secret *secret;
    const char *host_id;
    int64_t now_us;    /* on the cluster's clock */
    int64_t offset_ms; /* how far that is ahead of this host's wall clock */
    int64_t base_us;   /* and of its monotonic clock */
};

static inline uint32_t lens_seconds(const struct lens *lens)
{
    return (uint32_t)(lens->now_us / G_USEC_PER_SEC);
}

static inline uint64_t lens_local_ms(const struct lens *lens)
{
    return (uint64_t)(lens->now_us / 1000 - lens->offset_ms);
}

/* Finds the model that a grant's tag stands for. */
typedef bool model_finder(const struct override *record, uint64_t tag, struct key_name *model,
                          const void *context);

struct edit {
    const struct override *before, *after;
    const char *deed;     /* a digest, the same wherever this very change is made */
    const char *asserted; /* a field that is meant even if it is unchanged here; or NULL */
    /* It was made outside the cluster, at no known time, so the cluster's own changes stand over
     * it. `deed` then stands for this host, and for all that it has ever brought. */
    bool is_brought;
    const struct policy_profile *profile; /* the key's limits, if it has grants; or NULL */
    model_finder *find_model;             /* or NULL */
    const void *context;
};

/* Each adds to `facts`. */
void translate_edit(const struct replica *replica, const struct lens *lens, const struct edit *edit,
                    GPtrArray *facts);
void translate_forgetting(const struct lens *lens, const struct override *record, int64_t stamp_us,
                          GPtrArray *facts);

/* Whether it is of a field that ends, such as a block. */
bool translate_is_timed(const struct fact *fact);
/* The record, perhaps empty, or NULL if this host has no such tier. */
struct override *translate_fold(const struct replica *replica, const struct lens *lens,
                                const char *subject);
