/* Merges a key's settings in the file with the admin's, which win field by field. */
#include "daemon/policy/entry.h"

#include <string.h>

/* As many small entries as the least spare room holds. */
enum { SPARE_ENTRIES_MIN = 768 };

/* Behind the entry that workers know, what lets an amendment find the file's side at once. */
struct traced_entry {
    struct policy_entry entry;
    uint32_t file_number; /* counts the tier's keys in the config from 1; or 0 */
    struct policy_text contact;
};

struct policy_text entry_contact(const struct policy_entry *entry)
{
    return ((const struct traced_entry *)entry)->contact;
}

static size_t index_offset(enum tier tier)
{
    return offsetof(struct policy, tiers) + tier * sizeof(struct policy_tier) +
           offsetof(struct policy_tier, entries);
}

static const struct traced_entry *find_entry(const struct policy *policy, enum tier tier,
                                             const char *name, size_t size)
{
    policy_ref found = policy_find(policy, &policy->tiers[tier].entries, name, size);
    return found ? policy_at(policy, found) : NULL;
}

static struct policy_key write_owner(struct writer *writer, enum tier tier, const char *from_file,
                                     GBytes *from_admin)
{
    if (!from_admin && !from_file)
        return (struct policy_key){0};
    size_t size = from_admin ? 0 : strlen(from_file);
    const char *text = from_admin ? g_bytes_get_data(from_admin, &size) : from_file;
    struct key key;
    key_from_text(&key, &writer->policy->secret, tier, size ? text : "", size);
    return (struct policy_key){key.tag, writer_text(writer, key.name.bytes, key.name.size)};
}

static struct policy_list write_grants(struct writer *writer, const GArray *grants)
{
    if (!grants || !grants->len)
        return (struct policy_list){0};
    size_t size = grants->len * sizeof(struct policy_grant);
    return (struct policy_list){writer_append(writer, grants->data, size, RECORD_ALIGNMENT),
                                grants->len};
}

static void choose_profile(struct writer *writer, const struct config *config,
                           const struct config_key *file, const struct override *admin,
                           struct policy_entry *entry)
{
    entry->profile = profile_of_override(writer, config, admin);
    entry->source = SOURCE_ADMIN;
    if (entry->profile)
        return;
    entry->profile = profile_of_file(writer, &file->profile);
    entry->source = entry->profile ? SOURCE_FILE : SOURCE_DEFAULT;
}

bool entry_takes(const struct config *config, const struct override *record)
{
    const struct network *network = &record->network;
    return record->kind == OVERRIDE_KEY ||
           (record->kind == OVERRIDE_NETWORK &&
            network->prefix == (address_is_ipv4(network->first) ? 128 : config->ipv6_prefix));
}

/* A key that an entry is written for. */
struct keyed {
    const struct config *config;
    const struct overrides *overrides;
    enum tier tier;
    struct key_name name;
    const struct override *admin; /* the key's own record, or NULL */
};

static struct keyed keyed_by(const struct config *config, const struct overrides *overrides,
                             const struct override *record)
{
    struct keyed keyed = {config, overrides, record->tier, record->name, record};
    if (record->kind == OVERRIDE_NETWORK) {
        keyed.tier = TIER_IP;
        key_name_of_network(&keyed.name, record->network.first, config->ipv6_prefix);
        keyed.admin = overrides_find_key(overrides, TIER_IP, &keyed.name);
    }
    return keyed;
}

/* As with any network, the block lasts until the daemon lifts it. */
static bool is_blocked_address(const struct keyed *keyed)
{
    if (keyed->tier != TIER_IP)
        return false;
    struct network network = {.prefix = (uint8_t)keyed->name.bytes[KEY_NETWORK_SIZE - 1]};
    memcpy(&network.first, keyed->name.bytes, sizeof network.first);
    return overrides_find_network(keyed->overrides, network);
}

static void write_entry(struct writer *writer, const struct keyed *keyed, struct policy_text name,
                        uint32_t file_number)
{
    static const struct config_key not_in_file;
    static const struct override unchanged;
    const struct config *config = keyed->config;
    enum tier tier = keyed->tier;
    const struct override *admin = keyed->admin ?: &unchanged;
    const struct config_key *file =
        file_number ? &config->tiers[tier].keys[file_number - 1] : &not_in_file;
    bool listed = file_number || override_is_set(admin);
    bool low = admin->priority ? admin->priority == OVERRIDE_PRIORITY_LOW : file->low_priority;

    struct traced_entry traced;
    memset(&traced, 0, sizeof traced);
    traced.file_number = file_number;
    traced.contact = writer_string(writer, admin->contact ? admin->contact : file->contact);
    struct policy_entry *entry = &traced.entry;
    entry->name = name;
    entry->label = writer_string(writer, admin->label ? admin->label : file->name);
    choose_profile(writer, config, file, admin, entry);
    entry->flags = (listed ? ENTRY_LISTED : 0) | (low ? ENTRY_LOW_PRIORITY : 0);
    entry->anchor = admin->anchor ? admin->anchor : file->anchor;
    entry->blocked_until = is_blocked_address(keyed) ? FOREVER : admin->blocked_until;
    entry->cooldown_until_ms = admin->cooldown_until_ms;
    entry->user = write_owner(writer, TIER_USER, file->user, admin->user);
    entry->pool = write_owner(writer, TIER_POOL, file->pool, admin->pool);
    entry->grants = write_grants(writer, admin->grants);
    writer_put(writer, index_offset(tier), &traced, sizeof traced);
}

/* A tier can grow by half, and a small one beside a large one by an eighth of the whole, so that
 * full compiles stay rare in proportion to their cost. */
static void make_indexes(struct writer *writer, const struct config *config,
                         const struct overrides *overrides)
{
    size_t counts[TIER_COUNT] = {[TIER_IP] = overrides_count(overrides, OVERRIDE_NETWORK)};
    size_t total = counts[TIER_IP] + overrides_count(overrides, OVERRIDE_KEY);
    for (const struct override *record = overrides_first(overrides, OVERRIDE_KEY); record;
         record = overrides_next(overrides, record))
        counts[record->tier]++;
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        counts[tier] += config->tiers[tier].key_count;
        total += config->tiers[tier].key_count;
    }
    for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
        size_t spare = MAX(MAX(counts[tier] / 2, total / 8), SPARE_ENTRIES_MIN);
        bool is_keyless = tier == TIER_GLOBAL || (tier_is_extra(tier) && !config->tiers[tier].name);
        writer_make_index(writer, index_offset(tier), counts[tier] + (is_keyless ? 1 : spare));
    }
}

static void write_file_keys(struct writer *writer, const struct config *config, enum tier tier,
                            const struct overrides *overrides)
{
    struct keyed keyed = {.config = config, .overrides = overrides, .tier = tier};
    for (size_t at = 0; at < config->tiers[tier].key_count; at++) {
        const struct config_key *key = &config->tiers[tier].keys[at];
        keyed.name.size = key->stored.size;
        memcpy(keyed.name.bytes, key->stored.bytes, key->stored.size);
        keyed.admin = overrides_find_key(overrides, tier, &keyed.name);
        write_entry(writer, &keyed, writer_name(writer, keyed.name.bytes, keyed.name.size), at + 1);
    }
}

static void write_admin_key(struct writer *writer, const struct keyed *keyed)
{
    write_entry(writer, keyed, writer_name(writer, keyed->name.bytes, keyed->name.size), 0);
}

static void write_admin_keys(struct writer *writer, const struct config *config,
                             const struct overrides *overrides, enum override_kind kind)
{
    for (const struct override *record = overrides_first(overrides, kind); record;
         record = overrides_next(overrides, record)) {
        struct keyed keyed = keyed_by(config, overrides, record);
        if (entry_takes(config, record) &&
            !find_entry(writer->policy, keyed.tier, keyed.name.bytes, keyed.name.size))
            write_admin_key(writer, &keyed);
    }
}

void entries_write(struct writer *writer, const struct config *config,
                   const struct overrides *overrides)
{
    make_indexes(writer, config, overrides);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        write_file_keys(writer, config, tier, overrides);
    write_admin_keys(writer, config, overrides, OVERRIDE_KEY);
    write_admin_keys(writer, config, overrides, OVERRIDE_NETWORK);
}

/* An index cannot lose a word while it is read, so a key with nothing left to say of it keeps a
 * blank entry until the next compile. */
void entry_amend(struct writer *writer, const struct config *config,
                 const struct overrides *overrides, const struct override *record)
{
    struct keyed keyed = keyed_by(config, overrides, record);
    const struct traced_entry *old =
        find_entry(writer->policy, keyed.tier, keyed.name.bytes, keyed.name.size);
    if (!old) {
        if (!override_is_empty(record))
            write_admin_key(writer, &keyed);
        return;
    }
    const struct policy_text texts[] = {old->entry.label, old->entry.user.name,
                                        old->entry.pool.name, old->contact};
    for (size_t at = 0; at < G_N_ELEMENTS(texts); at++)
        writer_offer(writer, texts[at].bytes, texts[at].size);
    profile_offer(writer, old->entry.profile);
    write_entry(writer, &keyed, old->entry.name, old->file_number);
}
