/* Configs, price files and traces. What is refused names its file, and what is taken is put to use.
 */
#include "daemon/config/config.h"
#include "daemon/config/litellm.h"
#include "daemon/rules/rules.h"
#include "daemon/simulate/simulate.h"
#include "daemon/simulate/trace.h"
#include "tests/fuzz/fuzz.h"

enum { ROOM = 16 };

static bool may_leave_the_folder(slotgate_text input)
{
    return (fuzz_mentions(input, "include") || fuzz_mentions(input, "file")) &&
           (fuzz_mentions(input, "\"/") || fuzz_mentions(input, "..") ||
            fuzz_mentions(input, "\".") || fuzz_mentions(input, "\\"));
}

/* It may be refused, as for a model with no price. */
static void simulate(const struct config *config, const char *path, bool decisions)
{
    g_autoptr(GError) error = NULL;
    REQUIRE(simulate_run(config, &(struct simulate_options){path, NULL, decisions}, &error) ||
            error);
}

static void run_config(slotgate_text input)
{
    if (may_leave_the_folder(input))
        return;
    g_autoptr(GError) error = NULL;
    struct config *config = config_load(fuzz_write("input.conf", input), &error);
    if (!config) {
        REQUIRE(g_regex_match_simple("^[^:]+:[1-9][0-9]*: |^cannot read ", error->message,
                                     G_REGEX_RAW, 0));
        return;
    }
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        config->capacity[tier] = MIN(config->capacity[tier], ROOM);
    config->lease_capacity = MIN(config->lease_capacity, ROOM);
    simulate(config, "trace.csv", false);
    config_unref(config);
}

TARGET(config, .run = run_config);

static void try_price(G_GNUC_UNUSED const char *model, const struct price *price, void *count)
{
    ++*(size_t *)count;
    REQUIRE(price->step_count && price->step_count <= PRICE_STEPS_MAX);
    REQUIRE(price->steps[0].above_tokens == 0);
    for (const struct price_step *step = price->steps; step < price->steps + price->step_count;
         step++) {
        REQUIRE(step == price->steps || step->above_tokens > step[-1].above_tokens);
        uint64_t dearest = MAX(MAX(step->input, step->output),
                               MAX(MAX(step->cache_read, step->cache_write), step->reasoning));
        REQUIRE(dearest <= 18 * NANODOLLARS_PER_DOLLAR * 1000000000 && !(price->free && dearest));
    }
}

static void run_prices(slotgate_text input)
{
    g_autoptr(GError) error = NULL;
    size_t count = 0;
    bool read = litellm_read(fuzz_write("input.json", input), try_price, &count, &error);
    REQUIRE(read ? count > 0 : strstr(error->message, "input.json") != NULL);
}

TARGET(prices, .run = run_prices);

static void check_rows(const struct trace *trace)
{
    const struct trace_row *rows = (void *)trace->rows->data;
    REQUIRE(trace->rows->len);
    for (const struct trace_row *row = rows; row < rows + trace->rows->len; row++) {
        REQUIRE(row == rows || row->unix_ns > row[-1].unix_ns ||
                (row->unix_ns == row[-1].unix_ns && row->number > row[-1].number));
        REQUIRE(row->unix_ns / NS_PER_SECOND < FOREVER && row->line > row->number);
        for (enum column column = 0; column < TEXT_COLUMNS; column++)
            REQUIRE(row->texts[column] < trace->texts[column]->len);
    }
}

static void run_trace(slotgate_text input)
{
    static struct rules *rules;
    g_autoptr(GError) error = NULL;
    SUCCEED(rules || (rules = rules_open(FUZZ_CONFIG, false, &error)));
    const char *path = fuzz_write("input.csv", input);
    struct trace *trace = trace_read(path, NULL, rules_zone(rules), &error);
    if (!trace) {
        REQUIRE(strstr(error->message, path));
        return;
    }
    check_rows(trace);
    trace_free(trace);
    simulate(rules_config(rules), path, input.size % 2);
}

TARGET(trace, .run = run_trace);
