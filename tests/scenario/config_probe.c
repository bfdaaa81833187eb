/* Answers questions on stdin with the product's calendar and prices, for Python to check.
 *
 *   config_probe periods      ZONE PERIOD ANCHOR FROM UNTIL  ->  every boundary that spans them
 *   config_probe costs FILE   INPUT OUTPUT READ WRITE REASONING MODEL  ->  nano-dollars, or "none"
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config/config.h"

static bool is_span_at(struct span span, const struct zone *zone, enum period period,
                       uint32_t anchor, uint32_t at)
{
    struct span other = calendar_span(zone, period, anchor, at);
    return other.starts_at == span.starts_at && other.ends_at == span.ends_at;
}

static bool answer_periods(char *line, GError **error)
{
    const struct named_zone *zone = zone_find(strsep(&line, " "), error);
    if (!zone)
        return false;
    enum period period = (enum period)strtoul(line, &line, 10);
    uint32_t anchor = strtoul(line, &line, 10), at = strtoul(line, &line, 10);
    uint32_t until = strtoul(line, &line, 10);
    struct span span = calendar_span(zone->table, period, anchor, at);
    for (;; span = calendar_span(zone->table, period, anchor, span.ends_at)) {
        uint32_t middle = span.starts_at + (span.ends_at - span.starts_at) / 2;
        if (!is_span_at(span, zone->table, period, anchor, span.starts_at) ||
            !is_span_at(span, zone->table, period, anchor, middle) ||
            !is_span_at(span, zone->table, period, anchor, span.ends_at - 1))
            return config_fail(error, "%s: the span at %u is not one period", zone->name, middle);
        printf("%u ", span.starts_at);
        if (span.starts_at > until)
            return puts("") >= 0;
    }
}

static void answer_cost(const struct config *config, char *line)
{
    uint64_t figures[5];
    for (size_t i = 0; i < G_N_ELEMENTS(figures); i++)
        figures[i] = strtoull(line, &line, 10);
    struct token_counts counts = {figures[0], figures[1], figures[2], figures[3], figures[4]};
    for (size_t i = 0; i < config->model_count; i++) {
        if (strcmp(config->models[i].name, line + 1) == 0) {
            printf("%" PRIu64 "\n", price_cost(&config->models[i].price, &counts));
            return;
        }
    }
    puts("none");
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    struct config *config = config_load(argc > 2 ? argv[2] : NULL, &error);
    char line[1024];
    while (!error && argc > 1 && fgets(line, sizeof line, stdin)) {
        if (strcmp(argv[1], "periods") == 0)
            answer_periods(g_strchomp(line), &error);
        else
            answer_cost(config, g_strchomp(line));
    }
    config_unref(config);
    if (error)
        (void)fprintf(stderr, "%s\n", error->message);
    return error != NULL;
}
