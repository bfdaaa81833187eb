/* Reads a tier: its default, whom it admits, and the IP tier's lists of networks. */
#include <string.h>

#include "daemon/config/sections.h"
#include "proto/hash.h"

/* The IP tier's own settings lie outside its struct in the config. */
struct tier_draft {
    struct config_tier tier;
    struct config *config;
};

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
    static const struct reader_list list = {sizeof(struct network), .read_item = read_network};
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

#define FIELD(member) .offset = offsetof(struct tier_draft, tier.member)
#define IPS (1U << TIER_IP)
#define KEYED (~(1U << TIER_GLOBAL))

static const struct setting settings[] = {
    {"plan", FIELD(profile), .read = section_profile_plan},
    {"limits", FIELD(profile), .read = section_profile_limits},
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
