/* Looks a booked key's anchor up in the policy. */
#include "daemon/ledger/anchors.h"

#include "daemon/ledger/names.h"
#include "daemon/segment/inspect.h"

struct anchors {
    struct database *database;
    struct segment *segment;
    GHashTable *known; /* by number */
};

struct anchors *anchors_new(struct database *database, struct segment *segment)
{
    struct anchors *anchors = g_new(struct anchors, 1);
    *anchors = (struct anchors){database, segment, g_hash_table_new(NULL, NULL)};
    return anchors;
}

void anchors_free(struct anchors *anchors)
{
    if (anchors)
        g_hash_table_unref(anchors->known);
    g_free(anchors);
}

static uint32_t look_up(const struct anchors *anchors, int64_t number)
{
    struct key key;
    if (!names_load(anchors->database, number, &key) || key.tier >= TIER_COUNT)
        return 0;
    const struct policy *policy = inspect_policy(anchors->segment);
    policy_ref found =
        policy_find(policy, &policy->tiers[key.tier].entries, key.name.bytes, key.name.size);
    const struct policy_entry *entry = policy_at(policy, found);
    return found ? entry->anchor : 0;
}

uint32_t anchors_find(struct anchors *anchors, int64_t key)
{
    void *anchor;
    if (!g_hash_table_lookup_extended(anchors->known, GSIZE_TO_POINTER(key), NULL, &anchor)) {
        anchor = GUINT_TO_POINTER(look_up(anchors, key));
        g_hash_table_insert(anchors->known, GSIZE_TO_POINTER(key), anchor);
    }
    return GPOINTER_TO_UINT(anchor);
}
