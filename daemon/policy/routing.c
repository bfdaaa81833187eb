/* Writes prices, groups of channels and downgrade rules into a policy. */
#include "daemon/policy/routing.h"

#include <string.h>

static struct policy_list write_list(struct writer *writer, const void *records, size_t count,
                                     size_t size)
{
    if (count == 0)
        return (struct policy_list){0};
    return (struct policy_list){writer_share(writer, records, count * size, RECORD_ALIGNMENT),
                                count};
}

static void write_models(struct writer *writer, const struct config *config)
{
    writer_make_index(writer, offsetof(struct policy, models), config->model_count);
    for (size_t at = 0; at < config->model_count; at++) {
        const struct config_model *model = &config->models[at];
        struct policy_model record = {writer_string(writer, model->name), model->price};
        size_t size = offsetof(struct policy_model, price.steps) +
                      model->price.step_count * sizeof(struct price_step);
        writer_put(writer, offsetof(struct policy, models), &record, size);
    }
}

static struct policy_channel channel_of(struct writer *writer, const struct config_key *key)
{
    struct policy_text *globs = g_new(struct policy_text, key->models.count);
    for (size_t at = 0; at < key->models.count; at++)
        globs[at] = writer_string(writer, key->models.items[at]);
    struct policy_channel channel = {.weight = key->weight};
    channel.name = writer_text(writer, key->stored.bytes, key->stored.size);
    channel.models = write_list(writer, globs, key->models.count, sizeof *globs);
    g_free(globs);
    return channel;
}

static gboolean write_group(void *name, void *members, void *writer)
{
    const GArray *channels = members;
    struct policy_group group = {.name = writer_string(writer, name)};
    group.channels =
        write_list(writer, channels->data, channels->len, sizeof(struct policy_channel));
    writer_put(writer, offsetof(struct policy, groups), &group, sizeof group);
    return false;
}

static int compare_strings(const void *first, const void *second, void *unused)
{
    (void)unused;
    return strcmp(first, second);
}

static void write_groups(struct writer *writer, const struct config_tier *tier)
{
    g_autoptr(GTree) groups =
        g_tree_new_full(compare_strings, NULL, NULL, (GDestroyNotify)g_array_unref);
    for (size_t at = 0; at < tier->key_count; at++) {
        const struct config_key *key = &tier->keys[at];
        if (!key->group)
            continue;
        GArray *channels = g_tree_lookup(groups, key->group);
        if (!channels) {
            channels = g_array_new(false, false, sizeof(struct policy_channel));
            g_tree_insert(groups, (char *)key->group, channels);
        }
        struct policy_channel channel = channel_of(writer, key);
        g_array_append_val(channels, channel);
    }
    writer_make_index(writer, offsetof(struct policy, groups), g_tree_nnodes(groups));
    g_tree_foreach(groups, write_group, writer);
}

static void write_downgrades(struct writer *writer, const struct config *config)
{
    size_t count = config->downgrade_count;
    struct policy_downgrade *rules = g_new(struct policy_downgrade, count);
    for (size_t at = 0; at < count; at++) {
        const struct config_downgrade *given = &config->downgrades[at];
        rules[at].from = writer_string(writer, given->from);
        rules[at].to = writer_string(writer, given->to);
        rules[at].channel = writer_string(writer, given->channel);
        rules[at].at_per_million = given->at_per_million;
    }
    struct policy_list list = write_list(writer, rules, count, sizeof *rules);
    g_free(rules);
    writer->policy->downgrades = list;
}

void routing_write(struct writer *writer, const struct config *config)
{
    write_models(writer, config);
    write_groups(writer, &config->tiers[TIER_CHANNEL]);
    write_downgrades(writer, config);
}
