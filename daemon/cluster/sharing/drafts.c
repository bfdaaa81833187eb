/* Drafts the facts of a change. */
#include "daemon/cluster/sharing/drafts.h"

#include "daemon/cluster/sharing/notes.h"
#include "daemon/segment/inspect.h"
#include "proto/hash.h"

/* `mode enforce` on a host that has not heard of shadow mode must still end it, and so on. */
static const char *field_meant_by(const char *action)
{
    static const char *const fields[][2] = {
        {"block", FIELD_BLOCK},     {"unblock", FIELD_BLOCK},     {"allow", FIELD_LISTED},
        {"disallow", FIELD_LISTED}, {"cooldown", FIELD_COOLDOWN}, {"mode", FIELD_SHADOW},
    };
    for (size_t i = 0; action && i < G_N_ELEMENTS(fields); i++)
        if (strcmp(action, fields[i][0]) == 0)
            return fields[i][1];
    return NULL;
}

static bool sets_profile(const Slotgate__Request *request)
{
    return request->call_case == SLOTGATE__REQUEST__CALL_SET && request->set->has_profile_case;
}

static bool find_model(const struct override *record G_GNUC_UNUSED, uint64_t tag,
                       struct key_name *model, const void *context)
{
    const struct change *change = context;
    *model = change->model;
    return hash_model(rules_secret(change->call->services->rules), model) == tag;
}

static void draft_forgetting(const struct replica *replica, const struct lens *lens,
                             const struct change *change, int64_t stamp_us, GPtrArray *facts)
{
    const struct overrides *overrides = rules_overrides(change->call->services->rules);
    translate_forgetting(lens, change->record, stamp_us, facts);
    if (!change->others)
        return;
    notes_disown(replica, lens, &change->subject.key, facts);
    for (guint i = 0; i < change->others->len; i++) {
        const struct override *token = change->others->pdata[i];
        translate_edit(replica, lens,
                       &(struct edit){overrides_find(overrides, token), .after = token}, facts);
    }
}

static void draft_record(const struct replica *replica, const struct lens *lens,
                         const struct change *change, const char *deed, GPtrArray *facts)
{
    struct key_state state = {0};
    if (change->record->grants)
        inspect_key(change->call->services->segment, &change->subject.key, &state);
    struct edit edit = {
        .before = change->previous,
        .after = change->record,
        .deed = deed,
        .asserted =
            sets_profile(change->call->request) ? FIELD_PROFILE : field_meant_by(change->action),
        .profile = state.profile,
        .find_model = find_model,
        .context = change,
    };
    translate_edit(replica, lens, &edit, facts);
}

GPtrArray *drafts_of_change(const struct replica *replica, const struct lens *lens,
                            const struct change *change, const struct ledger_change *entry)
{
    GPtrArray *facts = g_ptr_array_new();
    char deed[DIGEST_SIZE], topic[DIGEST_SIZE];
    notes_name_deed(change->id, deed);
    fact_topic_of_key(change->subject.key.tier, &change->subject.key.name, topic);
    int64_t stamp_us = replica_next_stamp(replica, topic, lens->now_us);
    if (change->forgets)
        draft_forgetting(replica, lens, change, stamp_us, facts);
    else if (change->record)
        draft_record(replica, lens, change, deed, facts);
    struct note note = {*entry, .made_ms = (int64_t)lens_local_ms(lens)};
    g_ptr_array_add(facts, notes_write(&note, deed, stamp_us));
    return facts;
}

GPtrArray *drafts_of_edit(const struct replica *replica, const struct lens *lens,
                          const struct override *before, const struct override *after,
                          const char *action)
{
    GPtrArray *facts = g_ptr_array_new();
    char deed[DIGEST_SIZE];
    notes_name_deed((slotgate_text){0}, deed);
    translate_edit(replica, lens,
                   &(struct edit){before, after, deed, .asserted = field_meant_by(action)}, facts);
    return facts;
}
