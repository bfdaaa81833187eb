/* Blocks, the allow list, cooldown, mode, forget and reload: what an operator changes at once. */
#include "daemon/call/books.h"
#include "daemon/cluster/digest.h"
#include "daemon/cluster/lending/lending.h"
#include "daemon/control/change.h"
#include "daemon/control/handlers.h"
#include "daemon/defence/event_log.h"
#include "daemon/defence/measures.h"
#include "daemon/log.h"
#include "daemon/segment/inspect.h"
#include "proto/amount.h"

#define DURATION_MAX_MS (UINT64_C(3660) * 86400 * 1000)

/* Gives the Unix time at which the duration ends, and describes it. */
static bool read_duration(struct change *change, uint64_t duration_ms, uint64_t *until_ms,
                          GError **error)
{
    char text[AMOUNT_TEXT_MAX];
    if (duration_ms > DURATION_MAX_MS)
        return CALL_FAIL(error, INVALID, "the duration must be at most ten years");
    *until_ms = (uint64_t)g_get_real_time() / 1000 + duration_ms;
    change_describe(change, "for %s", amount_format_duration(duration_ms * NS_PER_MS, text));
    return true;
}

static uint32_t whole_seconds(uint64_t unix_ms)
{
    return (uint32_t)MIN((unix_ms + 999) / 1000, FOREVER);
}

bool handle_block(struct call *call, GError **error)
{
    const Slotgate__Block *block = call->request->block;
    g_autoptr(Change) change =
        change_begin(call, CHANGE_KEY_OR_NETWORK, block->subject, block->note, error);
    uint64_t until_ms = FOREVER * UINT64_C(1000);
    if (!change ||
        (block->duration_ms && !read_duration(change, block->duration_ms, &until_ms, error)))
        return false;
    override_block(change->record, whole_seconds(until_ms),
                   *change->reason ? change->reason : NULL);
    return change_commit(change, error);
}

/* A ban is in the record of the address's key, and an admin's block in that of its network. */
static struct change *begin_lifting_ban(struct call *call, const Slotgate__Unblock *unblock)
{
    struct change *change = change_begin(call, CHANGE_KEY, unblock->subject, unblock->note, NULL);
    if (change && override_is_ban(change->record)) {
        override_block(change->record, 0, NULL);
        return change;
    }
    g_clear_pointer(&change, change_free);
    return NULL;
}

bool handle_unblock(struct call *call, GError **error)
{
    const Slotgate__Unblock *unblock = call->request->unblock;
    g_autoptr(Change) change =
        change_begin(call, CHANGE_KEY_OR_NETWORK, unblock->subject, unblock->note, error);
    if (!change)
        return false;
    g_autoptr(Change) ban =
        change->subject.key.tier == TIER_IP ? begin_lifting_ban(call, unblock) : NULL;
    if (ban && !change->record->blocked_until)
        return change_commit(ban, error);
    if (ban) {
        ban->id = (slotgate_text){0}; /* an id is good for one change */
        if (!change_commit(ban, error))
            return false;
    }
    if (!change->record->blocked_until && !change->id.data)
        return CALL_FAIL(error, NOT_FOUND, "there is no such block; `overrides` lists them%s",
                         change->subject.key.tier == TIER_IP
                             ? ", and the config's ip.deny is changed in the file"
                             : "");
    override_block(change->record, 0, NULL);
    return change_commit(change, error);
}

bool handle_allow(struct call *call, GError **error)
{
    bool adds = call->request->call_case == SLOTGATE__REQUEST__CALL_ALLOW;
    const Slotgate__Allow *allow = adds ? call->request->allow : call->request->disallow;
    if (!allow->subject || g_ascii_strcasecmp(allow->subject->tier, tier_names[TIER_IP]) != 0)
        return CALL_FAIL(error, INVALID,
                         "only the ip tier has an allow list; set other keys to have no limits");
    g_autoptr(Change) change =
        change_begin(call, CHANGE_ALLOWED, allow->subject, allow->note, error);
    if (!change)
        return false;
    if (!adds && !change->record->listed && !change->id.data)
        return CALL_FAIL(error, NOT_FOUND,
                         "no admin has allowed that network; `overrides` lists them, and the "
                         "config's ip.allow is changed in the file");
    change->record->listed = adds;
    if (!change_commit(change, error))
        return false;
    measures_lift_allowed(call->services);
    return true;
}

bool handle_cooldown(struct call *call, GError **error)
{
    const Slotgate__Cooldown *cooldown = call->request->cooldown;
    g_autoptr(Change) change =
        change_begin(call, CHANGE_KEY, cooldown->subject, cooldown->note, error);
    if (!change)
        return false;
    if (change->subject.key.tier != TIER_CHANNEL)
        return CALL_FAIL(error, INVALID, "only a channel cools down; block other keys for a time");
    change->record->cooldown_until_ms = 0;
    if (cooldown->duration_ms == 0)
        change_describe(change, "ended");
    else if (!read_duration(change, cooldown->duration_ms, &change->record->cooldown_until_ms,
                            error))
        return false;
    return change_commit(change, error);
}

bool handle_mode(struct call *call, GError **error)
{
    const Slotgate__Mode *mode = call->request->mode;
    bool shadow = g_ascii_strcasecmp(mode->mode, "shadow") == 0;
    if (!shadow && g_ascii_strcasecmp(mode->mode, "enforce") != 0)
        return CALL_FAIL(error, INVALID, "the mode must be enforce or shadow");
    if (shadow && !mode->duration_ms)
        return CALL_FAIL(error, INVALID,
                         "shadow mode refuses nothing, so it needs an end, such as %s",
                         call->caller.over_http ? "\"duration_ms\": 900000" : "--for 15m");
    if (!shadow && mode->duration_ms)
        return CALL_FAIL(error, INVALID, "only shadow mode takes a duration");
    g_autoptr(Change) change = change_begin(call, CHANGE_MODE, NULL, mode->note, error);
    uint64_t until_ms = 0;
    if (!change)
        return false;
    change_describe(change, shadow ? "shadow" : "enforce");
    if (shadow && !read_duration(change, mode->duration_ms, &until_ms, error))
        return false;
    change->record->shadow_until = whole_seconds(until_ms);
    if (!shadow && change->record->attack_until) {
        change->record->attack_until = 0;
        change_describe(change, "with attack mode ended");
    }
    if (!change_commit_urgently(change, error))
        return false;
    log_line("mode: %s", change->detail->str);
    return true;
}

static bool names_key(GBytes *owner, const struct key *key)
{
    struct key_name name;
    if (!owner)
        return false;
    key_name_of_text(&name, key->tier, g_bytes_get_data(owner, NULL) ?: "",
                     g_bytes_get_size(owner));
    return name.size == key->name.size && memcmp(name.bytes, key->name.bytes, name.size) == 0;
}

/* Copies of the records of a user's or a pool's tokens, without it. */
static GPtrArray *disown_tokens(const struct overrides *overrides, const struct key *key)
{
    GPtrArray *tokens = g_ptr_array_new_with_free_func((GDestroyNotify)override_free);
    bool is_user = key->tier == TIER_USER;
    for (const struct override *record = overrides_first(overrides, OVERRIDE_KEY); record;
         record = overrides_next(overrides, record)) {
        if (!names_key(is_user ? record->user : record->pool, key))
            continue;
        struct override *copy = override_copy(record);
        g_clear_pointer(is_user ? &copy->user : &copy->pool, g_bytes_unref);
        g_ptr_array_add(tokens, copy);
    }
    return tokens;
}

static void describe_dropped_credit(struct change *change)
{
    struct key_state state;
    char shown[AMOUNT_TEXT_MAX];
    change_inspect(change, &change->subject.key, &state, NULL);
    for (enum unit unit = 0; unit < UNIT_COUNT; unit++)
        if (state.credit[unit].remaining)
            change_describe(change, "dropped %s of unspent credit",
                            change_amount(state.credit[unit].remaining, unit, shown));
}

bool handle_forget(struct call *call, GError **error)
{
    const Slotgate__Forget *forget = call->request->forget;
    g_autoptr(Change) change = change_begin(call, CHANGE_KEY, forget->subject, forget->note, error);
    if (!change)
        return false;
    if (change->subject.key.tier == TIER_GLOBAL)
        return CALL_FAIL(error, INVALID, "the global tier has no key to forget; try reset");
    describe_dropped_credit(change);
    override_clear(change->record);
    change->forgets = true;
    const struct key *key = &change->subject.key;
    if (key->tier == TIER_USER || key->tier == TIER_POOL)
        change->others = disown_tokens(rules_overrides(call->services->rules), key);
    /* So that the events that still wait are in the ledger by the time that it forgets. */
    lane_post(call->services->loop, event_log_flush, call->services->events);
    return change_commit(change, error);
}

static bool open_new_tiers(const struct services *services, GError **error)
{
    struct ledger_tier tier;
    for (; rules_pending_tier(services->rules, &tier); rules_open_tier(services->rules, &tier)) {
        lane_post(services->loop, event_log_flush, services->events);
        if (!books_ask(services, BOOKS_ASSIGN_TIER, &tier, NULL, NULL, error)) {
            g_prefix_error(error, "the file is in force but for the new tier %s: ", tier.name);
            rules_catch_up(services->rules, NULL);
            return false;
        }
    }
    return rules_catch_up(services->rules, error);
}

/* The file is its own record, so a ledger that cannot be written does not hold a reload back. */
bool handle_reload(struct call *call, GError **error)
{
    g_autoptr(Change) change =
        change_begin(call, CHANGE_NO_RECORD, NULL, call->request->reload->note, error);
    if (!change)
        return false;
    if (!rules_reload(call->services->rules, error)) {
        log_line("not reloaded: %s", (*error)->message);
        return false;
    }
    if (call->services->lending)
        lending_set_digest(call->services->lending,
                           digest_of_config(rules_config(call->services->rules)));
    measures_lift_allowed(call->services);
    if (!open_new_tiers(call->services, error)) {
        log_line("%s", (*error)->message);
        return false;
    }
    const char *path = rules_config(call->services->rules)->path;
    g_autoptr(GError) unrecorded = NULL;
    bool repeated;
    change_describe(change, "%s", path ? path : "the defaults");
    log_line("reloaded %s", change->detail->str);
    if (!change_store(change, &repeated, &unrecorded))
        log_line("the reload is not in the audit trail: %s", unrecorded->message);
    change_answer(change, false);
    return true;
}
