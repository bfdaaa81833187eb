/* Writes and reads notes. Their words are percent-encoded, since some may hold any bytes. */
#include "daemon/cluster/sharing/notes.h"

#define NOTE_PREFIX "note:"
#define LEFT_PLAIN " !\"#$&'()*+,/:;<=>?@[]{|}"

void notes_name_deed(slotgate_text id, char deed[DIGEST_SIZE])
{
    g_autofree char *random = id.data ? NULL : g_uuid_string_random();
    fact_digest(id.data ? id.data : random, id.data ? id.size : strlen(random), deed);
}

static json_t *escape(const char *bytes, size_t size)
{
    if (!bytes || !size)
        return NULL;
    g_autofree char *text = g_uri_escape_bytes((const uint8_t *)bytes, size, LEFT_PLAIN);
    return json_string(text);
}

static json_t *words(const char *text)
{
    return escape(text, text ? strlen(text) : 0);
}

struct fact *notes_write(const struct note *note, const char *deed, int64_t stamp_us)
{
    const struct ledger_change *entry = &note->entry;
    const struct key *key = entry->key;
    json_auto_t *value = json_pack(
        "{sI so* so* so* so* so* so* so*}", "made_ms", (json_int_t)note->made_ms, "action",
        words(entry->action), "detail", words(entry->detail), "reason", words(entry->reason),
        "caller", words(entry->caller), "host", words(entry->host), "id",
        escape(entry->id.data, entry->id.size), "brought_by", words(note->brought_by));
    g_autofree char *field = g_strconcat(NOTE_PREFIX, deed, NULL);
    g_autofree char *subject = key ? fact_subject_of_key(key->tier, &key->name) : g_strdup(deed);
    uint32_t ends_at = (uint32_t)(stamp_us / G_USEC_PER_SEC) + FACT_LINGER_SECONDS;
    return fact_new(subject, key && strcmp(entry->action, "forget") != 0, field,
                    (struct fact_times){stamp_us, ends_at, ends_at}, value);
}

static slotgate_text text_in(const json_t *value, const char *name, GStringChunk *strings)
{
    const char *escaped = json_string_value(json_object_get(value, name));
    g_autoptr(GBytes) bytes = escaped ? g_uri_unescape_bytes(escaped, -1, NULL, NULL) : NULL;
    size_t size = bytes ? g_bytes_get_size(bytes) : 0;
    if (!size)
        return (slotgate_text){0};
    return (slotgate_text){
        g_string_chunk_insert_len(strings, g_bytes_get_data(bytes, NULL), (gssize)size), size};
}

void notes_read(const struct fact *fact, const struct key_secret *secret,
                void (*take)(const struct note *, void *), void *context)
{
    if (!g_str_has_prefix(fact_field(fact), NOTE_PREFIX))
        return;
    json_auto_t *value = fact_value(fact);
    g_autoptr(GStringChunk) strings = g_string_chunk_new(256);
    struct note note = {
        .entry = {.action = text_in(value, "action", strings).data ?: "",
                  .detail = text_in(value, "detail", strings).data ?: "",
                  .reason = text_in(value, "reason", strings).data ?: "",
                  .caller = text_in(value, "caller", strings).data ?: "",
                  .host = text_in(value, "host", strings).data,
                  .id = text_in(value, "id", strings)},
        .made_ms = json_integer_value(json_object_get(value, "made_ms")),
        .brought_by = text_in(value, "brought_by", strings).data,
    };
    struct override record;
    struct key key;
    if (fact_read_subject(fact->subject, secret, &record)) {
        override_key(&record, &key);
        note.entry.key = &key;
    }
    take(&note, context);
}

struct disowning {
    const struct lens *lens;
    const char *named, *nameless; /* clauses, between commas */
    const struct fact *fact;
    GPtrArray *facts;
};

static void disown_note(const struct note *note, void *context)
{
    const struct disowning *disowning = context;
    g_autoptr(GString) detail = g_string_new("");
    g_string_printf(detail, ", %s,", note->entry.detail);
    if (!g_string_replace(detail, disowning->named, disowning->nameless, 0))
        return;
    struct note changed = *note;
    changed.entry.detail = g_string_truncate(detail, detail->len - 1)->str + strlen(", ");
    const struct fact *fact = disowning->fact;
    g_ptr_array_add(disowning->facts, notes_write(&changed, fact_field(fact) + strlen(NOTE_PREFIX),
                                                  fact->stamp_us + 1));
}

static void disown_fact(const struct fact *fact, void *context)
{
    struct disowning *disowning = context;
    disowning->fact = fact;
    if (g_str_has_prefix(fact->subject, "key/token/"))
        notes_read(fact, disowning->lens->secret, disown_note, disowning);
}

void notes_disown(const struct replica *replica, const struct lens *lens, const struct key *owner,
                  GPtrArray *facts)
{
    g_autofree char *clause = ledger_owner_clause(owner->tier, &owner->name);
    g_autofree char *named = g_strdup_printf(", %s,", clause);
    g_autofree char *nameless = g_strdup_printf(", %s forgotten,", tier_names[owner->tier]);
    replica_each(replica, NULL, lens_seconds(lens), disown_fact,
                 &(struct disowning){lens, named, nameless, NULL, facts});
}
