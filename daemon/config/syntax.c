/* Walks a config file token by token before libconfig sees it.
 *
 * Left alone, libconfig 1.5 cuts integers to 32 bits, drops whatever follows an unclosed comment or
 * quote, joins "a" "b" in a list, exits on including a directory, takes quadratic time over a large
 * group, and refuses a byte-order mark or a trailing comma. No error here quotes the file, which
 * holds API keys. */
#include "daemon/config/syntax.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum {
    MIB = 1 << 20,
    CONFIG_MIB_MAX = 256,  /* with all that it includes */
    VALUES_MAX = 10000000, /* libconfig takes over 100 bytes for each, however short */
    INCLUDE_DEPTH_MAX = 8,
    INCLUDES_MAX = 10000,
    NESTING_MAX = 12,
};

/* The last token, by what may follow it. */
enum place { AFTER_OPENING, AFTER_SEPARATOR, AFTER_NAME, AFTER_EQUALS, AFTER_TEXT, AFTER_VALUE };

struct bracket {
    char closer;
    unsigned settings;
    struct syntax_origin origin;
};

/* What carries on across included files. */
struct walk {
    struct syntax *syntax;
    enum place place;
    bool comma_waits; /* it is written only if another item follows */
    struct bracket brackets[NESTING_MAX + 1];
    unsigned nesting, include_depth, includes, values;
    size_t bytes;
};

struct cursor {
    const char *at;
    struct syntax_origin origin;
};

static bool walk_text(struct walk *walk, const char *path, const GString *text, GError **error);

static bool fail_at(struct syntax_origin origin, const char *problem, GError **error)
{
    return config_fail(error, "%s:%u: %s", origin.path, origin.line, problem);
}

/* Stops at the first sign of a fault, so that the wrong file is refused without being read. */
static const char *read_text(FILE *file, size_t most_bytes, GString *text, bool *too_large)
{
    char block[16384];
    struct stat status;
    *too_large = fstat(fileno(file), &status) == 0 && (size_t)status.st_size > most_bytes;
    for (size_t size; !*too_large && (size = fread(block, 1, sizeof block, file));) {
        if (memchr(block, 0, size))
            return "it holds zero bytes, as UTF-16 does; save it as UTF-8";
        g_string_append_len(text, block, (gssize)size);
        *too_large = text->len > most_bytes;
    }
    return ferror(file) ? g_strerror(errno) : NULL;
}

GString *syntax_read_file(const char *path, unsigned most_mib, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    bool too_large = false;
    FILE *file = fopen(path, "re");
    const char *problem =
        file ? read_text(file, (size_t)most_mib * MIB, text, &too_large) : g_strerror(errno);
    if (file)
        (void)fclose(file);
    if (too_large)
        (void)config_fail(error, "cannot read %s: it is over %u MiB", path, most_mib);
    else if (problem)
        (void)config_fail(error, "cannot read %s: %s", path, problem);
    if (too_large || problem)
        return NULL;
    if (g_str_has_prefix(text->str, "\xef\xbb\xbf"))
        g_string_erase(text, 0, 3);
    return g_steal_pointer(&text);
}

char *syntax_resolve_path(const char *path, const char *written_in)
{
    g_autofree char *file = g_canonicalize_filename(written_in, NULL);
    g_autofree char *folder = g_path_get_dirname(file);
    return g_canonicalize_filename(path, folder);
}

static void advance(struct cursor *cursor)
{
    char byte = *cursor->at++;
    cursor->origin.line += byte == '\n' || (byte == '\r' && *cursor->at != '\n');
}

static bool skip_blanks_and_comments(struct cursor *cursor, GError **error)
{
    for (;;) {
        const char *at = cursor->at;
        if (g_ascii_isspace(*at)) {
            advance(cursor);
        } else if (at[0] == '\xc2' && at[1] == '\xa0') {
            cursor->at += 2; /* a no-break space, as pasted from a web page */
        } else if (*at == '#' || (at[0] == '/' && at[1] == '/')) {
            cursor->at += strcspn(at, "\r\n");
        } else if (at[0] == '/' && at[1] == '*') {
            struct syntax_origin opened = cursor->origin;
            for (cursor->at += 2; cursor->at[0] != '*' || cursor->at[1] != '/'; advance(cursor))
                if (!*cursor->at)
                    return fail_at(opened, "this comment is never closed; end it with */", error);
            cursor->at += 2;
        } else {
            return true;
        }
    }
}

static bool in_group(const struct walk *walk)
{
    return walk->nesting == 0 || walk->brackets[walk->nesting].closer == '}';
}

static bool after_value(const struct walk *walk)
{
    return walk->place == AFTER_TEXT || walk->place == AFTER_VALUE;
}

/* Lines break only before a name or a value. libconfig dates a text by the token after it, which
 * is thus on the text's own line. */
static void begin_token(struct walk *walk, struct syntax_origin origin)
{
    GArray *origins = walk->syntax->origins;
    struct syntax_origin last = g_array_index(origins, struct syntax_origin, origins->len - 1);
    bool same_line = last.path == origin.path && last.line == origin.line;
    if (walk->comma_waits)
        g_string_append_c(walk->syntax->text, ',');
    walk->comma_waits = false;
    g_string_append_c(walk->syntax->text, same_line ? ' ' : '\n');
    if (!same_line)
        g_array_append_val(origins, origin);
}

static const char *why_no_value_here(const struct walk *walk)
{
    if (in_group(walk))
        return walk->place == AFTER_EQUALS
                   ? NULL
                   : "syntax error: a value stands alone; write name = \"value\"; with a semicolon";
    return after_value(walk) ? "syntax error: a comma is missing before this item" : NULL;
}

/* Finds the end of the quoted text at the cursor. */
static const char *pass_text(struct cursor *cursor)
{
    const char *start = cursor->at, *at = start + 1;
    for (; *at != '"'; at++) {
        if (*at == '\\' && g_ascii_strncasecmp(at, "\\x00", 4) == 0)
            return "a text cannot hold a zero byte";
        at += *at == '\\';
        if (!*at || *at == '\n' || *at == '\r')
            return "a quote is not closed on this line; end the text with \"";
    }
    cursor->at = at + 1;
    return g_utf8_validate(start, at - start, NULL) ? NULL
                                                    : "a text is not UTF-8; save the file as UTF-8";
}

static const char *copy_text(struct walk *walk, struct cursor *cursor)
{
    const char *start = cursor->at, *problem = pass_text(cursor);
    /* A setting's long value may be written in pieces. In a list that is a missing comma. */
    if (!problem && !(walk->place == AFTER_TEXT && in_group(walk)))
        problem = why_no_value_here(walk);
    begin_token(walk, cursor->origin);
    g_string_append_len(walk->syntax->text, start, cursor->at - start);
    walk->place = AFTER_TEXT;
    return problem;
}

static bool is_word_byte(char byte)
{
    return g_ascii_isalnum(byte) || byte == '_' || byte == '-' || byte == '.' || byte == '+';
}

static bool word_is(const char *word, size_t size, const char *expected)
{
    return size == strlen(expected) && g_ascii_strncasecmp(word, expected, size) == 0;
}

static const char *copy_name(struct walk *walk, const char *word, size_t size)
{
    if (!g_ascii_isalpha(*word) || memchr(word, '.', size) || memchr(word, '+', size))
        return "syntax error: expected a setting's name; a key or a model is a value, as in "
               "name = \"gpt-4.1\";";
    if (++walk->brackets[walk->nesting].settings > SYNTAX_GROUP_MAX)
        return "too many settings in one group; write keys and models as a list, ( { ... }, ... )";
    g_string_append_len(walk->syntax->text, word, (gssize)size);
    walk->place = AFTER_NAME;
    return NULL;
}

static const char *copy_word(struct walk *walk, struct cursor *cursor)
{
    const char *word = cursor->at;
    while (is_word_byte(*cursor->at))
        cursor->at++;
    size_t size = (size_t)(cursor->at - word);
    begin_token(walk, cursor->origin);
    if (in_group(walk) && walk->place != AFTER_EQUALS && walk->place != AFTER_NAME)
        return copy_name(walk, word, size);

    const char *problem = why_no_value_here(walk);
    if (g_ascii_isalpha(*word) && !word_is(word, size, "true") && !word_is(word, size, "false"))
        problem = walk->place == AFTER_NAME
                      ? "syntax error: = is missing, or text is not between double quotes"
                      : "syntax error: text goes between double quotes, as in plan = \"free\";";
    /* libconfig's mark for a 64-bit integer. */
    size_t digits = strspn(word, "0123456789");
    if (digits && digits + strspn(word + digits, "L") == size)
        size = digits;
    g_string_append_c(walk->syntax->text, '"');
    g_string_append_len(walk->syntax->text, word, (gssize)size);
    g_string_append_c(walk->syntax->text, '"');
    walk->place = AFTER_VALUE;
    return problem;
}

static const char *open_bracket(struct walk *walk, char opener, struct syntax_origin origin)
{
    const char *problem = why_no_value_here(walk);
    if (problem || walk->nesting == NESTING_MAX)
        return problem ? problem : "brackets are nested too deep; is a closing one missing?";
    begin_token(walk, origin);
    /* An array is written as a list, so that either may hold groups. */
    g_string_append_c(walk->syntax->text, opener == '{' ? '{' : '(');
    char closer = opener == '{' ? '}' : opener == '(' ? ')' : ']';
    walk->brackets[++walk->nesting] = (struct bracket){closer, 0, origin};
    walk->place = AFTER_OPENING;
    return NULL;
}

static const char *close_bracket(struct walk *walk, char closer)
{
    if (walk->nesting == 0 || walk->brackets[walk->nesting].closer != closer)
        return "syntax error: this bracket does not match the last one opened";
    if (walk->place == AFTER_NAME || walk->place == AFTER_EQUALS)
        return "syntax error: a setting has no value; write name = \"value\";";
    g_string_append_c(walk->syntax->text, closer == '}' ? '}' : ')');
    walk->nesting--;
    walk->comma_waits = false;
    walk->place = AFTER_VALUE;
    return NULL;
}

static const char *copy_separator(struct walk *walk, char separator)
{
    if (!after_value(walk))
        return "syntax error: a value is missing before this comma or semicolon";
    if (separator == ';' && !in_group(walk))
        return "syntax error: a semicolon in a list; part items with commas, and close the list";
    walk->comma_waits = true;
    walk->place = AFTER_SEPARATOR;
    return NULL;
}

static const char *copy_token(struct walk *walk, struct cursor *cursor)
{
    char byte = *cursor->at;
    if (byte == '"')
        return copy_text(walk, cursor);
    if (is_word_byte(byte))
        return copy_word(walk, cursor);
    cursor->at++;
    if (strchr("{([", byte))
        return open_bracket(walk, byte, cursor->origin);
    if (strchr("})]", byte))
        return close_bracket(walk, byte);
    if (byte == ',' || byte == ';')
        return copy_separator(walk, byte);
    if (byte != '=' && byte != ':')
        return "syntax error: an unexpected character; text goes between straight double quotes, "
               "as in rate = \"10/s\";";
    if (walk->place != AFTER_NAME)
        return "syntax error: = must follow a setting's name, which has no quotes";
    g_string_append_c(walk->syntax->text, '=');
    walk->place = AFTER_EQUALS;
    return NULL;
}

static bool include(struct walk *walk, struct cursor *cursor, GError **error)
{
    cursor->at += strlen("@include");
    cursor->at += strspn(cursor->at, " \t");
    const char *start = cursor->at;
    const char *problem = *start == '"' ? pass_text(cursor) : "write @include \"FILE\"";
    if (!problem && (walk->include_depth == INCLUDE_DEPTH_MAX || ++walk->includes > INCLUDES_MAX))
        problem = "includes are over 8 deep or 10,000 in all; does a file include itself?";
    if (problem)
        return fail_at(cursor->origin, problem, error);

    g_autofree char *written = g_strndup(start + 1, (size_t)(cursor->at - start) - 2);
    g_autofree char *path = syntax_resolve_path(written, cursor->origin.path);
    g_autoptr(GString) text = syntax_read_file(path, CONFIG_MIB_MAX, error);
    if (!text) {
        g_prefix_error(error, "%s:%u: ", cursor->origin.path, cursor->origin.line);
        return false;
    }
    walk->include_depth++;
    bool walked = walk_text(walk, path, text, error);
    walk->include_depth--;
    return walked;
}

static bool walk_text(struct walk *walk, const char *path, const GString *text, GError **error)
{
    struct cursor cursor = {text->str, {g_string_chunk_insert(walk->syntax->paths, path), 1}};
    if ((walk->bytes += text->len) > (size_t)CONFIG_MIB_MAX * MIB)
        return config_fail(error, "%s: with this file the config is over %d MiB", path,
                           CONFIG_MIB_MAX);
    if (walk->syntax->origins->len == 0)
        g_array_append_val(walk->syntax->origins, cursor.origin);
    while (skip_blanks_and_comments(&cursor, error)) {
        const char *problem;
        if (!*cursor.at)
            return true;
        if (*cursor.at == '@' && strncmp(cursor.at, "@include", strlen("@include")) == 0) {
            if (!include(walk, &cursor, error))
                return false;
        } else if ((problem = copy_token(walk, &cursor))) {
            return fail_at(cursor.origin, problem, error);
        } else if ((walk->values += after_value(walk)) > VALUES_MAX) {
            return fail_at(cursor.origin,
                           "the config has over 10 million values; put keys on plans, and list "
                           "only those that differ from their tier's default",
                           error);
        }
    }
    return false;
}

bool syntax_prepare(struct syntax *syntax, const char *path, GError **error)
{
    *syntax =
        (struct syntax){g_string_new(NULL), g_array_new(FALSE, FALSE, sizeof(struct syntax_origin)),
                        g_string_chunk_new(256)};
    struct walk walk = {.syntax = syntax};
    g_autoptr(GString) text = syntax_read_file(path, CONFIG_MIB_MAX, error);
    if (!text || !walk_text(&walk, path, text, error))
        return false;
    if (walk.nesting)
        return fail_at(walk.brackets[walk.nesting].origin,
                       "syntax error: a bracket opened on this line is never closed", error);
    return true;
}

void syntax_clear(struct syntax *syntax)
{
    g_string_free(syntax->text, TRUE);
    g_array_unref(syntax->origins);
    g_string_chunk_free(syntax->paths);
}

struct syntax_origin syntax_origin_of(const struct syntax *syntax, unsigned line)
{
    return g_array_index(syntax->origins, struct syntax_origin,
                         CLAMP(line, 1, syntax->origins->len) - 1);
}
