/* Loads a config file: its defaults, its top-level settings, and the memory that it lives in. */
#include "daemon/config/config.h"

#include <string.h>
#include <sys/un.h>

#include "client/slotgate.h"
#include "daemon/config/sections.h"
#include "proto/amount.h"

#define NS_PER_DAY (SECONDS_PER_DAY * NS_PER_SECOND)

enum {
    CAPACITY_MAX = 100000000,
    LEASES_MAX = 10000000,
    SEGMENT_NAME_MAX = 200, /* leaves room for the endings of its companions' names */
    ESTIMATE_MAX = 1000000000,
    KEYS_FREED_IN_PLACE = 50000,
    ID_DAYS = 7, /* for which a repeated id is recognised */
};

struct stored_config {
    struct config config;
    struct reader_store store;
};

static const struct config defaults = {
    .socket = SLOTGATE_DEFAULT_SOCKET,
    .state_dir = "/var/lib/slotgate",
    .capacity = {[TIER_GLOBAL] = 256,
                 [TIER_IP] = 100000,
                 [TIER_TOKEN] = 50000,
                 [TIER_USER] = 50000,
                 [TIER_POOL] = 1000,
                 [TIER_CHANNEL] = 1000},
    .lease_capacity = 32000,
    .ledger_detail_ns = 90 * NS_PER_DAY,
    .default_input_tokens = 500,
    .default_output_tokens = 500,
    .ipv6_prefix = 64,
    .defence = {.events = {.keep_ns = 7 * NS_PER_DAY, .most = 100000},
                .ban = {.seconds = 900, .most = 10000},
                .attack = {.seconds = 300, .per_million = PER_MILLION / 4}},
};

bool section_socket(struct reader *reader, const config_setting_t *node, void *field,
                    GError **error)
{
    const char **path = field;
    size_t most = sizeof((struct sockaddr_un){0}).sun_path - 1;
    return reader_path(reader, node, path, error) &&
           (strlen(*path) <= most ||
            config_fail(error, "%s is too long for a Unix socket; the most is %zu bytes", *path,
                        most));
}

static bool read_segment(struct reader *reader, const config_setting_t *node, void *field,
                         GError **error)
{
    const char **segment = field;
    if (!reader_text(reader, node, SEGMENT_NAME_MAX, segment, error))
        return false;
    const char *name = *segment + (**segment == '/');
    if (!*name || *name == '.' || strchr(name, '/'))
        return setting_check(*segment, "is not a name in /dev/shm, such as \"/slotgate\"", error);
    *segment = reader_keep(reader, g_strconcat("/", name, NULL));
    return true;
}

static bool parse_room(const char *text, uint64_t most, uint32_t *room, GError **error)
{
    uint64_t count;
    if (!setting_parse_count(text, 1, most, &count, error))
        return false;
    *room = (uint32_t)count;
    return true;
}

bool section_parse_capacity(const char *text, void *field, GError **error)
{
    return parse_room(text, CAPACITY_MAX, field, error);
}

static bool parse_leases(const char *text, void *field, GError **error)
{
    return parse_room(text, LEASES_MAX, field, error);
}

#define FIELD(member) .offset = offsetof(struct config, member)

static bool read_capacity(struct reader *reader, const config_setting_t *node, void *field,
                          GError **error)
{
    static const struct setting settings[] = {
        {"ip", FIELD(capacity[TIER_IP]), .parse = section_parse_capacity},
        {"token", FIELD(capacity[TIER_TOKEN]), .parse = section_parse_capacity},
        {"user", FIELD(capacity[TIER_USER]), .parse = section_parse_capacity},
        {"pool", FIELD(capacity[TIER_POOL]), .parse = section_parse_capacity},
        {"channel", FIELD(capacity[TIER_CHANNEL]), .parse = section_parse_capacity},
        {"global", FIELD(capacity[TIER_GLOBAL]), .parse = section_parse_capacity},
        {"leases", FIELD(lease_capacity), .parse = parse_leases},
        {0},
    };
    return reader_group(reader, node, settings, field, error);
}

static bool parse_keep_detail(const char *text, void *field, GError **error)
{
    const char *problem = amount_parse_duration(text, field);
    if (!problem && *(uint64_t *)field < ID_DAYS * NS_PER_DAY)
        problem = "is too short; repeated ids are recognised for 7d, so write that or more";
    return setting_check(text, problem, error);
}

static bool read_ledger(struct reader *reader, const config_setting_t *node, void *field,
                        GError **error)
{
    static const struct setting settings[] = {
        {"keep_detail", FIELD(ledger_detail_ns), .parse = parse_keep_detail},
        {0},
    };
    return reader_group(reader, node, settings, field, error);
}

static bool parse_estimate(const char *text, void *field, GError **error)
{
    struct amount amount;
    if (!setting_check(text, amount_parse(text, &amount), error))
        return false;
    *(uint64_t *)field = amount.value;
    return (amount.value <= ESTIMATE_MAX && (amount.bare || amount.unit == UNIT_TOKENS)) ||
           setting_check(text, "is not a number of tokens up to 1B, such as \"2K tokens\"", error);
}

/* One number counts as output, the dearer side, so that the hold errs on the safe one. */
static bool read_estimate(struct reader *reader, const config_setting_t *node, void *field,
                          GError **error)
{
    static const struct setting settings[] = {
        {"input_tokens", FIELD(default_input_tokens), .parse = parse_estimate},
        {"output_tokens", FIELD(default_output_tokens), .parse = parse_estimate},
        {0},
    };
    struct config *config = field;
    config->default_input_tokens = config->default_output_tokens = 0;
    const char *text = reader_value(node, NULL);
    return text ? parse_estimate(text, &config->default_output_tokens, error)
                : reader_group(reader, node, settings, config, error);
}

/* Limits need the zone, tiers need the plans, tokens the pools, and alerts and downgrades the rest.
 */
static const struct setting settings[] = {
    {"socket", FIELD(socket), .read = section_socket},
    {"segment", FIELD(segment), .read = read_segment},
    {"state_dir", FIELD(state_dir), .read = reader_path},
    {"group", FIELD(group), .read = reader_short_name},
    {"admin_group", FIELD(admin_group), .read = reader_short_name},
    {"http", .read = section_http},
    {"http_check", FIELD(http_check), .read = section_http_check},
    {"capacity", .read = read_capacity},
    {"timezone", FIELD(zone), .parse = setting_parse_zone},
    {"ledger", .read = read_ledger},
    {"default_estimate", .read = read_estimate},
    {"notify", FIELD(notify), .read = section_notify},
    {"plans", .read = section_plans},
    {"global", .read = section_tier},
    {"ip", .read = section_tier},
    {"tiers", .read = section_extra_tiers},
    {"pool", .read = section_tier},
    {"token", .read = section_tier},
    {"user", .read = section_tier},
    {"channel", .read = section_tier},
    {"alerts", FIELD(notify), .read = section_alerts},
    {"events", FIELD(defence.events), .read = section_events},
    {"abuse", FIELD(defence), .read = section_abuse},
    {"prices", .read = section_prices},
    {"downgrade", .read = section_downgrade},
    {"cluster", FIELD(cluster), .read = section_cluster},
    {0},
};
G_STATIC_ASSERT(G_N_ELEMENTS(settings) <= SETTINGS_MAX);

static bool read_tree(struct stored_config *stored, const struct syntax *syntax, GError **error)
{
    struct reader reader = {&stored->config, &stored->store, syntax, NULL, TIER_COUNT};
    config_t tree;
    config_init(&tree);
    bool read = (config_read_string(&tree, syntax->text->str) ||
                 config_fail(error, "%s; write each setting once, as name = \"value\";",
                             config_error_text(&tree))) &&
                reader_group(&reader, config_root_setting(&tree), settings, &stored->config, error);
    if (!read) {
        struct syntax_origin origin =
            syntax_origin_of(syntax, reader.fault ? config_setting_source_line(reader.fault)
                                                  : (unsigned)config_error_line(&tree));
        g_prefix_error(error, "%s:%u: ", origin.path, origin.line);
    }
    config_destroy(&tree);
    return read;
}

struct config *config_load(const char *path, GError **error)
{
    struct stored_config *stored = g_atomic_rc_box_new(struct stored_config);
    *stored = (struct stored_config){
        defaults, {g_string_chunk_new(16384), g_ptr_array_new_with_free_func(g_free)}};
    struct config *config = &stored->config;
    config->zone = zone_utc();
    config->tokens_by_name = g_hash_table_new(g_str_hash, g_str_equal);
    config_notify_default(&config->notify);
    section_http_default(&config->http);
    if (!path)
        return config;

    config->path = g_string_chunk_insert(stored->store.texts, path);
    struct syntax syntax;
    if (!syntax_prepare(&syntax, path, error) || !read_tree(stored, &syntax, error))
        g_clear_pointer(&config, config_unref);
    syntax_clear(&syntax);
    return config;
}

struct config *config_ref(struct config *config)
{
    return g_atomic_rc_box_acquire(config);
}

static void *free_store(void *copy)
{
    g_autofree struct stored_config *stored = copy;
    g_hash_table_unref(stored->config.tokens_by_name);
    g_string_chunk_free(stored->store.texts);
    g_ptr_array_unref(stored->store.blocks);
    return NULL;
}

/* The last holder is often the loop, which freeing a million keys would hold up. */
static void clear_store(void *box)
{
    struct stored_config *stored = g_memdup2(box, sizeof *stored);
    size_t keys = 0;
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        keys += stored->config.tiers[tier].key_count;
    GThread *thread = keys > KEYS_FREED_IN_PLACE
                          ? g_thread_try_new("config-free", free_store, stored, NULL)
                          : NULL;
    if (thread)
        g_thread_unref(thread);
    else
        free_store(stored);
}

void config_unref(struct config *config)
{
    if (config)
        g_atomic_rc_box_release_full(config, clear_store);
}
