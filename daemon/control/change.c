/* Stores admin changes and puts them in force. */
#include "daemon/control/change.h"

#include "daemon/call/books.h"
#include "daemon/call/reply.h"
#include "daemon/cluster/lending/lending.h"
#include "daemon/cluster/sharing/sharing.h"
#include "daemon/log.h"
#include "daemon/lookout/lookout.h"
#include "daemon/policy/compile.h"
#include "daemon/rules/accounts.h"
#include "daemon/segment/inspect.h"
#include "daemon/tiers.h"

enum { EXPIRIES_AT_ONCE = 1000, TELLING_SIZE = 8 };

static bool find_record(struct change *change, enum change_scope scope,
                        const Slotgate__Subject *given, GError **error)
{
    struct call *call = change->call;
    struct subject *subject = &change->subject;
    const struct overrides *overrides = rules_overrides(call->services->rules);
    struct network network;
    if (scope == CHANGE_MODE) {
        change->record = overrides_edit_mode(overrides);
    } else if (scope == CHANGE_ALLOWED) {
        if (subject_find_network(call, given, subject, &network, error))
            change->record = overrides_edit_allowed(overrides, network);
    } else if (scope == CHANGE_KEY_OR_NETWORK && given &&
               g_ascii_strcasecmp(given->tier, tier_name(TIER_IP)) == 0) {
        if (subject_find_network(call, given, subject, &network, error))
            change->record = overrides_edit_network(overrides, network);
    } else if (scope == CHANGE_KEY_OR_TIER ? subject_find(call, given, subject, error)
                                           : subject_find_key(call, given, subject, error)) {
        change->record = subject->has_key ? overrides_edit_key(overrides, &subject->key)
                                          : overrides_edit_tier(overrides, subject->key.tier);
    }
    if (change->record)
        change->previous = override_copy(change->record);
    return change->record;
}

/* The token's text, for g_free, if that is how the subject was given. A text so short that it is
 * in other words by chance gives NULL too. */
static char *secret_of(const Slotgate__Subject *given, const struct subject *subject)
{
    struct key_name name;
    if (!subject->has_key || subject->key.tier != TIER_TOKEN ||
        strnlen(text_of(given->key), given->key.len) < TELLING_SIZE)
        return NULL;
    key_name_of_text(&name, TIER_TOKEN, text_of(given->key), given->key.len);
    bool is_text = memcmp(name.bytes, subject->key.name.bytes, KEY_DIGEST_SIZE) == 0;
    return is_text ? g_strndup(text_of(given->key), given->key.len) : NULL;
}

static bool is_known_token(const struct change *change, const struct key_name *name)
{
    const struct policy *policy = rules_policy(change->call->services->rules);
    const struct subject *subject = &change->subject;
    return policy_find(policy, &policy->tiers[TIER_TOKEN].entries, name->bytes, name->size) ||
           (subject->has_key && subject->key.tier == TIER_TOKEN &&
            memcmp(name->bytes, subject->key.name.bytes, KEY_DIGEST_SIZE) == 0);
}

static gboolean hide_word(const GMatchInfo *match, GString *text, void *change)
{
    g_autofree char *word = g_match_info_fetch(match, 0);
    struct key_name name;
    char shown[KEY_SHOWN_MAX];
    key_name_of_text(&name, TIER_TOKEN, word, strlen(word));
    key_show(TIER_TOKEN, &name, shown);
    g_string_append(text, is_known_token(change, &name) ? shown : word);
    return FALSE;
}

/* People paste a leaked key into the reason for blocking it. Which marks are part of a key and
 * which stand round it is not known, so words are cut in several ways. */
static char *hide_secrets(struct change *change, const char *reason)
{
    static const char *const word_patterns[] = {"\\S+", "(?:[A-Za-z0-9_+/-]|\\.(?=\\w))+=*",
                                                "[A-Za-z0-9_-]+"};
    g_autoptr(GString) plain = g_string_new(reason);
    char shown[KEY_SHOWN_MAX];
    if (change->secret) {
        key_show(TIER_TOKEN, &change->subject.key.name, shown);
        g_string_replace(plain, change->secret, shown, 0);
    }
    char *text = g_utf8_make_valid(plain->str, -1);
    for (size_t i = 0; i < G_N_ELEMENTS(word_patterns) && text && *text; i++) {
        g_autoptr(GRegex) words = g_regex_new(word_patterns[i], 0, 0, NULL);
        g_autofree char *before = text;
        text = g_regex_replace_eval(words, before, -1, 0, 0, hide_word, change, NULL);
    }
    return text ? text : g_strdup("");
}

static bool check_note(const Slotgate__Note *note, GError **error)
{
    if (strlen(note->reason) > CHANGE_REASON_MAX || !g_utf8_validate(note->reason, -1, NULL))
        return CALL_FAIL(error, INVALID, "the reason must be UTF-8, of at most %d bytes",
                         CHANGE_REASON_MAX);
    if (note->id.len > CHANGE_ID_MAX)
        return CALL_FAIL(error, INVALID, "the id has %zu bytes; the most is %d", note->id.len,
                         CHANGE_ID_MAX);
    return true;
}

struct change *change_begin(struct call *call, enum change_scope scope,
                            const Slotgate__Subject *given, const Slotgate__Note *note,
                            GError **error)
{
    static const Slotgate__Note no_note = SLOTGATE__NOTE__INIT;
    if (!note)
        note = &no_note;
    struct change *change = g_new0(struct change, 1);
    change->call = call;
    change->action = call_name(call);
    change->detail = g_string_new("");
    if (!check_note(note, error) ||
        (scope != CHANGE_NO_RECORD && !find_record(change, scope, given, error))) {
        change_free(change);
        return NULL;
    }
    change->secret = secret_of(given, &change->subject);
    change->reason = hide_secrets(change, note->reason);
    if (note->id.len)
        change->id = (slotgate_text){text_of(note->id), note->id.len};
    return change;
}

void change_describe(struct change *change, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (change->detail->len)
        g_string_append(change->detail, ", ");
    g_string_append_vprintf(change->detail, format, arguments);
    va_end(arguments);
}

const char *change_amount(uint64_t value, enum unit unit, char text[AMOUNT_TEXT_MAX])
{
    amount_format(value, unit, text);
    if (unit == UNIT_REQUESTS)
        g_strlcat(text, " requests", AMOUNT_TEXT_MAX);
    return text;
}

bool change_inspect(const struct change *change, const struct key *key, struct key_state *state,
                    GError **error)
{
    const struct services *services = change->call->services;
    inspect_key(services->segment, key, state);
    if (!services->lending || lending_complete(services->lending, key, state, 1, error))
        return true;
    g_prefix_error(error, "nothing has changed, as the other hosts' usage is not known: ");
    return false;
}

void change_free(struct change *change)
{
    g_clear_pointer(&change->record, override_free);
    g_clear_pointer(&change->previous, override_free);
    g_clear_pointer(&change->others, g_ptr_array_unref);
    g_string_free(change->detail, TRUE);
    g_free(change->reason);
    g_free(change->warning);
    g_free(change->refusal);
    g_free(change->secret);
    g_free(change);
}

struct ledger_override change_row(const struct override *record, GPtrArray *strings)
{
    char *identity = override_identity(record);
    char *json = override_is_empty(record) ? NULL : override_to_json(record);
    g_ptr_array_add(strings, identity);
    g_ptr_array_add(strings, json);
    return (struct ledger_override){identity, strlen(identity), json};
}

static void note_repeated(const struct ledger_answer *answer, void *repeated)
{
    *(bool *)repeated = answer->repeated;
}

static bool store(const struct change *change, const struct ledger_change *stored, bool *repeated,
                  GError **error)
{
    return books_ask(change->call->services, change->forgets ? BOOKS_FORGET : BOOKS_STORE_CHANGE,
                     stored, note_repeated, repeated, error);
}

bool change_store(const struct change *change, bool *repeated, GError **error)
{
    struct sharing *sharing = change->call->services->sharing;
    const struct caller *caller = &change->call->caller;
    g_autoptr(GPtrArray) strings = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *name = caller->name ? g_strdup(caller->name) : accounts_user_name(caller->uid);
    size_t other_count = change->others ? change->others->len : 0;
    g_autofree struct ledger_override *rows = g_new0(struct ledger_override, 1 + other_count);
    if (change->record)
        rows[0] = change_row(change->record, strings);
    for (size_t at = 0; at < other_count; at++)
        rows[1 + at] = change_row(change->others->pdata[at], strings);
    struct ledger_change stored = {
        .overrides = rows,
        .override_count = change->record ? 1 + other_count : 0,
        .key = change->subject.has_key ? &change->subject.key : NULL,
        .action = change->action,
        .detail = change->detail->str,
        .reason = change->reason,
        .refusal = change->refusal,
        .caller = name,
        .id = change->id,
    };
    return sharing ? sharing_store(sharing, change, &stored, store, repeated, error)
                   : store(change, &stored, repeated, error);
}

/* Takes back a change that is stored, but for which the segment has no room. Left there, it would
 * keep the next daemon from starting. */
static void undo(const struct change *change, GError **error)
{
    g_autoptr(GError) undo_error = NULL;
    struct change reverse = *change;
    bool repeated;
    reverse.action = "undo";
    reverse.record = change->previous;
    reverse.reason = (*error)->message;
    if (change_store(&reverse, &repeated, &undo_error))
        g_prefix_error(error, "nothing has changed: ");
    else
        g_prefix_error(error, "the change is stored for the next start (%s), but not in force: ",
                       undo_error->message);
}

/* A spent id, a forgotten key and what other hosts may have heard cannot be taken back, so those
 * changes only go forward. */
static bool apply(const struct change *change, bool repeated, GError **error)
{
    struct rules *rules = change->call->services->rules;
    if (!change->id.data && !change->forgets && !change->call->services->sharing) {
        if (rules_put(rules, change->record, change->previous, error))
            return true;
        undo(change, error);
        return false;
    }
    g_autoptr(GError) cause = NULL;
    if (!repeated)
        rules_put_for_good(rules, change->record);
    for (guint at = 0; !repeated && change->others && at < change->others->len; at++)
        rules_put_for_good(rules, change->others->pdata[at]);
    return rules_catch_up(rules, &cause) ||
           CALL_FAIL(error, PENDING, "the change is stored, and will be in force once it can: %s",
                     cause->message);
}

void change_answer(const struct change *change, bool repeated)
{
    struct call *call = change->call;
    const struct key *key = &change->subject.key;
    Slotgate__Changed *changed = REPLY_ANSWER(call, CHANGED, changed, changed);
    if (change->record && change->record->kind != OVERRIDE_MODE)
        changed->tier = reply_string(call, tier_name(key->tier));
    if (change->subject.has_key) {
        changed->key = reply_key(call, key->tier, &key->name);
        changed->name =
            reply_label(call, rules_policy(call->services->rules), key->tier, &key->name);
    }
    changed->detail = reply_string(call, change->detail->str);
    changed->warning = reply_string(call, change->warning);
    changed->repeated = repeated;
    changed->new_token = change->subject.new_token;
}

struct review {
    const struct services *services;
    struct key key;
    bool forgotten, limits_changed;
};

static void review_key(void *context)
{
    g_autofree struct review *review = context;
    if (review->forgotten)
        alerts_forget(review->services->alerts, &review->key);
    lookout_review(review->services->lookout, &review->key, review->limits_changed);
}

void change_tell_forgotten(const struct services *services, const struct key *key)
{
    struct review review = {services, *key, .forgotten = true};
    lane_post(services->loop, review_key, g_memdup2(&review, sizeof review));
}

static bool keeps_profile(const struct change *change)
{
    const struct override *now = change->record, *before = change->previous;
    return g_strcmp0(now->plan, before->plan) == 0 &&
           (now->limits == before->limits || json_equal(now->limits, before->limits));
}

/* It is posted ahead of the answer, so the alerts see the key before its caller goes on. */
static void tell_alerts(const struct change *change)
{
    struct review review = {change->call->services, change->subject.key, change->forgets,
                            !change->forgets && (change->tops_up || !keeps_profile(change))};
    lane_post(review.services->loop, review_key, g_memdup2(&review, sizeof review));
}

/* A plan that only other hosts have must not stand in the way of a block. */
static bool check_record(const struct change *change, GError **error)
{
    const struct services *services = change->call->services;
    const struct override *record = change->record;
    struct override without_profile = *record;
    without_profile.plan = NULL;
    without_profile.limits = NULL;
    return policy_check_override(
        rules_config(services->rules),
        services->sharing && keeps_profile(change) ? &without_profile : record, error);
}

bool change_commit(struct change *change, GError **error)
{
    bool repeated = false;
    const struct rules *rules = change->call->services->rules;
    bool is_new = override_is_empty(change->previous) && !override_is_empty(change->record);
    if (!check_record(change, error) ||
        (is_new &&
         !policy_check_room(rules_config(rules), rules_overrides(rules), change->record, error)))
        return call_blame_input(error);
    if (!change_store(change, &repeated, error) || !apply(change, repeated, error))
        return false;
    if (!repeated && change->record->kind == OVERRIDE_KEY)
        tell_alerts(change);
    /* Reading a key brings its counters up to date with its limits, for leases that are open. */
    struct key_state state;
    if (change->subject.has_key)
        inspect_key(change->call->services->segment, &change->subject.key, &state);
    change_answer(change, repeated);
    return true;
}

static bool store_unless_failing(const struct change *change, bool *repeated, GError **error)
{
    struct ledger_health health;
    ledger_health(change->call->services->ledger, &health);
    return health.failing ? CALL_FAIL(error, FAILED, "%s", health.last_error)
                          : change_store(change, repeated, error);
}

/* A write may hang, so it comes last, unless it must first tell whether the id is spent. */
bool change_commit_urgently(struct change *change, GError **error)
{
    struct call *call = change->call;
    struct rules *rules = call->services->rules;
    g_autoptr(GError) cause = NULL;
    bool repeated = false;
    if (!change->id.data && !rules_put(rules, change->record, change->previous, error))
        return false;
    if (!store_unless_failing(change, &repeated, &cause) &&
        g_error_matches(cause, CALL_ERROR, SLOTGATE__ERROR__CODE__CONFLICT)) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    if (change->id.data && !apply(change, repeated, error))
        return false;
    change_answer(change, repeated);
    if (cause && call->services->sharing)
        sharing_spread(call->services->sharing, change->previous, change->record, change->action);
    if (cause) {
        call->response.changed->unstored = reply_string(call, cause->message);
        log_line("the mode is not stored, so it will not outlive a restart: %s", cause->message);
    }
    return true;
}

void change_put_own(const struct services *services, const struct override *record)
{
    const struct override *before = overrides_find(rules_overrides(services->rules), record);
    struct override empty = {record->kind, record->tier, record->tag, .name = record->name};
    if (services->sharing)
        sharing_spread(services->sharing, before ? before : &empty, record, NULL);
    rules_put_for_good(services->rules, record);
}

/* The ledger comes last here: what has ended must end, and a row left behind ends again at the
 * next start. */
void change_store_own(const struct services *services, const GPtrArray *records)
{
    g_autoptr(GPtrArray) strings = g_ptr_array_new_with_free_func(g_free);
    g_autofree struct ledger_override *rows = g_new(struct ledger_override, records->len);
    g_autoptr(GError) error = NULL;
    struct ledger_change stored = {.overrides = rows, .override_count = records->len};
    if (services->sharing) {
        sharing_save(services->sharing, services, records);
        stored.override_count = 0;
    }
    for (guint i = 0; i < stored.override_count; i++)
        rows[i] = change_row(records->pdata[i], strings);
    if (!rules_catch_up(services->rules, &error) ||
        (stored.override_count &&
         !books_ask(services, BOOKS_STORE_CHANGE, &stored, NULL, NULL, &error)))
        log_line("cannot bring the overrides up to date: %s", error->message);
}

void change_expire(const struct services *services)
{
    g_autoptr(GPtrArray) records = g_ptr_array_new_with_free_func((GDestroyNotify)override_free);
    struct override *record;
    while (records->len < EXPIRIES_AT_ONCE && (record = rules_expire_one(services->rules)))
        g_ptr_array_add(records, record);
    change_store_own(services, records);
}
