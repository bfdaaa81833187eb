/* Works out which line of a trace is its header, what separates its cells, and what each holds. */
#include "daemon/simulate/columns.h"

#include <csv.h>
#include <string.h>

#include "daemon/config/suggest.h"
#include "daemon/log.h"
#include "daemon/tiers.h"

enum { HEADER_LINES_MAX = 50 };

const char *column_name(enum column column)
{
    static const char *const names[COLUMN_COUNT] = {"ip",           "token",
                                                    "user",         "channel",
                                                    "model",        [COLUMN_REQUESTS] = "requests",
                                                    "input_tokens", "output_tokens",
                                                    "duration",     "time"};
    enum tier tier = TIER_EXTRA_1 + column - COLUMN_EXTRA;
    return names[column] || !tier_is_in_use(tier) ? names[column] : tier_name(tier);
}

static const char separators[] = ",;\t|";

/* The title that each column goes by, where `--map` gives one. */
struct titles {
    char *mapped[COLUMN_COUNT];
};

static const char *skip_word_breaks(const char *text)
{
    return text + strspn(text, " _-");
}

/* "Input Tokens", "input_tokens" and "InputTokens" are one title. */
static bool same_title(const char *a, const char *b)
{
    for (;; a++, b++) {
        a = skip_word_breaks(a);
        b = skip_word_breaks(b);
        if (g_ascii_tolower(*a) != g_ascii_tolower(*b))
            return false;
        if (!*a)
            return true;
    }
}

static enum column column_named(const char *name)
{
    enum column column = 0;
    while (column < COLUMN_COUNT && !(column_name(column) && same_title(name, column_name(column))))
        column++;
    return column;
}

static enum column column_titled(const struct titles *titles, const char *title)
{
    for (enum column column = 0; column < COLUMN_COUNT; column++)
        if (titles->mapped[column] && same_title(title, titles->mapped[column]))
            return column;
    enum column column = column_named(title);
    return column < COLUMN_COUNT && titles->mapped[column] ? COLUMN_IGNORED : column;
}

static char *suggest_column(const char *word)
{
    const char *names[COLUMN_COUNT];
    size_t count = 0;
    for (enum column column = 0; column < COLUMN_COUNT; column++)
        if (column_name(column))
            names[count++] = column_name(column);
    return suggest_phrase(word, names, count);
}

static bool read_mapping(struct titles *titles, char *mapping, GError **error)
{
    char *title = strchr(mapping, '=');
    if (!title || !*skip_word_breaks(title + 1)) {
        g_set_error(error, SIMULATE_ERROR, 0,
                    "--map: \"%s\" is not a pair; write it as in time=TIMESTAMP", mapping);
        return false;
    }
    *title++ = '\0';
    enum column column = column_named(mapping);
    if (column == COLUMN_COUNT) {
        g_autofree char *hint = suggest_column(mapping);
        g_set_error(error, SIMULATE_ERROR, 0,
                    "--map: \"%s\" is not a column (ours goes before the =, the file's after); %s",
                    mapping, hint);
        return false;
    }
    enum column other = column_titled(titles, title);
    if (titles->mapped[column] || (other < COLUMN_COUNT && titles->mapped[other])) {
        g_set_error(error, SIMULATE_ERROR, 0, "--map: \"%s\" is given twice; give it once",
                    titles->mapped[column] ? mapping : title);
        return false;
    }
    titles->mapped[column] = g_strstrip(g_strdup(title));
    return true;
}

static bool read_map(struct titles *titles, const char *map, GError **error)
{
    g_auto(GStrv) mappings = g_strsplit(map ? map : "", ",", -1);
    for (char **mapping = mappings; *mapping; mapping++)
        if (*g_strstrip(*mapping) && !read_mapping(titles, *mapping, error))
            return false;
    return true;
}

static void add_title(void *text, size_t size, void *titles)
{
    g_ptr_array_add(titles, g_strstrip(g_strndup(size ? text : "", size)));
}

static GPtrArray *split_line(const char *line, size_t size, char separator)
{
    GPtrArray *titles = g_ptr_array_new_with_free_func(g_free);
    struct csv_parser parser;
    csv_init(&parser, 0);
    csv_set_delim(&parser, separator);
    csv_parse(&parser, line, size, add_title, NULL, titles);
    csv_fini(&parser, add_title, NULL, titles);
    csv_free(&parser);
    while (titles->len && !*(char *)titles->pdata[titles->len - 1])
        g_ptr_array_remove_index(titles, titles->len - 1);
    return titles;
}

/* How many columns the line names; 0 without the time. */
static unsigned score_of(const struct titles *titles, const GPtrArray *line)
{
    unsigned seen = 0;
    for (guint i = 0; i < line->len; i++)
        seen |= 1U << column_titled(titles, line->pdata[i]);
    seen &= ~(1U << COLUMN_IGNORED);
    return seen & 1U << COLUMN_TIME ? (unsigned)__builtin_popcount(seen) : 0;
}

/* The first of the lines that name the most columns, so a title above it may hold any words. */
static void find_best_line(struct header *header, const struct titles *titles, const char *start,
                           size_t size)
{
    unsigned best = 0;
    for (size_t offset = 0, line = 1; offset < size && line <= HEADER_LINES_MAX; line++) {
        size_t end = offset;
        while (end < size && start[end] != '\r' && start[end] != '\n')
            end++;
        for (const char *separator = separators; *separator; separator++) {
            g_autoptr(GPtrArray) cells = split_line(start + offset, end - offset, *separator);
            if (score_of(titles, cells) <= best)
                continue;
            best = score_of(titles, cells);
            g_clear_pointer(&header->titles, g_ptr_array_unref);
            *header = (struct header){*separator, line, end, g_steal_pointer(&cells), NULL};
        }
        offset = end + (end + 1 < size && memcmp(start + end, "\r\n", 2) == 0 ? 2 : 1);
    }
}

static bool assign_columns(struct header *header, const struct titles *titles, const char *path,
                           GError **error)
{
    bool seen[COLUMN_COUNT + 1] = {0};
    header->columns = g_new(enum column, header->titles->len);
    for (guint i = 0; i < header->titles->len; i++) {
        const char *title = header->titles->pdata[i];
        enum column column = header->columns[i] = column_titled(titles, title);
        if (column == COLUMN_IGNORED && *title)
            log_line("%s: the column \"%s\" is not used; --map can say what it holds", path, title);
        if (column != COLUMN_IGNORED && seen[column]) {
            g_set_error(error, SIMULATE_ERROR, 0, "%s:%u: two columns are \"%s\"; rename one", path,
                        header->line, title);
            return false;
        }
        seen[column] = true;
    }
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        if (titles->mapped[column] && !seen[column]) {
            g_set_error(error, SIMULATE_ERROR, 0,
                        "%s:%u: the header has no column \"%s\", which --map names for %s", path,
                        header->line, titles->mapped[column], column_name(column));
            return false;
        }
    }
    return true;
}

static bool find_with_titles(struct header *header, const struct titles *titles, const char *path,
                             const char *start, size_t size, GError **error)
{
    find_best_line(header, titles, start, size);
    if (header->titles)
        return assign_columns(header, titles, path, error);
    g_set_error(error, SIMULATE_ERROR, 0,
                "%s:1: no header with a column \"%s\" is in the first %d lines; add one, or name "
                "the column as in --map time=TIMESTAMP",
                path, titles->mapped[COLUMN_TIME] ? titles->mapped[COLUMN_TIME] : "time",
                HEADER_LINES_MAX);
    return false;
}

bool header_find(struct header *header, const char *path, const char *start, size_t size,
                 const char *map, GError **error)
{
    struct titles titles = {0};
    *header = (struct header){0};
    bool found = read_map(&titles, map, error) &&
                 find_with_titles(header, &titles, path, start, size, error);
    for (enum column column = 0; column < COLUMN_COUNT; column++)
        g_free(titles.mapped[column]);
    return found;
}

void header_clear(struct header *header)
{
    g_clear_pointer(&header->titles, g_ptr_array_unref);
    g_clear_pointer(&header->columns, g_free);
}
