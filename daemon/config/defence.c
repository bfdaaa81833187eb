/* Reads the settings of the event log, of bans and of attack mode. */
#include "daemon/config/sections.h"
#include "proto/amount.h"

#define SECONDS_MAX (UINT64_C(3660) * SECONDS_PER_DAY)

enum { EVENTS_MAX = 1000000, BANS_MAX = 100000 };

static bool parse_most(const char *text, uint64_t most, uint32_t *field, GError **error)
{
    uint64_t count;
    if (!setting_parse_count(text, 1, most, &count, error))
        return false;
    *field = (uint32_t)count;
    return true;
}

static bool parse_most_events(const char *text, void *field, GError **error)
{
    return parse_most(text, EVENTS_MAX, field, error);
}

static bool parse_most_bans(const char *text, void *field, GError **error)
{
    return parse_most(text, BANS_MAX, field, error);
}

static bool parse_keep(const char *text, void *field, GError **error)
{
    *(uint64_t *)field = 0;
    return g_ascii_strcasecmp(text, "off") == 0 ||
           setting_check(text, amount_parse_duration(text, field), error);
}

static bool parse_seconds(const char *text, void *field, GError **error)
{
    uint64_t length_ns = 0;
    const char *problem = amount_parse_duration(text, &length_ns);
    if (!problem && (length_ns < NS_PER_SECOND || length_ns > SECONDS_MAX * NS_PER_SECOND))
        problem = "is out of range; write from 1s to ten years";
    *(uint32_t *)field = (uint32_t)((length_ns + NS_PER_SECOND - 1) / NS_PER_SECOND);
    return setting_check(text, problem, error);
}

static bool parse_trigger(const char *text, void *field, GError **error)
{
    struct config_trigger *trigger = field;
    struct amount amount = {0};
    const char *problem = amount_parse_rate(text, &amount, &trigger->length_ns);
    if (!problem &&
        (amount.unit != UNIT_REQUESTS || !amount.value || trigger->length_ns < NS_PER_SECOND))
        problem = "is not one or more requests in a second or longer, such as \"100/min\"";
    trigger->count = amount.value;
    return setting_check(text, problem, error);
}

static bool parse_share(const char *text, void *field, GError **error)
{
    return setting_parse_percent(text, field, error) &&
           (*(uint32_t *)field || setting_check(text, "leaves nothing; write more than 0%", error));
}

bool section_events(struct reader *reader, const config_setting_t *node, void *field,
                    GError **error)
{
    static const struct setting settings[] = {
        {"keep", offsetof(struct config_events, keep_ns), .parse = parse_keep},
        {"most", offsetof(struct config_events, most), .parse = parse_most_events},
        {0},
    };
    return reader_group(reader, node, settings, field, error);
}

static bool read_ban(struct reader *reader, const config_setting_t *node, void *field,
                     GError **error)
{
    static const struct setting settings[] = {
        {"after", offsetof(struct config_ban, refusals), .parse = parse_trigger, .required = true},
        {"for", offsetof(struct config_ban, seconds), .parse = parse_seconds},
        {"most", offsetof(struct config_ban, most), .parse = parse_most_bans},
        {0},
    };
    return reader_group(reader, node, settings, field, error);
}

static bool read_attack(struct reader *reader, const config_setting_t *node, void *field,
                        GError **error)
{
    static const struct setting settings[] = {
        {"after", offsetof(struct config_attack, requests), .parse = parse_trigger,
         .required = true},
        {"for", offsetof(struct config_attack, seconds), .parse = parse_seconds},
        {"ip_limits", offsetof(struct config_attack, per_million), .parse = parse_share},
        {0},
    };
    const struct config_attack *attack = field;
    return reader_group(reader, node, settings, field, error) &&
           (attack->seconds * NS_PER_SECOND > attack->requests.length_ns ||
            config_fail(error, "it would end while the attack goes on; make `for` longer than the "
                               "length in `after`"));
}

bool section_abuse(struct reader *reader, const config_setting_t *node, void *field, GError **error)
{
    static const struct setting settings[] = {
        {"ban", offsetof(struct config_defence, ban), .read = read_ban},
        {"attack", offsetof(struct config_defence, attack), .read = read_attack},
        {0},
    };
    return reader_group(reader, node, settings, field, error);
}
