/* Walks a tier's slots, and then its entries in the policy.
 *
 * A token's entry does not lead to its slot, so one scan between the two notes which have one. */
#include "daemon/call/roster.h"

#include "daemon/segment/inspect.h"

enum { STEP_SLOTS = 128 };
#define CURSOR_IN_ENTRIES (ROSTER_PAST_SLOTS + 1)

struct roster {
    struct segment *segment;
    GHashTable *named[TIER_COUNT]; /* hashes of the listed names that have a slot, or NULL */
};

struct roster *roster_new(struct segment *segment)
{
    struct roster *roster = g_new0(struct roster, 1);
    roster->segment = segment;
    return roster;
}

void roster_free(struct roster *roster)
{
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        g_clear_pointer(&roster->named[tier], g_hash_table_unref);
    g_free(roster);
}

static void *hash_of(const struct policy *policy, const struct key_name *name)
{
    return GSIZE_TO_POINTER(policy_hash(policy, name->bytes, name->size));
}

static void note_named(const struct key *key, void *context)
{
    struct roster *roster = context;
    const struct policy *policy = inspect_policy(roster->segment);
    if (!key->per_model &&
        policy_find(policy, &policy->tiers[key->tier].entries, key->name.bytes, key->name.size))
        g_hash_table_add(roster->named[key->tier], hash_of(policy, &key->name));
}

/* A key that was unset or forgotten keeps a blank entry until the next compile. */
static bool is_blank(const struct policy_entry *entry)
{
    return !entry->flags && !entry->anchor && !entry->blocked_until && !entry->cooldown_until_ms &&
           !entry->grants.count;
}

/* A key with only rates has a slot but no name in it, so the tag is worked out where it can be. */
void roster_key_of_name(const struct policy *policy, enum tier tier, const char *name, size_t size,
                        struct key *key)
{
    struct address address;
    *key = (struct key){.tier = tier};
    if (tier == TIER_IP) {
        memcpy(&address, name, sizeof address);
        key_from_address(key, &policy->secret, address, policy->ipv6_prefix);
    } else if (tier != TIER_TOKEN && size < KEY_NAME_MAX) {
        key_from_text(key, &policy->secret, tier, name, size);
    }
    key->name.size = (uint16_t)size;
    memcpy(key->name.bytes, name, size);
}

static void read_entry(const struct policy *policy, enum tier tier, policy_ref ref, struct key *key)
{
    const struct policy_entry *entry = policy_at(policy, ref);
    roster_key_of_name(policy, tier, policy_at(policy, entry->name.bytes), entry->name.size, key);
}

static bool step_entries(struct roster *roster, enum tier tier, uint64_t *cursor,
                         void (*visit)(const struct key *, void *), void *context)
{
    for (int step = 0; step < STEP_SLOTS; step++) {
        /* Looked up afresh, as `visit` may have brought this thread to another policy. */
        const struct policy *policy = inspect_policy(roster->segment);
        const struct policy_index *index = &policy->tiers[tier].entries;
        const _Atomic uint64_t *words = policy_at(policy, index->words);
        uint64_t at = (*cursor)++ - CURSOR_IN_ENTRIES;
        struct key key;
        if (!index->words || at > index->mask)
            return false;
        if (!words[at] || is_blank(policy_at(policy, (policy_ref)words[at])))
            continue;
        read_entry(policy, tier, (policy_ref)words[at], &key);
        if (!g_hash_table_contains(roster->named[tier], hash_of(policy, &key.name)))
            visit(&key, context);
    }
    return true;
}

bool roster_step(struct roster *roster, enum tier tier, uint64_t *cursor,
                 void (*visit)(const struct key *, void *), void *context)
{
    if (*cursor < CURSOR_IN_ENTRIES) {
        if (inspect_keys(roster->segment, tier, cursor, STEP_SLOTS, visit, context))
            return true;
        *cursor = CURSOR_IN_ENTRIES;
        g_clear_pointer(&roster->named[tier], g_hash_table_unref);
    }
    if (!inspect_policy(roster->segment)->tiers[tier].entries.count)
        return false;
    if (!roster->named[tier]) {
        roster->named[tier] = g_hash_table_new(NULL, NULL);
        inspect_keys(roster->segment, tier, &(uint64_t){0}, SIZE_MAX, note_named, roster);
    }
    return step_entries(roster, tier, cursor, visit, context);
}
