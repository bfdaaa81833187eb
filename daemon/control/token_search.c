/* Finds the token that an admin means: by its name, else a prefix of its SHA-256, else its text.
 *
 * Text comes last because anyone can present a token whose text is another's name or prefix. */
#include <nettle/base16.h>

#include "daemon/call/books.h"
#include "daemon/call/subject.h"
#include "daemon/cluster/survey/questions.h"
#include "daemon/policy/tokens.h"
#include "daemon/segment/inspect.h"
#include "proto/hash.h"
#include "proto/suggest.h"

enum { DIGEST_DIGITS = 2 * KEY_DIGEST_SIZE, SCAN_SLOTS = 4096, API_KEY_SIZE_MIN = 32 };
#define DIGEST_MARK "sha256:"

/* The tokens whose SHA-256 begins with `digits`. */
struct search {
    char digits[DIGEST_DIGITS + 1];
    bool found, ambiguous;
    struct key token;
};

static void write_digits(const struct key_name *name, char digits[DIGEST_DIGITS + 1])
{
    base16_encode_update(digits, KEY_DIGEST_SIZE, (const uint8_t *)name->bytes);
    digits[DIGEST_DIGITS] = '\0';
}

static bool is_hex(const char *text, size_t size)
{
    for (size_t at = 0; at < size; at++)
        if (!g_ascii_isxdigit(text[at]))
            return false;
    return true;
}

static bool read_digits(const char *text, size_t size, struct search *search)
{
    if (size < TOKEN_PREFIX_DIGITS_MIN || size > DIGEST_DIGITS || !is_hex(text, size))
        return false;
    for (size_t at = 0; at < size; at++)
        search->digits[at] = g_ascii_tolower(text[at]);
    return true;
}

static bool matches(const struct search *search, const struct key *token)
{
    char digits[DIGEST_DIGITS + 1];
    write_digits(&token->name, digits);
    return search->digits[0] && g_str_has_prefix(digits, search->digits);
}

static void consider(const struct key *token, void *context)
{
    struct search *search = context;
    if (token->per_model || !matches(search, token))
        return;
    if (search->found && memcmp(token->name.bytes, search->token.name.bytes, KEY_DIGEST_SIZE) != 0)
        search->ambiguous = true;
    else if (!search->token.tag)
        search->token = *token;
    search->found = true;
}

static void consider_booked(const struct ledger_answer *answer, void *context)
{
    struct search *search = context;
    if (answer->count > 0)
        consider(answer->token, search);
    if (answer->count > 1)
        search->ambiguous = true;
}

static bool is_settled(const struct search *search)
{
    return search->ambiguous || (search->token.tag && strlen(search->digits) == DIGEST_DIGITS);
}

static bool search_books(struct call *call, struct search *search, GError **error)
{
    return is_settled(search) || books_ask(call->services, BOOKS_FIND_TOKEN, search->digits,
                                           consider_booked, search, error);
}

static bool search_this_host(struct call *call, struct search *search, GError **error)
{
    if (!search_books(call, search, error))
        return false;
    uint64_t cursor = 0;
    for (bool more = true; more && !is_settled(search);)
        more = inspect_keys(call->services->segment, TIER_TOKEN, &cursor, SCAN_SLOTS, consider,
                            search);
    return true;
}

static void search_other_hosts(struct call *call, struct search *search)
{
    if (!call->services->survey || search->ambiguous)
        return;
    if (ask_token_digits(call, search->digits, consider, search))
        search->ambiguous = true;
}

/* Unmarked digits may be a token's text, which must not reach Redis. No token is as short as the
 * prefix that answers show. */
static bool search_everywhere(struct call *call, struct search *search, bool marked, GError **error)
{
    size_t size = strlen(search->digits);
    if (!search_this_host(call, search, error))
        return false;
    if (marked ? size < DIGEST_DIGITS : size <= KEY_SHOWN_DIGITS)
        search_other_hosts(call, search);
    return !search->ambiguous ||
           CALL_FAIL(error, INVALID,
                     "several tokens' SHA-256 begin with those digits; give more of them");
}

int subject_count_tokens(struct call *call, const char *digits, struct key *first, GError **error)
{
    struct search search = {0};
    if (read_digits(digits, strlen(digits), &search) && !search_this_host(call, &search, error))
        return -1;
    *first = search.token;
    return search.found + search.ambiguous;
}

bool subject_find_tag(struct call *call, struct key *token, GError **error)
{
    struct search search = {0};
    write_digits(&token->name, search.digits);
    if (!search_this_host(call, &search, error))
        return false;
    token->tag = search.token.tag;
    if (token->tag && token->per_model)
        token->tag ^= hash_model(rules_secret(call->services->rules), &token->model);
    return true;
}

static bool search_rules(struct rules *rules, const char *text, size_t size, struct search *search,
                         GError **error)
{
    struct key token;
    rules_lock(rules);
    enum token_match match = token_find(rules_config(rules), rules_overrides(rules),
                                        rules_secret(rules), text, size, &token, error);
    rules_unlock(rules);
    if (match == TOKEN_AMBIGUOUS)
        return call_blame_input(error);
    if (match == TOKEN_FOUND) {
        /* Found by name, it may still lack its tag, which the books or the segment then have. */
        if (!matches(search, &token))
            write_digits(&token.name, search->digits);
        consider(&token, search);
    }
    return true;
}

/* Many API keys are 32 or 40 hexadecimal digits, and no one types a prefix that long. */
static bool looks_like_digest(const char *text, size_t size)
{
    return is_hex(text, size) &&
           ((size >= TOKEN_PREFIX_DIGITS_MIN && size < API_KEY_SIZE_MIN) || size == DIGEST_DIGITS);
}

/* The name that the text may be a slip for, for g_free, or NULL. */
static char *nearest_label(struct rules *rules, const char *text, size_t size)
{
    if (size >= API_KEY_SIZE_MIN || (size > 3 && memcmp(text, "sk-", 3) == 0))
        return NULL;
    g_autofree char *typed = g_strndup(text, size);
    g_autoptr(GPtrArray) labels = g_ptr_array_new();
    rules_lock(rules);
    const struct config_tier *file = &rules_config(rules)->tiers[TIER_TOKEN];
    const struct overrides *overrides = rules_overrides(rules);
    for (size_t at = 0; at < file->key_count; at++)
        if (file->keys[at].name)
            g_ptr_array_add(labels, (char *)file->keys[at].name);
    for (const struct override *record = overrides_first(overrides, OVERRIDE_KEY); record;
         record = overrides_next(overrides, record))
        if (record->label)
            g_ptr_array_add(labels, record->label);
    char *nearest =
        g_strdup(suggest_nearest(typed, (const char *const *)labels->pdata, labels->len));
    rules_unlock(rules);
    return nearest;
}

#define LITERAL_HINT "if it is a new token's text, add --literal, or write - and give it on stdin"

static bool check_no_slip(struct rules *rules, const char *text, size_t size, GError **error)
{
    if (looks_like_digest(text, size))
        return CALL_FAIL(error, NOT_FOUND, "no known token has that SHA-256 prefix; " LITERAL_HINT);
    g_autofree char *label = nearest_label(rules, text, size);
    return !label ||
           CALL_FAIL(error, NOT_FOUND,
                     "no known token has that name; did you mean \"%s\"? Or, " LITERAL_HINT, label);
}

static bool take_as_text(struct call *call, const char *text, size_t size, struct subject *subject,
                         GError **error)
{
    struct key_state state;
    struct search search = {0};
    key_from_text(&subject->key, rules_secret(call->services->rules), TIER_TOKEN, text, size);
    inspect_key(call->services->segment, &subject->key, &state);
    if (state.live || state.entry)
        return true;
    write_digits(&subject->key.name, search.digits);
    if (!search_books(call, &search, error))
        return false;
    if (!search.found)
        search_other_hosts(call, &search);
    subject->new_token = !search.found;
    if (!search.found && call->caller.over_http)
        return CALL_FAIL(error, NOT_FOUND,
                         "no known token has that name, SHA-256 prefix or text; if it is a new "
                         "token's text, add \"literal\": true");
    return search.found || check_no_slip(call->services->rules, text, size, error);
}

static bool take_as_digest(const struct search *search, struct subject *subject, GError **error)
{
    if (strlen(search->digits) != DIGEST_DIGITS)
        return CALL_FAIL(error, NOT_FOUND,
                         "no known token has that SHA-256 prefix; a new one needs all %d digits",
                         DIGEST_DIGITS);
    struct key_name *name = &subject->key.name;
    name->size = KEY_DIGEST_SIZE;
    for (size_t at = 0; at < KEY_DIGEST_SIZE; at++)
        name->bytes[at] = (char)(g_ascii_xdigit_value(search->digits[2 * at]) << 4 |
                                 g_ascii_xdigit_value(search->digits[2 * at + 1]));
    return true;
}

bool subject_find_token(struct call *call, ProtobufCBinaryData given, struct subject *subject,
                        GError **error)
{
    size_t mark_size = strlen(DIGEST_MARK);
    bool marked = given.len >= mark_size && memcmp(given.data, DIGEST_MARK, mark_size) == 0;
    const char *text = text_of(given) + (marked ? mark_size : 0);
    size_t size = given.len - (marked ? mark_size : 0);
    struct search search = {0};
    *subject = (struct subject){.key.tier = TIER_TOKEN, .has_key = true};
    if (!read_digits(text, size, &search) && marked)
        return CALL_FAIL(error, INVALID, DIGEST_MARK " takes %d to %d hexadecimal digits",
                         TOKEN_PREFIX_DIGITS_MIN, DIGEST_DIGITS);
    if (!search_rules(call->services->rules, text, size, &search, error) ||
        (search.digits[0] && !search_everywhere(call, &search, marked, error)))
        return false;
    if (search.found) {
        subject->key = search.token;
        return true;
    }
    if (!marked && call->caller.no_token_text)
        return CALL_FAIL(error, NOT_FOUND,
                         "no known token has that name or SHA-256 prefix; a token's text goes in "
                         "the body as \"key\", never in a URL");
    return marked ? take_as_digest(&search, subject, error)
                  : take_as_text(call, text, size, subject, error);
}
