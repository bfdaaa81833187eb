/* Reads the rules that switch a request to another model as its quota runs out. */
#include <string.h>

#include "daemon/config/sections.h"
#include "proto/amount.h"

#define FIELD(member) .offset = offsetof(struct config_downgrade, member)

static const struct setting settings[] = {
    {"from", FIELD(from), .read = reader_name, .required = true},
    {"to", FIELD(to), .read = reader_short_name, .required = true},
    {"at", FIELD(at_per_million), .parse = setting_parse_percent},
    {"channel", FIELD(channel), .read = reader_short_name},
    {0},
};

static bool read_rule(struct reader *reader, const config_setting_t *node, void *field,
                      GError **error)
{
    struct config_downgrade *rule = field;
    rule->at_per_million = PER_MILLION;
    if (!reader_group(reader, node, settings, rule, error))
        return false;
    if (strpbrk(rule->to, "*?"))
        return setting_check(rule->to, "is a pattern, but `to` names one model", error);
    return rule->channel || strcmp(rule->from, rule->to) != 0 ||
           setting_check(rule->to, "is both from and to; name another model or a channel", error);
}

static gboolean equal_rules(const void *one, const void *other)
{
    const struct config_downgrade *a = one, *b = other;
    return a->at_per_million == b->at_per_million && strcmp(a->from, b->from) == 0;
}

static guint hash_rule(const void *item)
{
    const struct config_downgrade *rule = item;
    return g_str_hash(rule->from) + rule->at_per_million;
}

bool section_downgrade(struct reader *reader, const config_setting_t *node, void *field,
                       GError **error)
{
    static const struct reader_list list = {sizeof(struct config_downgrade), read_rule, hash_rule,
                                            equal_rules, "pair of from and at"};
    struct config *config = field;
    config->downgrades = reader_list(reader, node, &list, &config->downgrade_count, error);
    return config->downgrades != NULL;
}
