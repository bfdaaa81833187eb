/* Reads a tier: its default, whom it admits, and the IP tier's lists of networks. */
#include <string.h>

#include "daemon/config/sections.h"
#include "proto/hash.h"

/* The IP tier's own settings lie outside its struct in the config. */
struct tier_draft {
    struct config_tier tier;
    struct config *config;
    uint32_t capacity; /* of an extra tier */
};

enum { EXTRA_CAPACITY = 10000, NETWORKS_MAX = 2000000 };

static bool parse_unknown(const char *text, void *field, GError **error)
{
    static const char *const names[] = {"allow", "deny"};
    int choice = setting_choose(text, names, G_N_ELEMENTS(names), error);
    *(bool *)field = choice == 1;
    return choice >= 0;
}

static bool parse_ipv6_prefix(const char *text, void *field, GError **error)
{
    struct tier_draft *draft = field;
    uint64_t prefix;
    if (!setting_parse_count(text + (*text == '/'), 16, 128, &prefix, error))
        return false;
    draft->config->ipv6_prefix = (uint32_t)prefix;
    return true;
}

static bool read_network(struct reader *reader G_GNUC_UNUSED, const config_setting_t *node,
                         void *field, GError **error)
{
    const char *text = reader_value(node, error);
    return text &&
           (network_parse(text, strlen(text), field) ||
            setting_check(text, "is not an address or a network such as 10.0.0.0/8", error));
}

static bool read_networks(struct reader *reader, const config_setting_t *node,
                          struct config_networks *networks, GError **error)
{
    static const struct reader_list list = {sizeof(struct network), .read_item = read_network,
                                            .most = NETWORKS_MAX};
    networks->items = reader_list(reader, node, &list, &networks->count, error);
    return networks->items != NULL;
}

static bool read_allow(struct reader *reader, const config_setting_t *node, void *field,
                       GError **error)
{
    return read_networks(reader, node, &((struct tier_draft *)field)->config->allowed, error);
}

static guint hash_network(const void *item)
{
    const struct network *network = item;
    return (guint)XXH3_64bits_withSeed(&network->first, sizeof network->first, network->prefix);
}

static gboolean equal_networks(const void *one, const void *other)
{
    const struct network *a = one, *b = other;
    return a->first.high == b->first.high && a->first.low == b->first.low && a->prefix == b->prefix;
}

static bool read_deny(struct reader *reader, const config_setting_t *node, void *field,
                      GError **error)
{
    struct config *config = ((struct tier_draft *)field)->config;
    if (!read_networks(reader, node, &config->denied, error))
        return false;
    g_autoptr(GHashTable) allowed = g_hash_table_new(hash_network, equal_networks);
    for (size_t i = 0; i < config->allowed.count; i++)
        g_hash_table_add(allowed, (void *)&config->allowed.items[i]);
    for (size_t i = 0; i < config->denied.count; i++) {
        if (g_hash_table_contains(allowed, &config->denied.items[i])) {
            char text[ADDRESS_TEXT_MAX];
            network_format(config->denied.items[i], text);
            reader_blame(reader, reader_item(node, i));
            return config_fail(error, "%s is in both allow and deny; keep one", text);
        }
    }
    return true;
}

/* The name stands beside a request's fields, in a trace's header among other places. */
static bool read_name(struct reader *reader, const config_setting_t *node, void *field,
                      GError **error)
{
    static const char *const taken[] = {
        "global",   "ip",           "token",         "user",     "pool", "channel", "model",
        "requests", "input_tokens", "output_tokens", "duration", "time", NULL};
    const char **name = field;
    if (!reader_text(reader, node, TIER_NAME_SIZE - 1, name, error))
        return false;
    if (!g_regex_match_simple("^[a-z][a-z0-9_]*\\z", *name, 0, 0))
        return setting_check(*name, "is not a lower-case word such as \"device\" or \"org_id\"",
                             error);
    bool is_taken = g_strv_contains(taken, *name);
    for (enum tier tier = TIER_EXTRA_1; tier < reader->tier; tier++)
        is_taken |= strcmp(reader->config->tiers[tier].name, *name) == 0;
    return !is_taken || setting_check(*name, "is taken; choose another", error);
}

#define FIELD(member) .offset = offsetof(struct tier_draft, tier.member)
#define IPS (1U << TIER_IP)
#define KEYED (~(1U << TIER_GLOBAL))

static const struct setting settings[] = {
    {"plan", FIELD(profile), .read = section_profile_plan},
    {"limits", FIELD(profile), .read = section_profile_limits},
    {"name", FIELD(name), .read = read_name, .only = EXTRA_TIER_BITS},
    {"capacity", offsetof(struct tier_draft, capacity), .parse = section_parse_capacity,
     .only = EXTRA_TIER_BITS},
    {"unknown", FIELD(deny_unknown), .parse = parse_unknown, .only = KEYED},
    {"ipv6_prefix", .parse = parse_ipv6_prefix, .only = IPS},
    {"allow", .read = read_allow, .only = IPS},
    {"deny", .read = read_deny, .only = IPS},
    {"keys", offsetof(struct tier_draft, tier), .read = section_keys, .only = KEYED},
    {0},
};

bool section_tier(struct reader *reader, const config_setting_t *node, void *field, GError **error)
{
    struct tier_draft draft = {.config = field};
    reader->tier =
        (enum tier)setting_choose(config_setting_name(node), tier_names, TIER_COUNT, NULL);
    if (!reader_group(reader, node, settings, &draft, error))
        return false;
    draft.config->tiers[reader->tier] = draft.tier;
    reader->tier = TIER_COUNT;
    return true;
}

static bool read_extra_tier(struct reader *reader, const config_setting_t *node,
                            struct config *config, GError **error)
{
    struct tier_draft draft = {.config = config, .capacity = EXTRA_CAPACITY};
    if (!tier_is_extra(reader->tier))
        return config_fail(error, "there can be at most %d extra tiers", EXTRA_TIERS);
    if (!reader_group(reader, node, settings, &draft, error))
        return false;
    config->tiers[reader->tier] = draft.tier;
    config->capacity[reader->tier] = draft.capacity;
    return draft.tier.name || config_fail(error, "name is missing; add name = \"device\";");
}

bool section_extra_tiers(struct reader *reader, const config_setting_t *node, void *field,
                         GError **error)
{
    int count = config_setting_is_list(node) ? config_setting_length(node) : 1;
    for (int i = 0; i < count; i++) {
        reader->tier = TIER_EXTRA_1 + i;
        if (!read_extra_tier(reader, reader_item(node, i), field, error))
            return reader_blame(reader, reader_item(node, i));
    }
    reader->tier = TIER_COUNT;
    return true;
}

void config_renumber_extras(struct config *config, const enum tier numbers[EXTRA_TIERS])
{
    const struct config before = *config;
    for (int i = 0; i < EXTRA_TIERS; i++) {
        config->tiers[numbers[i]] = before.tiers[TIER_EXTRA_1 + i];
        config->capacity[numbers[i]] = before.capacity[TIER_EXTRA_1 + i];
    }
    for (size_t at = 0; at < config->notify.rule_count; at++) {
        unsigned *tiers = &config->notify.rules[at].tiers, in_file = *tiers;
        *tiers &= ~EXTRA_TIER_BITS;
        for (int i = 0; i < EXTRA_TIERS; i++)
            *tiers |= (in_file >> (TIER_EXTRA_1 + i) & 1U) << numbers[i];
    }
}

bool config_tier_is_open(const struct config *config, enum tier tier)
{
    return !tier_is_extra(tier) || (config->tiers[tier].name && !config->tiers[tier].pending);
}
