/* Reads the keys that a tier lists. No error here quotes a token's `key` or `sha256`. */
#include <nettle/base16.h>
#include <string.h>

#include "client/slotgate.h"
#include "daemon/config/sections.h"
#include "daemon/config/suggest.h"
#include "proto/hash.h"

enum { WEIGHT_MAX = 1000000, KEYS_MAX = 2000000, MODEL_PATTERNS_MAX = 4096 };

static void store_name(struct reader *reader, struct config_key *key, const struct key_name *name)
{
    key->stored.bytes = g_string_chunk_insert_len(reader->store->texts, name->bytes, name->size);
    key->stored.size = name->size;
}

static bool name_address(struct config_key *key, unsigned ipv6_prefix, struct key_name *name,
                         GError **error)
{
    struct network network;
    if (!network_parse(key->text, strlen(key->text), &network))
        return config_fail(error, "\"%.64s\" is not an IP address such as 192.0.2.1", key->text);
    unsigned prefix = address_is_ipv4(network.first) ? 128 : ipv6_prefix;
    if (network.prefix != 128 && network.prefix != prefix)
        return config_fail(error,
                           "\"%s\" is not one caller; write an address or an IPv6 /%u, or list the "
                           "network in allow or deny",
                           key->text, ipv6_prefix);
    key->address = address_mask(network.first, prefix);
    key_name_of_network(name, key->address, ipv6_prefix);
    return true;
}

static bool read_key_text(struct reader *reader, const config_setting_t *node, void *field,
                          GError **error)
{
    struct config_key *key = field;
    const char *text = reader_value(node, error);
    /* An empty string is a key like any other. */
    if (!text || (*text && !setting_check_size(text, SLOTGATE_TEXT_MAX, error)))
        return false;
    key->text = g_string_chunk_insert(reader->store->texts, text);
    struct key_name name;
    if (reader->tier != TIER_IP)
        key_name_of_text(&name, reader->tier, text, strlen(text));
    else if (!name_address(key, reader->config->ipv6_prefix, &name, error))
        return false;
    store_name(reader, key, &name);
    return true;
}

static bool read_sha256(struct reader *reader, const config_setting_t *node, void *field,
                        GError **error)
{
    enum { DIGITS = 2 * KEY_DIGEST_SIZE };
    struct config_key *key = field;
    const char *text = reader_value(node, error);
    if (!text)
        return false;
    if (key->text)
        return config_fail(error, "key is also set; keep one");
    if (strspn(text, "0123456789abcdefABCDEF") != DIGITS || text[DIGITS])
        return config_fail(error,
                           "expected 64 hexadecimal digits, as from printf %%s KEY | sha256sum");
    struct key_name name = {.size = KEY_DIGEST_SIZE};
    struct base16_decode_ctx decoder;
    size_t size;
    base16_decode_init(&decoder);
    base16_decode_update(&decoder, &size, (uint8_t *)name.bytes, DIGITS, text);
    store_name(reader, key, &name);
    return true;
}

static bool read_token_name(struct reader *reader, const config_setting_t *node, void *field,
                            GError **error)
{
    struct config_key *key = field;
    /* A key as short as "a" is in many names by chance. */
    enum { TELLING_SIZE = 8 };
    if (!reader_short_name(reader, node, &key->name, error))
        return false;
    if (key->text && strlen(key->text) >= TELLING_SIZE && strstr(key->name, key->text))
        return config_fail(error, "it holds the key itself, and names are shown; choose another");
    return true;
}

static bool read_anchor(struct reader *reader, const config_setting_t *node, void *field,
                        GError **error)
{
    const char *text = reader_value(node, error);
    return text && setting_parse_moment(text, reader->config->zone, field, error);
}

static bool parse_priority(const char *text, void *field, GError **error)
{
    static const char *const names[] = {"normal", "low"};
    int choice = setting_choose(text, names, G_N_ELEMENTS(names), error);
    *(bool *)field = choice == 1;
    return choice >= 0;
}

static bool read_group(struct reader *reader, const config_setting_t *node, void *field,
                       GError **error)
{
    struct config_key *key = field;
    if (key->stored.size > SWITCHED_NAME_MAX)
        return config_fail(error, "a channel in a group needs a key of at most %d bytes",
                           SWITCHED_NAME_MAX);
    return reader_name(reader, node, &key->group, error);
}

static bool is_in_group(const struct config_key *key, GError **error)
{
    return key->group ||
           config_fail(error, "it guides the choice among a group's channels; set group as well");
}

static bool read_models(struct reader *reader, const config_setting_t *node, void *field,
                        GError **error)
{
    static const struct reader_list list = {sizeof(const char *), .read_item = reader_name,
                                            .most = MODEL_PATTERNS_MAX};
    struct config_key *key = field;
    key->models.items = reader_list(reader, node, &list, &key->models.count, error);
    if (!key->models.items || !is_in_group(key, error))
        return false;
    return key->models.count ||
           config_fail(error, "the list is empty; leave it out to serve every model");
}

static bool parse_weight(const char *text, void *field, GError **error)
{
    struct config_key *key = field;
    uint64_t weight;
    if (!setting_parse_count(text, 1, WEIGHT_MAX, &weight, error))
        return false;
    key->weight = (uint32_t)weight;
    return is_in_group(key, error);
}

#define FIELD(member) .offset = offsetof(struct config_key, member)
#define TOKENS (1U << TIER_TOKEN)
#define CHANNELS (1U << TIER_CHANNEL)

static const struct setting settings[] = {
    {"key", .read = read_key_text},
    {"sha256", .read = read_sha256, .only = TOKENS},
    {"name", .read = read_token_name, .only = TOKENS},
    {"plan", FIELD(profile), .read = section_profile_plan},
    {"limits", FIELD(profile), .read = section_profile_limits},
    {"anchor", FIELD(anchor), .read = read_anchor},
    {"contact", FIELD(contact), .read = section_email},
    {"user", FIELD(user), .read = reader_name, .only = TOKENS},
    {"pool", FIELD(pool), .read = reader_name, .only = TOKENS},
    {"priority", FIELD(low_priority), .parse = parse_priority, .only = TOKENS},
    {"group", .read = read_group, .only = CHANNELS},
    {"models", .read = read_models, .only = CHANNELS},
    {"weight", .parse = parse_weight, .only = CHANNELS},
    {0},
};

static bool read_key(struct reader *reader, const config_setting_t *node, void *field,
                     GError **error)
{
    struct config_key *key = field;
    key->weight = 1;
    return reader_group(reader, node, settings, key, error) &&
           (key->stored.bytes || config_fail(error, "key is missing; add key = \"...\";"));
}

static guint hash_key(const void *item)
{
    const struct config_key *key = item;
    return (guint)XXH3_64bits(key->stored.bytes, key->stored.size);
}

static gboolean equal_keys(const void *one, const void *other)
{
    const struct config_key *a = one, *b = other;
    return a->stored.size == b->stored.size &&
           memcmp(a->stored.bytes, b->stored.bytes, a->stored.size) == 0;
}

/* Where pools are limited only one by one, a misspelt pool would have no limit at all. */
static GHashTable *pools_to_choose_from(const struct config_tier *pools)
{
    if (pools->key_count == 0 || pools->profile.plan || pools->profile.has_limits)
        return NULL;
    GHashTable *names = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < pools->key_count; i++)
        g_hash_table_add(names, (void *)pools->keys[i].text);
    return names;
}

static bool check_pool(GHashTable *pools, const char *pool, GError **error)
{
    if (!pools || !pool || g_hash_table_contains(pools, pool))
        return true;
    guint count;
    g_autofree const char **names = (const char **)g_hash_table_get_keys_as_array(pools, &count);
    g_autofree char *phrase = suggest_phrase(pool, names, count);
    return config_fail(error, "unknown pool \"%.128s\"; %s", pool, phrase);
}

static bool note_name(GHashTable *names, const struct config_key *key, GError **error)
{
    return !key->name || g_hash_table_insert(names, (void *)key->name, (void *)key) ||
           config_fail(error, "two tokens are named \"%s\"; rename one", key->name);
}

static bool check_group(GHashTable *sizes, const char *group, GError **error)
{
    if (!group)
        return true;
    guint size = GPOINTER_TO_UINT(g_hash_table_lookup(sizes, group)) + 1;
    g_hash_table_insert(sizes, (void *)group, GUINT_TO_POINTER(size));
    return size <= GROUP_CHANNELS_MAX ||
           config_fail(error, "group \"%.128s\" has over %d channels", group, GROUP_CHANNELS_MAX);
}

static bool check_together(struct reader *reader, const config_setting_t *node,
                           const struct config_tier *tier, GError **error)
{
    g_autoptr(GHashTable) group_sizes = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) pools = pools_to_choose_from(&reader->config->tiers[TIER_POOL]);
    for (size_t i = 0; i < tier->key_count; i++) {
        const struct config_key *key = &tier->keys[i];
        if (!note_name(reader->config->tokens_by_name, key, error) ||
            !check_pool(pools, key->pool, error) || !check_group(group_sizes, key->group, error))
            return reader_blame(reader, reader_item(node, i));
    }
    return true;
}

bool section_keys(struct reader *reader, const config_setting_t *node, void *field, GError **error)
{
    static const struct reader_list list = {
        sizeof(struct config_key), read_key, hash_key, equal_keys, "key", .most = KEYS_MAX};
    struct config_tier *tier = field;
    tier->keys = reader_list(reader, node, &list, &tier->key_count, error);
    return tier->keys && check_together(reader, node, tier, error);
}
