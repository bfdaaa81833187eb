/* Walks groups and lists of settings, and remembers where the first fault lies. */
#include "daemon/config/reader.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "client/slotgate.h"

bool reader_blame(struct reader *reader, const config_setting_t *node)
{
    if (!reader->fault)
        reader->fault = node;
    return false;
}

void *reader_keep(struct reader *reader, void *block)
{
    g_ptr_array_add(reader->store->blocks, block);
    return block;
}

const char *reader_value(const config_setting_t *node, GError **error)
{
    if (config_setting_type(node) == CONFIG_TYPE_STRING)
        return config_setting_get_string(node);
    (void)config_fail(error, "expected one value, not a group or a list");
    return NULL;
}

bool reader_text(struct reader *reader, const config_setting_t *node, size_t most,
                 const char **field, GError **error)
{
    const char *text = reader_value(node, error);
    if (!text || !setting_check_size(text, most, error))
        return false;
    *field = g_string_chunk_insert(reader->store->texts, text);
    return true;
}

bool reader_name(struct reader *reader, const config_setting_t *node, void *field, GError **error)
{
    return reader_text(reader, node, SLOTGATE_TEXT_MAX, field, error);
}

bool reader_short_name(struct reader *reader, const config_setting_t *node, void *field,
                       GError **error)
{
    return reader_text(reader, node, SWITCHED_NAME_MAX, field, error);
}

bool reader_path(struct reader *reader, const config_setting_t *node, void *field, GError **error)
{
    const char **path = field;
    if (!reader_text(reader, node, PATH_MAX - 1, path, error))
        return false;
    if (**path == '~')
        return setting_check(*path, "begins with ~, which only a shell expands; write it out",
                             error);
    const char *file = syntax_origin_of(reader->syntax, config_setting_source_line(node)).path;
    *path = reader_keep(reader, syntax_resolve_path(*path, file));
    return true;
}

bool reader_secret_file(struct reader *reader, const config_setting_t *node, void *field,
                        GError **error)
{
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    g_autofree char *text = NULL;
    const char *path;
    struct stat status;
    if (!reader_path(reader, node, &path, error))
        return false;
    if (stat(path, &status) == 0 && (!S_ISREG(status.st_mode) || status.st_size > 2L * SECRET_MAX))
        return setting_check(path, "is not a file that holds only the secret", error);
    if (!g_file_get_contents(path, &text, NULL, error))
        return false;
    char *start = g_str_has_prefix(text, byte_order_mark) ? text + strlen(byte_order_mark) : text;
    *(const char **)field = g_string_chunk_insert(reader->store->texts, g_strstrip(start));
    return true;
}

static bool apply(struct reader *reader, const struct setting *row, const config_setting_t *node,
                  void *target, GError **error)
{
    void *field = (char *)target + row->offset;
    const char *text;
    if (row->read ? row->read(reader, node, field, error)
                  : (text = reader_value(node, error)) && row->parse(text, field, error))
        return true;
    if (!reader->fault)
        g_prefix_error(error, "%s: ", row->name);
    return reader_blame(reader, node);
}

static bool sort_members(struct reader *reader, const config_setting_t *node,
                         const struct setting *table, const config_setting_t **members,
                         GError **error)
{
    for (int i = 0; i < config_setting_length(node); i++) {
        const config_setting_t *member = config_setting_get_elem(node, (unsigned)i);
        int row = setting_find(table, 1U << reader->tier, config_setting_name(member),
                               reader->tier == TIER_TOKEN, error);
        if (row < 0)
            return reader_blame(reader, member);
        if (members[row]) {
            reader_blame(reader, member);
            return config_fail(error, "%s is set twice; keep one", table[row].name);
        }
        members[row] = member;
    }
    return true;
}

bool reader_group(struct reader *reader, const config_setting_t *node, const struct setting *table,
                  void *target, GError **error)
{
    if (!config_setting_is_group(node))
        return config_fail(error, "expected settings between braces, as in { %s = ...; }",
                           table[0].name);
    const config_setting_t *members[SETTINGS_MAX] = {0};
    if (!sort_members(reader, node, table, members, error))
        return false;
    for (size_t row = 0; table[row].name; row++) {
        if (!members[row] && table[row].required)
            return config_fail(error, "%s is missing; add %s = \"...\";", table[row].name,
                               table[row].name);
        if (members[row] && !apply(reader, &table[row], members[row], target, error))
            return false;
    }
    return true;
}

const config_setting_t *reader_item(const config_setting_t *node, size_t index)
{
    return config_setting_is_list(node) ? config_setting_get_elem(node, (unsigned)index) : node;
}

static void explain_repeat(const struct reader *reader, const config_setting_t *first,
                           const char *what, GError **error)
{
    struct syntax_origin origin =
        syntax_origin_of(reader->syntax, config_setting_source_line(first));
    (void)config_fail(error, "this %s is listed twice, first at %s:%u; keep one", what, origin.path,
                      origin.line);
}

void *reader_list(struct reader *reader, const config_setting_t *node,
                  const struct reader_list *list, size_t *count, GError **error)
{
    size_t length = config_setting_is_list(node) ? (size_t)config_setting_length(node) : 1;
    if (length > list->most) {
        reader_blame(reader, reader_item(node, list->most));
        (void)config_fail(error, "%s: the list has %zu items; write at most %zu",
                          config_setting_name(node), length, list->most);
        return NULL;
    }
    char *items = reader_keep(reader, g_malloc0_n(MAX(length, 1), list->item_size));
    g_autoptr(GHashTable) seen = list->hash ? g_hash_table_new(list->hash, list->equal) : NULL;
    for (*count = 0; *count < length; ++*count) {
        char *item = items + *count * list->item_size, *first = NULL;
        if (list->read_item(reader, reader_item(node, *count), item, error) &&
            !(seen && (first = g_hash_table_lookup(seen, item)))) {
            if (seen)
                g_hash_table_add(seen, item);
            continue;
        }
        if (first)
            explain_repeat(reader, reader_item(node, (size_t)(first - items) / list->item_size),
                           list->what, error);
        if (!reader->fault)
            g_prefix_error(error, "%s: ", config_setting_name(node));
        reader_blame(reader, reader_item(node, *count));
        return NULL;
    }
    return items;
}

guint reader_hash_named(const void *item)
{
    return g_str_hash(*(const char *const *)item);
}

gboolean reader_equal_named(const void *a, const void *b)
{
    return g_str_equal(*(const char *const *)a, *(const char *const *)b);
}
