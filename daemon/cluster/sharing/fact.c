/* Writes and reads facts and their subjects. */
#include "daemon/cluster/sharing/fact.h"

#include <inttypes.h>
#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <stdlib.h>

#include "daemon/tiers.h"
#include "proto/hash.h"

static const char *const subject_kinds[OVERRIDE_KIND_COUNT] = {"key", "default", "network",
                                                               "allowed", "mode"};

void fact_digest(const void *bytes, size_t size, char digest[DIGEST_SIZE])
{
    struct sha256_ctx state;
    uint8_t start[DIGEST_DIGITS / 2];
    sha256_init(&state);
    sha256_update(&state, size, bytes);
    sha256_digest(&state, sizeof start, start);
    base16_encode_update(digest, sizeof start, start);
    digest[DIGEST_DIGITS] = '\0';
}

struct fact *fact_new(const char *subject, bool named, const char *field, struct fact_times times,
                      const json_t *value)
{
    char topic[DIGEST_SIZE];
    fact_digest(subject, strlen(subject), topic);
    char *json = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    g_autofree char *name = g_strconcat(topic, ":", field, NULL);
    g_autofree char *text =
        g_strdup_printf("%" PRId64 " %" PRIu32 " %" PRIu32 " %s %s", times.stamp_us, times.ends_at,
                        times.kept_until, named ? subject : NO_SUBJECT, json);
    free(json);
    return fact_parse(name, text);
}

static bool read_number(const char **text, uint64_t most, uint64_t *number)
{
    char *end;
    *number = g_ascii_strtoull(*text, &end, 10);
    bool valid = end != *text && *end == ' ' && *number <= most;
    *text = end + valid;
    return valid;
}

struct fact *fact_parse(const char *name, const char *text)
{
    uint64_t stamp_us, ends_at, kept_until;
    const char *subject = text;
    if (strcspn(name, ":") != DIGEST_DIGITS || !name[DIGEST_DIGITS] ||
        !read_number(&subject, INT64_MAX / 2, &stamp_us) ||
        !read_number(&subject, FOREVER, &ends_at) || !read_number(&subject, FOREVER, &kept_until) ||
        !strchr(subject, ' '))
        return NULL;
    size_t subject_size = strcspn(subject, " ");
    struct fact *fact = g_malloc0(sizeof *fact + strlen(name) + strlen(text) + subject_size + 3);
    char *next = (char *)(fact + 1);
    *fact = (struct fact){(int64_t)stamp_us, ends_at, kept_until, .name = next};
    fact->text = next = g_stpcpy(next, name) + 1;
    fact->subject = next = g_stpcpy(next, text) + 1;
    g_strlcpy(next, subject, subject_size + 1);
    fact->value = fact->text + (subject - text) + subject_size + 1;
    return fact;
}

json_t *fact_value(const struct fact *fact)
{
    return json_loads(fact->value, JSON_DECODE_ANY, NULL);
}

bool fact_is_later(const struct fact *fact, const struct fact *other)
{
    return fact->stamp_us != other->stamp_us ? fact->stamp_us > other->stamp_us
                                             : strcmp(fact->text, other->text) > 0;
}

static char *write_subject(enum override_kind kind, enum tier tier, const char *name, size_t size)
{
    g_autofree char *escaped = size ? g_uri_escape_bytes((const uint8_t *)name, size, NULL) : NULL;
    g_autofree char *tier_text = g_ascii_strdown(tier_name(tier), -1);
    return g_strconcat(subject_kinds[kind], "/", tier_text, "/", escaped, NULL);
}

char *fact_subject_of_key(enum tier tier, const struct key_name *name)
{
    return write_subject(OVERRIDE_KEY, tier, name->bytes, name->size);
}

char *fact_subject_of(const struct override *record)
{
    char text[ADDRESS_TEXT_MAX];
    if (record->kind == OVERRIDE_NETWORK || record->kind == OVERRIDE_ALLOWED)
        return write_subject(record->kind, TIER_IP, text, network_format(record->network, text));
    return write_subject(record->kind, record->tier, record->name.bytes, record->name.size);
}

void fact_topic_of_key(enum tier tier, const struct key_name *name, char topic[DIGEST_SIZE])
{
    g_autofree char *subject = fact_subject_of_key(tier, name);
    fact_digest(subject, strlen(subject), topic);
}

/* A tier that has left the config counts too, so that its records are current if it comes back. */
int fact_find_tier(const char *name)
{
    for (int tier = 0; tier < TIER_COUNT; tier++) {
        bool is_unnamed = tier_is_extra(tier) && tier_name(tier) == tier_names[tier];
        if (!is_unnamed && g_ascii_strcasecmp(name, tier_name(tier)) == 0)
            return tier;
    }
    return -1;
}

uint64_t fact_tag_of(const struct key_secret *secret, enum tier tier, const struct key_name *name)
{
    struct address network;
    if (tier == TIER_GLOBAL)
        return GLOBAL_TAG;
    if (tier == TIER_TOKEN || name->size == KEY_NAME_MAX)
        return 0;
    if (tier != TIER_IP)
        return hash_text(secret, name->bytes, name->size);
    memcpy(&network, name->bytes, sizeof network);
    return hash_pair(secret, network.high, network.low);
}

static bool fits_tier(enum tier tier, size_t size)
{
    return tier == TIER_GLOBAL  ? size == 0
           : tier == TIER_IP    ? size == KEY_NETWORK_SIZE
           : tier == TIER_TOKEN ? size == KEY_DIGEST_SIZE
                                : size <= KEY_NAME_MAX;
}

static bool read_name(GBytes *name, const struct key_secret *secret, struct override *record)
{
    size_t size;
    const char *bytes = g_bytes_get_data(name, &size) ?: "";
    if (record->kind == OVERRIDE_NETWORK || record->kind == OVERRIDE_ALLOWED)
        return record->tier == TIER_IP && network_parse(bytes, size, &record->network);
    if (record->kind != OVERRIDE_KEY)
        return size == 0 && (record->kind == OVERRIDE_TIER || record->tier == TIER_GLOBAL);
    if (!fits_tier(record->tier, size))
        return false;
    record->name.size = (uint16_t)size;
    memcpy(record->name.bytes, bytes, size);
    record->tag = fact_tag_of(secret, record->tier, &record->name);
    return true;
}

bool fact_read_subject(const char *subject, const struct key_secret *secret,
                       struct override *record)
{
    g_auto(GStrv) parts = g_strsplit(subject, "/", 3);
    int kind = 0, tier = g_strv_length(parts) == 3 ? fact_find_tier(parts[1]) : -1;
    while (tier >= 0 && kind < OVERRIDE_KIND_COUNT && strcmp(parts[0], subject_kinds[kind]) != 0)
        kind++;
    if (tier < 0 || kind == OVERRIDE_KIND_COUNT)
        return false;
    *record = (struct override){.kind = kind, .tier = tier};
    g_autoptr(GBytes) name = g_uri_unescape_bytes(parts[2], -1, NULL, NULL);
    return name && read_name(name, secret, record);
}
