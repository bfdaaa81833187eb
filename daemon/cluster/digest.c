/* Hashes a config by its meaning. The items of a list whose order means nothing are summed. */
#include "daemon/cluster/digest.h"

#include "proto/hash.h"

#define HASH(...)                                                                                  \
    XXH3_64bits((const uint64_t[]){__VA_ARGS__}, sizeof((const uint64_t[]){__VA_ARGS__}))

static uint64_t of_text(const char *text)
{
    return text ? XXH3_64bits(text, strlen(text)) : 0;
}

static uint64_t of_limits(const struct config_limits *limits)
{
    uint64_t sum = 0;
    for (size_t at = 0; at < limits->count; at++) {
        g_autofree char *text = config_limit_format(&limits->items[at]);
        sum += of_text(text);
    }
    return sum;
}

static uint64_t of_profile(const struct config_profile *profile)
{
    return HASH(profile->plan ? of_text(profile->plan->name) : 0, profile->has_limits,
                of_limits(&profile->limits));
}

static uint64_t of_key(const struct config_key *key)
{
    uint64_t models = 0;
    for (size_t at = 0; at < key->models.count; at++)
        models += of_text(key->models.items[at]);
    return HASH(XXH3_64bits(key->stored.bytes, key->stored.size), of_profile(&key->profile),
                key->anchor, of_text(key->contact), of_text(key->name), of_text(key->user),
                of_text(key->pool), key->low_priority, of_text(key->group), models, key->weight);
}

/* An extra tier's number is this host's own, so it goes by its name. */
static uint64_t of_tiers(const struct config *config)
{
    uint64_t sum = 0;
    for (enum tier number = 0; number < TIER_COUNT; number++) {
        const struct config_tier *tier = &config->tiers[number];
        const char *name = tier_is_extra(number) ? tier->name : tier_names[number];
        uint64_t keys = 0;
        for (size_t at = 0; at < tier->key_count; at++)
            keys += of_key(&tier->keys[at]);
        if (name)
            sum += HASH(of_text(name), of_profile(&tier->profile), tier->deny_unknown, keys);
    }
    return sum;
}

static uint64_t of_plans(const struct config *config)
{
    uint64_t sum = 0;
    for (size_t at = 0; at < config->plan_count; at++)
        sum += HASH(of_text(config->plans[at].name), of_limits(&config->plans[at].limits));
    return sum;
}

static uint64_t of_networks(const struct config_networks *networks)
{
    uint64_t sum = 0;
    for (size_t at = 0; at < networks->count; at++) {
        const struct network *network = &networks->items[at];
        sum += HASH(network->first.high, network->first.low, network->prefix);
    }
    return sum;
}

static uint64_t of_prices(const struct config *config)
{
    uint64_t sum = 0;
    for (size_t at = 0; at < config->model_count; at++) {
        const struct price *price = &config->models[at].price;
        sum += HASH(of_text(config->models[at].name),
                    XXH3_64bits(price->steps, price->step_count * sizeof *price->steps));
    }
    return sum;
}

static uint64_t of_downgrades(const struct config *config)
{
    uint64_t chain = 0;
    for (size_t at = 0; at < config->downgrade_count; at++) {
        const struct config_downgrade *rule = &config->downgrades[at];
        chain = HASH(chain, of_text(rule->from), of_text(rule->to), of_text(rule->channel),
                     rule->at_per_million);
    }
    return chain;
}

uint64_t digest_of_config(const struct config *config)
{
    const struct config_cluster *cluster = &config->cluster;
    const uint64_t parts[] = {
        of_tiers(config),
        of_plans(config),
        of_networks(&config->allowed),
        of_networks(&config->denied),
        config->ipv6_prefix,
        of_prices(config),
        of_downgrades(config),
        of_text(config->zone->name),
        config->default_input_tokens,
        config->default_output_tokens,
        cluster->reserve_per_million,
        cluster->overdraft_per_million,
        cluster->seats_lapse_ns,
    };
    return XXH3_64bits(parts, sizeof parts) | 1;
}
