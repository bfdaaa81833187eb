/* Writes samples in Prometheus's text format, whatever bytes their labels hold. */
#include "metrics/exposition.h"

struct series {
    char *labels; /* as written, braces included */
    guint hash;   /* of those */
    double value;
};

/* The format has escapes for only three characters, and must be UTF-8. Every other awkward byte is
 * written %XX, and so is '%' itself, which keeps different keys different. */
static void append_valid_text(GString *text, const char *byte, const char *end)
{
    for (; byte < end; byte++) {
        if (*byte == '\n')
            g_string_append(text, "\\n");
        else if (*byte == '"' || *byte == '\\')
            g_string_append_printf(text, "\\%c", *byte);
        else if (*byte == '%' || g_ascii_iscntrl(*byte))
            g_string_append_printf(text, "%%%02X", *byte);
        else
            g_string_append_c(text, *byte);
    }
}

static void append_label_value(GString *text, struct label label)
{
    const char *next = label.bytes, *end = next + label.size, *invalid;
    while (!g_utf8_validate_len(next, (gsize)(end - next), &invalid)) {
        append_valid_text(text, next, invalid);
        g_string_append_printf(text, "%%%02X", (guchar)*invalid);
        next = invalid + 1;
    }
    append_valid_text(text, next, end);
}

static char *format_labels(const struct metric_family *family, const struct label *labels)
{
    GString *text = g_string_new(NULL);
    for (int i = 0; i < METRIC_LABELS_MAX && family->labels[i]; i++) {
        g_string_append_printf(text, "%c%s=\"", i ? ',' : '{', family->labels[i]);
        append_label_value(text, labels[i]);
        g_string_append_c(text, '"');
    }
    if (text->len)
        g_string_append_c(text, '}');
    return g_string_free(text, FALSE);
}

static struct series *find_series(GArray *all, const char *labels)
{
    guint hash = g_str_hash(labels);
    for (guint i = 0; i < all->len; i++) {
        struct series *series = &g_array_index(all, struct series, i);
        if (series->hash == hash && g_str_equal(series->labels, labels))
            return series;
    }
    return NULL;
}

void exposition_add(struct exposition *page, enum metric metric, const struct label *labels,
                    double value)
{
    if (!page->series[metric])
        page->series[metric] = g_array_new(FALSE, FALSE, sizeof(struct series));
    char *text = format_labels(&metric_catalog[metric], labels);
    struct series added = {text, g_str_hash(text), value};
    struct series *same = find_series(page->series[metric], added.labels);
    if (same) {
        same->value += value;
        g_free(added.labels);
    } else {
        g_array_append_val(page->series[metric], added);
    }
}

bool exposition_has(const struct exposition *page, enum metric metric, const struct label *labels)
{
    g_autofree char *text = format_labels(&metric_catalog[metric], labels);
    return page->series[metric] && find_series(page->series[metric], text);
}

static void append_heading(GString *text, const struct metric_family *family)
{
    bool counts = g_str_has_suffix(family->name, "_total");
    g_string_append_printf(text, "# HELP %s %s\n# TYPE %s %s\n", family->name, family->help,
                           family->name, counts ? "counter" : "gauge");
}

static void append_series(GString *text, const char *name, const struct series *series)
{
    char value[G_ASCII_DTOSTR_BUF_SIZE];
    g_ascii_formatd(value, sizeof value, "%.15g", series->value);
    g_string_append_printf(text, "%s%s %s\n", name, series->labels, value);
}

void exposition_finish(struct exposition *page, GString *text)
{
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        g_autoptr(GArray) all = g_steal_pointer(&page->series[metric]);
        if (all || metric < METRIC_CLUSTER_INFO)
            append_heading(text, &metric_catalog[metric]);
        for (guint i = 0; all && i < all->len; i++) {
            struct series *series = &g_array_index(all, struct series, i);
            append_series(text, metric_catalog[metric].name, series);
            g_free(series->labels);
        }
    }
}
