/* Gathers samples in any order, and writes them in Prometheus's text format. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "metrics/catalog.h"

#define EXPOSITION_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* Zero it to begin. */
struct exposition {
    GArray *series[METRIC_COUNT];
};

/* Any bytes. */
struct label {
    const char *bytes;
    size_t size;
};

static inline struct label label_of(const char *string)
{
    return (struct label){string, strlen(string)};
}

/* `labels` has a value for each of the metric's labels. A series given twice is summed. */
void exposition_add(struct exposition *page, enum metric metric, const struct label *labels,
                    double value);
bool exposition_has(const struct exposition *page, enum metric metric, const struct label *labels);
/* Appends the text, and leaves the page empty. */
void exposition_finish(struct exposition *page, GString *text);
