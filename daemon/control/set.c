/* set and unset: the limits, plan and attributes of a key, or a tier's default. */
#include "daemon/config/datetime.h"
#include "daemon/control/change.h"
#include "daemon/control/handlers.h"
#include "daemon/ledger/jobs.h"
#include "daemon/policy/tokens.h"
#include "daemon/tiers.h"

enum { LIMIT_SETTINGS_MAX = 32, LABEL_MAX = 64 };

/* The text as a string, for g_free. */
static char *read_name(const char *what, ProtobufCBinaryData text, size_t most, GError **error)
{
    if (text.len > 0 && text.len <= most && g_utf8_validate_len(text_of(text), text.len, NULL))
        return g_strndup(text_of(text), text.len);
    (void)CALL_FAIL(error, INVALID, "the %s must be UTF-8, of 1 to %zu bytes", what, most);
    return NULL;
}

static bool set_plan(struct change *change, ProtobufCBinaryData text, GError **error)
{
    g_autofree char *plan = read_name("plan", text, SLOTGATE_TEXT_MAX, error);
    if (!plan)
        return false;
    if (!config_find_plan(rules_config(change->call->services->rules), plan))
        return CALL_FAIL(error, UNKNOWN_PLAN, "there is no plan \"%s\" in the config's plans",
                         plan);
    override_set_plan(change->record, plan);
    change_describe(change, "plan %s", plan);
    return true;
}

/* Parsed here for the audit trail's sake, which so holds only what is valid, in one spelling. */
static bool add_limit(struct change *change, const Slotgate__Limit *given, json_t *limits,
                      GError **error)
{
    struct config_pair pairs[LIMIT_SETTINGS_MAX];
    struct config_limit limit;
    if (given->n_settings > LIMIT_SETTINGS_MAX)
        return CALL_FAIL(error, INVALID, "a limit has at most %d settings", LIMIT_SETTINGS_MAX);
    json_t *settings = json_object();
    json_array_append_new(limits, settings);
    for (size_t at = 0; at < given->n_settings; at++) {
        pairs[at] = (struct config_pair){given->settings[at]->name, given->settings[at]->value};
        if (json_object_set_new(settings, pairs[at].setting, json_string(pairs[at].value)) != 0)
            return CALL_FAIL(error, INVALID, "a limit's settings must be UTF-8");
    }
    const struct named_zone *zone = rules_config(change->call->services->rules)->zone;
    if (!config_limit_parse(pairs, given->n_settings, zone, &limit, error))
        return call_blame_input(error);
    g_autofree char *text = config_limit_format(&limit);
    change_describe(change, "{ %s }", text);
    return true;
}

static bool set_limits(struct change *change, const Slotgate__Limits *given, GError **error)
{
    json_auto_t *limits = json_array();
    for (size_t at = 0; at < given->n_limits; at++)
        if (!add_limit(change, given->limits[at], limits, error))
            return false;
    if (given->n_limits == 0)
        change_describe(change, "unlimited");
    override_set_limits(change->record, limits);
    return true;
}

static bool set_anchor(struct change *change, const char *text, GError **error)
{
    const struct zone *zone = rules_zone(change->call->services->rules);
    struct datetime moment;
    char shown[DATETIME_TEXT_MAX];
    if (!datetime_parse(text, strlen(text), zone, &moment, error))
        return call_blame_input(error);
    change->record->anchor = (uint32_t)(moment.unix_ns / NS_PER_SECOND);
    change_describe(change, "anchor %s", datetime_format(change->record->anchor, zone, shown));
    return true;
}

static bool set_priority(struct change *change, const char *text, GError **error)
{
    int priority = subject_find_name(text, priority_names, G_N_ELEMENTS(priority_names));
    if (priority < 0)
        return CALL_FAIL(error, INVALID, "the priority must be normal or low");
    change->record->priority = priority;
    change_describe(change, "priority %s", priority_names[priority]);
    return true;
}

static bool is_subject(const struct change *change, const struct key_name *token)
{
    return memcmp(token->bytes, change->subject.key.name.bytes, KEY_DIGEST_SIZE) == 0;
}

static bool check_label(const struct change *change, const char *label, GError **error)
{
    const struct rules *rules = change->call->services->rules;
    struct key other;
    key_name_of_text(&other.name, TIER_TOKEN, label, strlen(label));
    if (is_subject(change, &other.name) || (change->secret && strstr(label, change->secret)))
        return CALL_FAIL(error, INVALID, "a token's name is shown, so it must not hold its text");
    enum token_match match = token_find(rules_config(rules), rules_overrides(rules),
                                        rules_secret(rules), label, strlen(label), &other, NULL);
    return match == TOKEN_UNKNOWN || (match == TOKEN_FOUND && is_subject(change, &other.name)) ||
           CALL_FAIL(error, INVALID, "that name already stands for another token");
}

static bool set_label(struct change *change, ProtobufCBinaryData text, GError **error)
{
    g_autofree char *label = read_name("name", text, LABEL_MAX, error);
    if (!label || !check_label(change, label, error))
        return false;
    g_free(change->record->label);
    change->record->label = g_steal_pointer(&label);
    change_describe(change, "name");
    return true;
}

static bool set_owner(struct change *change, enum tier tier, GBytes **owner,
                      ProtobufCBinaryData text, GError **error)
{
    struct key_name name;
    if (!subject_check_size(tier_name(tier), text, error))
        return false;
    g_clear_pointer(owner, g_bytes_unref);
    *owner = g_bytes_new(text.data, text.len);
    key_name_of_text(&name, tier, text_of(text), text.len);
    g_autofree char *clause = ledger_owner_clause(tier, &name);
    change_describe(change, "%s", clause);
    return true;
}

/* The audit trail does not give the address, which `forget` could not then remove from it. */
static bool set_contact(struct change *change, const char *address, GError **error)
{
    if (!change->subject.has_key)
        return CALL_FAIL(error, INVALID, "a contact belongs to one key; name it");
    if (!config_check_email(address, error))
        return call_blame_input(error);
    g_free(change->record->contact);
    change->record->contact = g_strdup(address);
    change_describe(change, "contact");
    return true;
}

static bool apply_settings(struct change *change, const Slotgate__Set *set, GError **error)
{
    struct override *record = change->record;
    return (set->has_profile_case != SLOTGATE__SET__HAS_PROFILE_PLAN ||
            set_plan(change, set->plan, error)) &&
           (set->has_profile_case != SLOTGATE__SET__HAS_PROFILE_LIMITS ||
            set_limits(change, set->limits, error)) &&
           (!*set->anchor || set_anchor(change, set->anchor, error)) &&
           (!*set->priority || set_priority(change, set->priority, error)) &&
           (!*set->contact || set_contact(change, set->contact, error)) &&
           (!set->has_name_case || set_label(change, set->name, error)) &&
           (!set->has_user_case || set_owner(change, TIER_USER, &record->user, set->user, error)) &&
           (!set->has_pool_case || set_owner(change, TIER_POOL, &record->pool, set->pool, error));
}

static void describe_tier(struct change *change)
{
    if (!change->subject.has_key)
        change_describe(change, "the default of %s", tier_name(change->subject.key.tier));
}

bool handle_set(struct call *call, GError **error)
{
    const Slotgate__Set *set = call->request->set;
    g_autoptr(Change) change =
        change_begin(call, CHANGE_KEY_OR_TIER, set->subject, set->note, error);
    if (!change)
        return false;
    if (!change->subject.has_key && !set->has_profile_case)
        return CALL_FAIL(error, INVALID, "a tier's default needs a plan or limits");
    describe_tier(change);
    if (!apply_settings(change, set, error))
        return false;
    change->record->listed = change->subject.has_key;
    if (change->detail->len == 0)
        change_describe(change, "listed");
    return change_commit(change, error);
}

enum setting { PLAN, LIMITS, ANCHOR, PRIORITY, NAME, USER, POOL, CONTACT, SETTING_COUNT };
static const char *const setting_names[SETTING_COUNT] = {"plan", "limits", "anchor", "priority",
                                                         "name", "user",   "pool",   "contact"};

static void clear_setting(struct override *record, enum setting setting)
{
    if (setting == PLAN)
        g_clear_pointer(&record->plan, g_free);
    else if (setting == LIMITS)
        g_clear_pointer(&record->limits, json_decref);
    else if (setting == ANCHOR)
        record->anchor = 0;
    else if (setting == PRIORITY)
        record->priority = OVERRIDE_PRIORITY_UNSET;
    else if (setting == CONTACT)
        g_clear_pointer(&record->contact, g_free);
    else if (setting == NAME)
        g_clear_pointer(&record->label, g_free);
    else
        g_clear_pointer(setting == USER ? &record->user : &record->pool, g_bytes_unref);
}

bool handle_unset(struct call *call, GError **error)
{
    const Slotgate__Unset *unset = call->request->unset;
    g_autoptr(Change) change =
        change_begin(call, CHANGE_KEY_OR_TIER, unset->subject, unset->note, error);
    if (!change)
        return false;
    if (!change->id.data && !override_is_set(change->record) &&
        !(unset->n_settings && change->record->anchor))
        return CALL_FAIL(error, NOT_FOUND,
                         "`set` has left nothing there to undo; `overrides` lists what it has");
    describe_tier(change);
    unsigned cleared = 0;
    for (size_t at = 0; at < unset->n_settings; at++) {
        int setting = subject_find_name(unset->settings[at], setting_names, SETTING_COUNT);
        if (setting < 0)
            return CALL_FAIL(
                error, INVALID,
                "unset takes plan, limits, anchor, priority, name, user, pool or contact");
        clear_setting(change->record, setting);
        if (!(cleared & 1U << setting))
            change_describe(change, "%s", setting_names[setting]);
        cleared |= 1U << setting;
    }
    if (!cleared)
        override_unset(change->record);
    return change_commit(change, error);
}
