/* Reads plans and lists of limits, and what a tier or a key says of them. */
#include <stdlib.h>
#include <string.h>

#include "daemon/config/sections.h"
#include "daemon/config/suggest.h"

enum { PLANS_MAX = 10000 }; /* beyond this, their 32-bit ids would often clash */

/* A list of thresholds reads as the one text that `set` gives. */
static const char *value_of(struct reader *reader, const config_setting_t *member, GError **error)
{
    if (!config_setting_is_list(member) ||
        g_ascii_strcasecmp(config_setting_name(member), "alert_at") != 0)
        return reader_value(member, error);
    g_autoptr(GString) joined = g_string_new(config_setting_length(member) ? "" : "off");
    for (int i = 0; i < config_setting_length(member); i++) {
        const char *share = reader_value(reader_item(member, (size_t)i), error);
        if (!share)
            return NULL;
        g_string_append_printf(joined, "%s%s", i ? "," : "", share);
    }
    return g_string_chunk_insert_const(reader->store->texts, joined->str);
}

static bool read_limit(struct reader *reader, const config_setting_t *node, void *field,
                       GError **error)
{
    if (!config_setting_is_group(node))
        return config_fail(error, "a limit goes between braces, as in { rate = \"10/s\"; }");
    size_t count = (size_t)config_setting_length(node), culprit;
    struct config_pair pairs[SYNTAX_GROUP_MAX];
    for (size_t i = 0; i < count; i++) {
        const config_setting_t *member = config_setting_get_elem(node, (unsigned)i);
        pairs[i] =
            (struct config_pair){config_setting_name(member), value_of(reader, member, error)};
        if (!pairs[i].value) {
            g_prefix_error(error, "%.64s: ", pairs[i].setting);
            return reader_blame(reader, member);
        }
    }
    if (config_limit_parse_blaming(pairs, count, reader->config->zone, field, &culprit, error))
        return true;
    return culprit < count &&
           reader_blame(reader, config_setting_get_elem(node, (unsigned)culprit));
}

static bool read_limits(struct reader *reader, const config_setting_t *node, void *field,
                        GError **error)
{
    static const struct reader_list list = {sizeof(struct config_limit), .read_item = read_limit,
                                            .most = PROFILE_LIMITS_MAX};
    struct config_limits *limits = field;
    limits->items = reader_list(reader, node, &list, &limits->count, error);
    if (!limits->items)
        return false;
    if (config_limits_check(limits->items, limits->count, NULL))
        return true;
    /* The shortest start of the list that fails ends with the limit to blame. */
    unsigned count = 1;
    while (config_limits_check(limits->items, count, error))
        count++;
    return reader_blame(reader, config_setting_get_elem(node, count - 1));
}

static bool read_plan(struct reader *reader, const config_setting_t *node, void *field,
                      GError **error)
{
    static const struct setting settings[] = {
        {"name", offsetof(struct config_plan, name), .read = reader_short_name, .required = true},
        {"limits", offsetof(struct config_plan, limits), .read = read_limits},
        {0},
    };
    return reader_group(reader, node, settings, field, error);
}

static int compare_plans(const void *a, const void *b)
{
    return strcmp(((const struct config_plan *)a)->name, ((const struct config_plan *)b)->name);
}

bool section_plans(struct reader *reader, const config_setting_t *node, void *field, GError **error)
{
    static const struct reader_list list = {
        sizeof(struct config_plan), read_plan, reader_hash_named,
        reader_equal_named,         "plan",    .most = PLANS_MAX};
    struct config *config = field;
    struct config_plan *plans = reader_list(reader, node, &list, &config->plan_count, error);
    if (plans)
        qsort(plans, config->plan_count, sizeof *plans, compare_plans);
    config->plans = plans;
    return plans != NULL;
}

const struct config_plan *config_find_plan(const struct config *config, const char *name)
{
    struct config_plan wanted = {.name = name};
    if (config->plan_count == 0)
        return NULL;
    return bsearch(&wanted, config->plans, config->plan_count, sizeof wanted, compare_plans);
}

bool section_profile_plan(struct reader *reader, const config_setting_t *node, void *field,
                          GError **error)
{
    const struct config *config = reader->config;
    struct config_profile *profile = field;
    const char *name = reader_value(node, error);
    if (!name)
        return false;
    profile->plan = config_find_plan(config, name);
    if (profile->plan)
        return true;
    g_autofree const char **names = g_new(const char *, config->plan_count);
    for (size_t i = 0; i < config->plan_count; i++)
        names[i] = config->plans[i].name;
    g_autofree char *phrase = suggest_phrase(name, names, config->plan_count);
    return config_fail(error, "unknown plan \"%.128s\"; %s", name, phrase);
}

bool section_profile_limits(struct reader *reader, const config_setting_t *node, void *field,
                            GError **error)
{
    struct config_profile *profile = field;
    if (profile->plan)
        return config_fail(error, "a plan is also set, and the two do not add up; keep one");
    profile->has_limits = true;
    return read_limits(reader, node, &profile->limits, error);
}
