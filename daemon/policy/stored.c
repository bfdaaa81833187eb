/* A record as the ledger keeps it: an identity and a JSON object. Both are a stored format.
 *
 * A field that is not set is left out. Tags are hex, since JSON's integers are signed, and keys'
 * names are percent-encoded, since they may hold any bytes. */
#include <inttypes.h>
#include <nettle/base16.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/policy/overrides.h"

static const char *const priority_names[] = {NULL, "normal", "low"};

static char *escape(const void *bytes, size_t size)
{
    return size ? g_uri_escape_bytes(bytes, size, NULL) : g_strdup("");
}

static char *name_text(enum tier tier, const struct key_name *name)
{
    char text[KEY_SHOWN_MAX] = "";
    if (tier == TIER_TOKEN)
        base16_encode_update(text, KEY_DIGEST_SIZE, (const uint8_t *)name->bytes);
    else if (tier == TIER_IP)
        key_show(tier, name, text);
    else
        return escape(name->bytes, name->size);
    return g_strdup(text);
}

char *override_identity(const struct override *record)
{
    if (record->kind == OVERRIDE_KEY) {
        g_autofree char *name = name_text(record->tier, &record->name);
        return g_strconcat(tier_names[record->tier], ":", name, NULL);
    }
    if (record->kind == OVERRIDE_NETWORK || record->kind == OVERRIDE_ALLOWED) {
        char text[ADDRESS_TEXT_MAX];
        network_format(record->network, text);
        return g_strconcat(record->kind == OVERRIDE_NETWORK ? "network:" : "allowed:", text, NULL);
    }
    if (record->kind == OVERRIDE_TIER)
        return g_strconcat("default:", tier_names[record->tier], NULL);
    return g_strdup("mode:");
}

static json_t *number_json(uint64_t number)
{
    return number ? json_integer((json_int_t)MIN(number, INT64_MAX)) : NULL;
}

static json_t *tag_json(uint64_t tag)
{
    return tag ? json_sprintf("%016" PRIx64, tag) : NULL;
}

static json_t *bytes_json(GBytes *bytes)
{
    if (!bytes)
        return NULL;
    g_autofree char *text = escape(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    return json_string(text);
}

static json_t *grants_json(const GArray *grants)
{
    json_t *list = grants && grants->len ? json_array() : NULL;
    for (guint at = 0; list && at < grants->len; at++) {
        const struct policy_grant *grant = &g_array_index(grants, struct policy_grant, at);
        json_array_append_new(
            list, json_pack("{sI sI so* so* so*}", "shape", (json_int_t)grant->shape, "ends_at",
                            (json_int_t)grant->ends_at, "tag", tag_json(grant->tag), "added",
                            number_json(grant->added), "forgiven", number_json(grant->forgiven)));
    }
    return list;
}

json_t *override_to_object(const struct override *record)
{
    const struct {
        const char *name;
        json_t *value;
    } fields[] = {
        {"tag", tag_json(record->tag)},
        {"listed", record->listed ? json_true() : NULL},
        {"plan", json_string(record->plan)},
        {"limits", json_incref(record->limits)},
        {"label", json_string(record->label)},
        {"contact", json_string(record->contact)},
        {"user", bytes_json(record->user)},
        {"pool", bytes_json(record->pool)},
        {"priority", json_string(priority_names[record->priority])},
        {"anchor", number_json(record->anchor)},
        {"blocked_until", number_json(record->blocked_until)},
        {"block_reason", json_string(record->block_reason)},
        {"cooldown_until_ms", number_json(record->cooldown_until_ms)},
        {"shadow_until", number_json(record->shadow_until)},
        {"attack_until", number_json(record->attack_until)},
        {"grants", grants_json(record->grants)},
    };
    json_t *object = json_object();
    for (size_t at = 0; at < G_N_ELEMENTS(fields); at++)
        if (fields[at].value)
            json_object_set_new(object, fields[at].name, fields[at].value);
    return object;
}

char *override_to_json(const struct override *record)
{
    json_auto_t *object = override_to_object(record);
    size_t size = json_dumpb(object, NULL, 0, JSON_COMPACT);
    char *text = g_malloc0(size + 1);
    json_dumpb(object, text, size, JSON_COMPACT);
    return text;
}

/* Reading is lenient, and then strict in one place: what was read must be written the same. */

static enum tier tier_named(const char *name)
{
    enum tier tier = TIER_COUNT - 1;
    while (tier != TIER_GLOBAL && strcmp(name, tier_names[tier]) != 0)
        tier--;
    return tier;
}

static GBytes *unescape(const char *text)
{
    return text ? g_uri_unescape_bytes(text, -1, NULL, NULL) : NULL;
}

static void read_name(enum tier tier, const char *text, struct key_name *name)
{
    size_t size = strlen(text);
    if (tier == TIER_IP) {
        struct network network = {0};
        network_parse(text, size, &network);
        key_name_of_network(name, network.first, network.prefix);
    } else if (tier == TIER_TOKEN) {
        struct base16_decode_ctx state;
        base16_decode_init(&state);
        base16_decode_update(&state, &size, (uint8_t *)name->bytes, MIN(size, KEY_NAME_MAX), text);
        name->size = KEY_DIGEST_SIZE;
    } else if (tier != TIER_GLOBAL) {
        g_autoptr(GBytes) bytes = unescape(text);
        name->size = bytes ? MIN(g_bytes_get_size(bytes), KEY_NAME_MAX) : 0;
        if (name->size)
            memcpy(name->bytes, g_bytes_get_data(bytes, NULL), name->size);
    }
}

static void read_identity(const char *identity, struct override *record)
{
    size_t kind_size = strcspn(identity, ":");
    g_autofree char *kind = g_strndup(identity, kind_size);
    const char *subject = identity + kind_size + (identity[kind_size] == ':');
    if (strcmp(kind, "mode") == 0) {
        record->kind = OVERRIDE_MODE;
    } else if (strcmp(kind, "default") == 0) {
        record->kind = OVERRIDE_TIER;
        record->tier = tier_named(subject);
    } else if (strcmp(kind, "network") == 0 || strcmp(kind, "allowed") == 0) {
        record->kind = strcmp(kind, "network") == 0 ? OVERRIDE_NETWORK : OVERRIDE_ALLOWED;
        record->tier = TIER_IP;
        network_parse(subject, strlen(subject), &record->network);
    } else {
        record->tier = tier_named(kind);
        read_name(record->tier, subject, &record->name);
    }
}

static const char *text_in(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static uint64_t number_in(const json_t *object, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(object, name));
}

static uint64_t tag_in(const json_t *object)
{
    const char *text = text_in(object, "tag");
    return text ? strtoull(text, NULL, 16) : 0;
}

static void read_grants(const json_t *list, struct override *record)
{
    for (size_t at = 0; at < json_array_size(list); at++) {
        const json_t *object = json_array_get(list, at);
        struct policy_grant grant = {.shape = number_in(object, "shape"),
                                     .ends_at = number_in(object, "ends_at"),
                                     .tag = tag_in(object),
                                     .added = number_in(object, "added"),
                                     .forgiven = number_in(object, "forgiven")};
        override_add_grant(record, &grant, NULL);
    }
}

void override_read_object(const json_t *object, struct override *record)
{
    record->tag = tag_in(object);
    record->listed = json_is_true(json_object_get(object, "listed"));
    record->plan = g_strdup(text_in(object, "plan"));
    record->limits = json_incref(json_object_get(object, "limits"));
    record->label = g_strdup(text_in(object, "label"));
    record->contact = g_strdup(text_in(object, "contact"));
    record->user = unescape(text_in(object, "user"));
    record->pool = unescape(text_in(object, "pool"));
    for (size_t at = 0; at < G_N_ELEMENTS(priority_names); at++)
        if (g_strcmp0(text_in(object, "priority"), priority_names[at]) == 0)
            record->priority = at;
    record->anchor = number_in(object, "anchor");
    record->blocked_until = number_in(object, "blocked_until");
    record->block_reason = g_strdup(text_in(object, "block_reason"));
    record->cooldown_until_ms = number_in(object, "cooldown_until_ms");
    record->shadow_until = number_in(object, "shadow_until");
    record->attack_until = number_in(object, "attack_until");
    read_grants(json_object_get(object, "grants"), record);
}

struct override *override_from_json(const char *identity, const char *json, GError **error)
{
    json_auto_t *object = json_loads(json, JSON_REJECT_DUPLICATES, NULL);
    struct override *record = g_new0(struct override, 1);
    read_identity(identity, record);
    override_read_object(object, record);

    g_autofree char *identity_again = override_identity(record);
    g_autofree char *json_again = override_to_json(record);
    json_auto_t *object_again = json_loads(json_again, 0, NULL);
    if (strcmp(identity, identity_again) == 0 && json_equal(object, object_again))
        return record;
    override_free(record);
    g_autofree char *shown = g_strescape(identity, NULL);
    g_set_error(error, OVERRIDE_ERROR, 0,
                "the stored admin change \"%s\" is damaged, or is from another version; restore "
                "the ledger from a backup, or delete that row",
                shown);
    return NULL;
}
