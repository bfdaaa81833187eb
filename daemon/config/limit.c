/* Parses, checks and writes back one limit. */
#include "daemon/config/limit.h"

#include <string.h>

#include "daemon/config/datetime.h"
#include "daemon/config/setting.h"
#include "proto/amount.h"

enum { PLAIN_PER_MILLE = 1000 };

static const char *const unit_examples[UNIT_COUNT] = {"100", "20K tokens", "$5"};

static bool take_kind(struct config_limit *limit, enum kind kind, struct amount amount,
                      GError **error)
{
    if (limit->kind)
        return config_fail(error, "this limit is already a %s; give each limit its own { }",
                           kind_names[limit->kind]);
    limit->kind = kind;
    limit->unit = amount.unit;
    limit->capacity = limit->amount = amount.value;
    return true;
}

static bool define_rate(struct config_limit *limit, const char *text, GError **error)
{
    if (rate_define(&limit->rate, limit->amount, limit->length_ns, limit->capacity))
        return true;
    return setting_check(text,
                         rate_define(&limit->rate, limit->amount, limit->length_ns, 0)
                             ? "would never refill: a full burst must come back within 18 years"
                             : "cannot be counted exactly; use at most 9 significant digits, and a "
                               "length from 1s to 18 years",
                         error);
}

static bool parse_rate(const char *text, void *field, GError **error)
{
    struct config_limit *limit = field;
    struct amount amount;
    return setting_check(text, amount_parse_rate(text, &amount, &limit->length_ns), error) &&
           take_kind(limit, KIND_RATE, amount, error) && define_rate(limit, text, error);
}

static bool parse_window(const char *text, void *field, GError **error)
{
    struct config_limit *limit = field;
    struct amount amount;
    const char *problem = amount_parse_rate(text, &amount, &limit->length_ns);
    if (!problem && amount.value > CALL_AMOUNT_MAX)
        problem = "is too large for a window, which holds up to $1.1M or 1,125,899B";
    if (!problem && (limit->length_ns < NS_PER_MS || limit->length_ns > WINDOW_LENGTH_MAX_NS))
        problem = "has a length out of range; a window lasts from 1ms to 3660d";
    return setting_check(text, problem, error) && take_kind(limit, KIND_WINDOW, amount, error);
}

static bool parse_concurrent(const char *text, void *field, GError **error)
{
    struct amount amount;
    const char *problem = amount_parse(text, &amount);
    if (!problem && amount.unit != UNIT_REQUESTS)
        problem = "is not a number of open requests, such as 5";
    return setting_check(text, problem, error) && take_kind(field, KIND_CONCURRENT, amount, error);
}

static bool parse_quota(const char *text, void *field, GError **error)
{
    struct config_limit *limit = field;
    struct amount amount;
    return setting_check(text, amount_parse_quota(text, &amount, &limit->period), error) &&
           take_kind(limit, KIND_QUOTA, amount, error);
}

/* A bare number takes the limit's unit, unless that is money: 5 could be dollars or nano-dollars.
 */
static bool parse_in_unit(const char *text, enum unit unit, uint64_t *value, GError **error)
{
    struct amount amount;
    if (!setting_check(text, amount_parse(text, &amount), error))
        return false;
    *value = amount.value;
    return amount.unit == unit || (amount.bare && unit != UNIT_MONEY) ||
           config_fail(error, "\"%.64s\" is not in the limit's unit; write it as in \"%s\"", text,
                       unit_examples[unit]);
}

static bool parse_burst(const char *text, void *field, GError **error)
{
    struct config_limit *limit = field;
    return parse_in_unit(text, limit->unit, &limit->capacity, error) &&
           define_rate(limit, text, error);
}

static bool copy_text(const char *text, char *room, size_t size, GError **error)
{
    g_strlcpy(room, text, size);
    for (const char *at = text; *at; at++)
        if (g_ascii_iscntrl(*at))
            return config_fail(error, "it holds a control character; write plain text");
    return setting_check_size(text, size - 1, error);
}

static bool parse_name(const char *text, void *field, GError **error)
{
    return copy_text(text, field, LIMIT_NAME_SIZE, error);
}

static bool parse_model(const char *text, void *field, GError **error)
{
    return copy_text(text, field, LIMIT_MODEL_SIZE, error);
}

static bool parse_flag(const char *text, struct config_limit *limit, unsigned flag, GError **error)
{
    bool on;
    bool parsed = setting_parse_switch(text, &on, error);
    limit->flags |= on ? flag : 0;
    return parsed;
}

static bool parse_each_model(const char *text, void *field, GError **error)
{
    return parse_flag(text, field, LIMIT_EACH_MODEL, error);
}

static bool parse_shadow(const char *text, void *field, GError **error)
{
    return parse_flag(text, field, LIMIT_SHADOW, error);
}

static bool parse_scope(const char *text, void *field, GError **error)
{
    static const char *const names[] = {"cluster", "host"};
    struct config_limit *limit = field;
    int choice = setting_choose(text, names, G_N_ELEMENTS(names), error);
    limit->flags |= choice > 0 ? LIMIT_HOST_SCOPE : 0;
    return choice >= 0;
}

static bool has_periods(const struct config_limit *limit, GError **error)
{
    return limit->period != PERIOD_LIFETIME ||
           config_fail(error,
                       "a lifetime quota never resets; give it a period, as in \"100/month\"");
}

static bool parse_timezone(const char *text, void *field, GError **error)
{
    struct config_limit *limit = field;
    limit->has_own_zone = true;
    return has_periods(limit, error) && setting_parse_zone(text, &limit->zone, error);
}

static bool parse_from(const char *text, void *field, GError **error)
{
    struct config_limit *limit = field;
    if (!has_periods(limit, error))
        return false;
    if (g_ascii_strcasecmp(text, "first_use") == 0 || g_ascii_strcasecmp(text, "first use") == 0 ||
        g_ascii_strcasecmp(text, "first-use") == 0) {
        limit->flags |= LIMIT_FROM_FIRST_USE;
        return true;
    }
    if (!strpbrk(text, "0123456789"))
        return setting_check(text, "is neither \"first_use\" nor a date such as 2027-01-31", error);
    return setting_parse_moment(text, limit->zone, &limit->anchor, error);
}

static bool parse_when_spent(const char *text, void *field, GError **error)
{
    struct config_limit *limit = field;
    int spill = setting_choose(text, spill_names, SPILL_COUNT, error);
    if (spill < 0)
        return false;
    limit->spill = (enum spill)spill;
    if (spill != SPILL_REJECT && limit->flags & LIMIT_SHADOW)
        return config_fail(error, "a shadow limit must not charge anyone; drop one of the two");
    if (spill == SPILL_CREDIT && limit->flags & LIMIT_EACH_MODEL)
        return config_fail(error, "credit belongs to the key, not to a model; drop each_model");
    return true;
}

static bool has_overage(const struct config_limit *limit, GError **error)
{
    return limit->spill == SPILL_OVERAGE || config_fail(error, "it needs when_spent = \"overage\"");
}

static bool parse_multiplier(const char *text, void *field, GError **error)
{
    struct config_limit *limit = field;
    if (limit->unit == UNIT_REQUESTS)
        return config_fail(error, "requests have no cost to multiply; bill the report's "
                                  "overage_requests, or use a quota of tokens or money");
    return has_overage(limit, error) &&
           setting_check(text, amount_parse_multiplier(text, &limit->overage_per_mille), error);
}

static bool parse_ceiling(const char *text, void *field, GError **error)
{
    struct config_limit *limit = field;
    return has_overage(limit, error) &&
           parse_in_unit(text, limit->unit, &limit->overage_ceiling, error);
}

static bool parse_alert_at(const char *text, void *field, GError **error)
{
    struct thresholds *list = field;
    g_auto(GStrv) shares = g_strsplit(text, ",", THRESHOLDS_MAX + 1);
    list->own = true;
    if (g_ascii_strcasecmp(text, "off") == 0)
        return true;
    for (uint32_t last = 0, share; shares[list->count]; last = share) {
        if (list->count == THRESHOLDS_MAX)
            return config_fail(error, "the most is %d thresholds", THRESHOLDS_MAX);
        if (!setting_parse_percent(shares[list->count], &share, error))
            return false;
        if (share <= last)
            break;
        list->per_million[list->count++] = share;
    }
    return (list->count && !shares[list->count]) ||
           setting_check(text, "is not \"off\" or rising shares, as in \"50%, 90%\"", error);
}

#define FIELD(member) .offset = offsetof(struct config_limit, member)
#define QUOTAS (1U << KIND_QUOTA)

/* The kinds come first, since the other rows depend on them. */
static const struct setting settings[] = {
    {"rate", .parse = parse_rate},
    {"window", .parse = parse_window},
    {"concurrent", .parse = parse_concurrent},
    {"quota", .parse = parse_quota},
    {"burst", .parse = parse_burst, .only = 1U << KIND_RATE},
    {"name", FIELD(name), .parse = parse_name},
    {"model", FIELD(model), .parse = parse_model},
    {"each_model", .parse = parse_each_model},
    {"shadow", .parse = parse_shadow},
    {"scope", .parse = parse_scope},
    {"timezone", .parse = parse_timezone, .only = QUOTAS},
    {"from", .parse = parse_from, .only = QUOTAS},
    {"when_spent", .parse = parse_when_spent, .only = QUOTAS},
    {"overage_multiplier", .parse = parse_multiplier, .only = QUOTAS},
    {"overage_ceiling", .parse = parse_ceiling, .only = QUOTAS},
    {"alert_at", FIELD(thresholds), .parse = parse_alert_at, .only = QUOTAS},
    {"reserve", FIELD(reserve_per_million), .parse = setting_parse_percent,
     .only = QUOTAS | 1U << KIND_CONCURRENT},
    {0},
};

static bool apply(const struct setting *row, const char *text, struct config_limit *limit,
                  GError **error)
{
    if (row->only && !(row->only & 1U << limit->kind))
        return config_fail(error, "%s: a %s limit does not take it; a %s limit does", row->name,
                           kind_names[limit->kind], kind_names[g_bit_nth_msf(row->only, -1)]);
    if (row->parse(text, (char *)limit + row->offset, error))
        return true;
    g_prefix_error(error, "%s: ", row->name);
    return false;
}

bool config_limit_parse_blaming(const struct config_pair *pairs, size_t count,
                                const struct named_zone *zone, struct config_limit *limit,
                                size_t *culprit, GError **error)
{
    const struct config_pair *given[G_N_ELEMENTS(settings)] = {0};
    bool has_kind = false;
    for (*culprit = 0; *culprit < count; ++*culprit) {
        int row = setting_find(settings, ~0U, pairs[*culprit].setting, false, error);
        if (row < 0)
            return false;
        if (given[row])
            return config_fail(error, "%s is set twice; keep one", settings[row].name);
        given[row] = &pairs[*culprit];
        has_kind |= row + KIND_RATE < KIND_COUNT;
    }
    if (!has_kind)
        return config_fail(error, "a limit needs one of rate, window, concurrent or quota");

    *limit = (struct config_limit){
        .overage_ceiling = AMOUNT_MAX, .overage_per_mille = PLAIN_PER_MILLE, .zone = zone};
    for (size_t row = 0; settings[row].name; row++) {
        if (given[row] && !apply(&settings[row], given[row]->value, limit, error)) {
            *culprit = (size_t)(given[row] - pairs);
            return false;
        }
    }
    return true;
}

bool config_limit_parse(const struct config_pair *pairs, size_t count,
                        const struct named_zone *zone, struct config_limit *limit, GError **error)
{
    size_t culprit;
    return config_limit_parse_blaming(pairs, count, zone, limit, &culprit, error);
}

static bool are_same(const struct config_limit *a, const struct config_limit *b)
{
    if (a->kind != b->kind || a->unit != b->unit || a->amount != b->amount)
        return false;
    g_autofree char *a_text = config_limit_format(a);
    g_autofree char *b_text = config_limit_format(b);
    return strcmp(a_text, b_text) == 0;
}

static bool may_share_list(const struct config_limit *a, const struct config_limit *b,
                           GError **error)
{
    if (a->name[0] && strcmp(a->name, b->name) == 0)
        return config_fail(error, "two limits are named \"%s\"; rename one", a->name);
    if (a->spill == SPILL_CREDIT && b->spill == SPILL_CREDIT && a->unit == b->unit)
        return config_fail(error, "two quotas draw on the key's credit in %s; only one may",
                           unit_names[a->unit]);
    if (a->spill != b->spill && a->spill != SPILL_REJECT && b->spill != SPILL_REJECT)
        return config_fail(error, "one quota draws on credit and another runs into overage, so a "
                                  "call could be billed twice; give both the same when_spent");
    return !are_same(a, b) ||
           config_fail(error, "the same %s limit is listed twice; keep one", kind_names[a->kind]);
}

bool config_limits_check(const struct config_limit *limits, size_t count, GError **error)
{
    if (count > PROFILE_LIMITS_MAX)
        return config_fail(error, "too many limits; a list holds at most %d", PROFILE_LIMITS_MAX);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < i; j++)
            if (!may_share_list(&limits[j], &limits[i], error))
                return false;
    return true;
}

static void write_setting(GString *text, const char *name, const char *value)
{
    g_string_append_printf(text, "%s%s = \"", text->len ? " " : "", name);
    for (; *value; value++) {
        if (*value == '"' || *value == '\\')
            g_string_append_c(text, '\\');
        g_string_append_c(text, *value);
    }
    g_string_append(text, "\";");
}

static void write_thresholds(GString *text, const struct thresholds *list)
{
    char value[AMOUNT_TEXT_MAX];
    g_autoptr(GString) shares = g_string_new(list->count ? "" : "off");
    for (uint32_t i = 0; i < list->count; i++)
        g_string_append_printf(shares, "%s%s%%", i ? ", " : "",
                               amount_format_decimal(list->per_million[i], 4, value));
    write_setting(text, "alert_at", shares->str);
}

static void write_quota_settings(GString *text, const struct config_limit *limit)
{
    char value[AMOUNT_TEXT_MAX];
    if (limit->thresholds.own)
        write_thresholds(text, &limit->thresholds);
    if (limit->has_own_zone)
        write_setting(text, "timezone", limit->zone->name);
    if (limit->flags & LIMIT_FROM_FIRST_USE)
        write_setting(text, "from", "first_use");
    if (limit->anchor)
        write_setting(text, "from", datetime_format(limit->anchor, limit->zone->table, value));
    if (limit->spill != SPILL_REJECT)
        write_setting(text, "when_spent", spill_names[limit->spill]);
    if (limit->overage_per_mille != PLAIN_PER_MILLE)
        write_setting(text, "overage_multiplier",
                      amount_format_decimal(limit->overage_per_mille, 3, value));
    if (limit->overage_ceiling != AMOUNT_MAX)
        write_setting(text, "overage_ceiling",
                      amount_format(limit->overage_ceiling, limit->unit, value));
}

char *config_limit_format(const struct config_limit *limit)
{
    GString *text = g_string_new(NULL);
    char value[AMOUNT_TEXT_MAX];
    write_setting(text, kind_names[limit->kind],
                  limit->length_ns
                      ? amount_format_rate(limit->amount, limit->unit, limit->length_ns, value)
                      : amount_format_quota(limit->amount, limit->unit, limit->period, value));
    if (limit->capacity != limit->amount)
        write_setting(text, "burst", amount_format(limit->capacity, limit->unit, value));
    if (limit->name[0])
        write_setting(text, "name", limit->name);
    if (limit->model[0])
        write_setting(text, "model", limit->model);
    if (limit->flags & LIMIT_EACH_MODEL)
        g_string_append(text, " each_model = true;");
    if (limit->flags & LIMIT_SHADOW)
        g_string_append(text, " shadow = true;");
    if (limit->flags & LIMIT_HOST_SCOPE)
        write_setting(text, "scope", "host");
    write_quota_settings(text, limit);
    if (limit->reserve_per_million)
        g_string_append_printf(text, " reserve = \"%s%%\";",
                               amount_format_decimal(limit->reserve_per_million, 4, value));
    return g_string_free(text, FALSE);
}
