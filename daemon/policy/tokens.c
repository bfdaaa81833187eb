/* Looks a token up by its label or by the start of its SHA-256. */
#include "daemon/policy/tokens.h"

#include <string.h>

#include "daemon/config/config.h"

struct search {
    const struct config_tier *file;
    const struct overrides *overrides;
    const struct key_secret *secret;
    struct key found;
    enum token_match match;
};

struct prefix {
    struct key_name lowest; /* an odd last digit is followed by a zero */
    size_t digits;
};

/* The file and the admin may both speak of one token, and either may know its tag. */
static void note(struct search *search, const struct key *key)
{
    if (search->match == TOKEN_UNKNOWN) {
        search->found = *key;
        search->match = TOKEN_FOUND;
    } else if (memcmp(search->found.name.bytes, key->name.bytes, KEY_DIGEST_SIZE) != 0) {
        search->match = TOKEN_AMBIGUOUS;
    } else if (key->tag) {
        search->found.tag = key->tag;
    }
}

static void key_of_listed(const struct search *search, const struct config_key *listed,
                          struct key *key)
{
    *key = (struct key){.tier = TIER_TOKEN, .name.size = KEY_DIGEST_SIZE};
    memcpy(key->name.bytes, listed->stored.bytes, KEY_DIGEST_SIZE);
    if (listed->text)
        key_from_text(key, search->secret, TIER_TOKEN, listed->text, strlen(listed->text));
}

static void search_labels(struct search *search, const char *label, const struct config_key *listed)
{
    struct key key;
    if (listed) {
        key_of_listed(search, listed, &key);
        const struct override *admin = overrides_find_key(search->overrides, TIER_TOKEN, &key.name);
        if (!admin || !admin->label)
            note(search, &key);
    }
    const struct override *record = NULL;
    while ((record = overrides_find_label(search->overrides, label, record))) {
        override_key(record, &key);
        note(search, &key);
    }
}

static bool has_prefix(const char *digest, const struct prefix *prefix)
{
    size_t whole = prefix->digits / 2;
    return memcmp(digest, prefix->lowest.bytes, whole) == 0 &&
           (prefix->digits % 2 == 0 || ((digest[whole] ^ prefix->lowest.bytes[whole]) & 0xf0) == 0);
}

static void search_listed_digests(struct search *search, const struct prefix *prefix)
{
    struct key key;
    for (size_t at = 0; at < search->file->key_count; at++) {
        if (has_prefix(search->file->keys[at].stored.bytes, prefix)) {
            key_of_listed(search, &search->file->keys[at], &key);
            note(search, &key);
        }
    }
}

static void search_changed_digests(struct search *search, const struct prefix *prefix)
{
    struct key key;
    struct override start = {.kind = OVERRIDE_KEY, .tier = TIER_TOKEN, .name = prefix->lowest};
    const struct override *record = overrides_find_key(search->overrides, TIER_TOKEN, &start.name);
    if (!record)
        record = overrides_next(search->overrides, &start);
    for (; record && record->tier == TIER_TOKEN && has_prefix(record->name.bytes, prefix);
         record = overrides_next(search->overrides, record)) {
        override_key(record, &key);
        note(search, &key);
    }
}

static bool parse_prefix(const char *text, size_t size, struct prefix *prefix)
{
    if (size < TOKEN_PREFIX_DIGITS_MIN || size > 2 * KEY_DIGEST_SIZE)
        return false;
    *prefix = (struct prefix){.lowest.size = KEY_DIGEST_SIZE, .digits = size};
    for (size_t at = 0; at < size; at++) {
        int digit = g_ascii_xdigit_value(text[at]);
        if (digit < 0)
            return false;
        prefix->lowest.bytes[at / 2] |= (char)(at % 2 ? digit : digit << 4);
    }
    return true;
}

enum token_match token_find(const struct config *config, const struct overrides *overrides,
                            const struct key_secret *secret, const char *text, size_t size,
                            struct key *key, GError **error)
{
    struct search search = {&config->tiers[TIER_TOKEN], overrides, secret, {0}, TOKEN_UNKNOWN};
    if (size == 0 || memchr(text, '\0', size))
        return TOKEN_UNKNOWN;
    g_autofree char *label = g_strndup(text, size);
    const struct config_key *listed = g_hash_table_lookup(config->tokens_by_name, label);
    search_labels(&search, label, listed);
    bool by_label = search.match != TOKEN_UNKNOWN;

    struct prefix prefix = {search.found.name, 2 * KEY_DIGEST_SIZE};
    /* After a label, the whole digest is searched for a mention that knows the tag. */
    if (by_label ? !search.found.tag : parse_prefix(text, size, &prefix)) {
        if (!by_label || !listed || !has_prefix(listed->stored.bytes, &prefix))
            search_listed_digests(&search, &prefix);
        search_changed_digests(&search, &prefix);
    }

    if (search.match == TOKEN_FOUND)
        *key = search.found;
    if (search.match == TOKEN_AMBIGUOUS)
        g_set_error_literal(error, POLICY_ERROR, 0,
                            by_label ? "several tokens have that name; give a SHA-256 prefix"
                                     : "several tokens' SHA-256 begin so; give more digits");
    return search.match;
}
