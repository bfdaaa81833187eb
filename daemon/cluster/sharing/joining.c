/* Compares the stored records with the facts. It makes no difference whether the host is new to the
 * cluster or has been out of it for a while. */
#include "daemon/cluster/sharing/joining.h"

#include "daemon/cluster/sharing/notes.h"
#include "daemon/ledger/names.h"
#include "daemon/segment/inspect.h"
#include "proto/hash.h"

struct joining {
    struct replica *replica;
    const struct lens *lens;
    const struct overrides *overrides;
    struct database *stored;
    struct segment *segment;
    GPtrArray *facts;
    const char *last_subject;
};

static bool find_model(const struct override *record, uint64_t tag, struct key_name *model,
                       const void *context)
{
    const struct joining *joining = context;
    sqlite3_stmt *row =
        database_query(joining->stored,
                       "SELECT " KEY_COLUMNS " FROM keys WHERE tier = ? AND name = ? AND per_model",
                       WITH(INTEGER(record->tier), BLOB(record->name.bytes, record->name.size)));
    bool found = false;
    for (struct key key; database_next(joining->stored, row);) {
        if (names_read(row, &key) &&
            (key.tag == tag || hash_model(joining->lens->secret, &key.model) == tag)) {
            *model = key.model;
            found = true;
        }
    }
    return found;
}

static void compare(struct joining *joining, const struct override *stored, const char *subject)
{
    g_autoptr(Override) known = translate_fold(joining->replica, joining->lens, subject);
    g_autoptr(Override) current = override_copy(stored);
    override_expire(current, lens_local_ms(joining->lens));
    struct key_state state = {0};
    if (current->grants) {
        struct key key;
        override_key(current, &key);
        inspect_key(joining->segment, &key, &state);
    }
    struct edit edit = {
        .before = known,
        .after = current,
        .deed = joining->lens->host_id,
        .is_brought = true,
        .profile = state.profile,
        .find_model = find_model,
        .context = joining,
    };
    if (known)
        translate_edit(joining->replica, joining->lens, &edit, joining->facts);
}

/* An extra tier loses its rows when it is given a number, which is no admin's doing. */
static void look_for_removal(const struct fact *fact, void *context)
{
    struct joining *joining = context;
    struct override empty;
    if (g_strcmp0(fact->subject, joining->last_subject) == 0)
        return;
    joining->last_subject = fact->subject;
    if (!fact_read_subject(fact->subject, joining->lens->secret, &empty) ||
        overrides_find(joining->overrides, &empty))
        return;
    if (tier_is_extra(empty.tier))
        replica_touch(joining->replica, fact->subject);
    else
        compare(joining, &empty, fact->subject);
}

static const char *text_at(sqlite3_stmt *row, int column)
{
    return (const char *)sqlite3_column_text(row, column) ?: "";
}

/* So that a payment's webhook, sent again to another host, is known there. */
static void bring_ids(struct joining *joining, const char *host_name)
{
    int64_t since_ms = (int64_t)lens_local_ms(joining->lens) - FACT_LINGER_SECONDS * INT64_C(1000);
    sqlite3_stmt *row = database_query(
        joining->stored,
        "SELECT " KEY_COLUMNS ", at_ms, action, detail, reason, caller, audit.id FROM audit"
        " JOIN keys ON keys.id = key WHERE host IS NULL AND audit.id NOT NULL AND at_ms > ?",
        WITH(INTEGER(since_ms)));
    for (struct key key; database_next(joining->stored, row);) {
        char deed[DIGEST_SIZE];
        struct note note = {
            .entry = {.key = &key,
                      .action = text_at(row, 6),
                      .detail = text_at(row, 7),
                      .reason = text_at(row, 8),
                      .caller = text_at(row, 9),
                      .host = host_name,
                      .id.data = text_at(row, 10)},
            .made_ms = sqlite3_column_int64(row, 5),
            .brought_by = joining->lens->host_id,
        };
        note.entry.id.size = (size_t)sqlite3_column_bytes(row, 10);
        notes_name_deed(note.entry.id, deed);
        if (!names_read(row, &key))
            continue;
        struct fact *fact =
            notes_write(&note, deed, (note.made_ms + joining->lens->offset_ms) * 1000);
        if (replica_find(joining->replica, fact->name, 0))
            g_free(fact);
        else
            g_ptr_array_add(joining->facts, fact);
    }
}

void joining_bring(struct replica *replica, const struct lens *lens,
                   const struct services *services, struct database *stored)
{
    const struct overrides *overrides = rules_overrides(services->rules);
    g_autoptr(GPtrArray) facts = g_ptr_array_new();
    struct joining joining = {replica, lens, overrides, stored, services->segment, .facts = facts};
    replica_each(replica, NULL, lens_seconds(lens), look_for_removal, &joining);
    for (enum override_kind kind = 0; kind < OVERRIDE_KIND_COUNT; kind++) {
        for (const struct override *record = overrides_first(overrides, kind); record;
             record = overrides_next(overrides, record)) {
            g_autofree char *subject = fact_subject_of(record);
            compare(&joining, record, subject);
        }
    }
    bring_ids(&joining, rules_config(services->rules)->cluster.host);
    for (guint i = 0; i < facts->len; i++)
        replica_merge(replica, facts->pdata[i], ORIGIN_BROUGHT, lens_seconds(lens));
}
