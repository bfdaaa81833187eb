/* Reads `prices`: the config's own models, and then those of the price file that they leave. */
#include "daemon/config/litellm.h"
#include "daemon/config/price_steps.h"
#include "daemon/config/sections.h"
#include "proto/amount.h"

enum { MODELS_MAX = 100000 };

struct price_list {
    struct reader *reader;
    GArray *models;
    GHashTable *own_names;
};

static bool parse_figure(const char *text, void *field, GError **error)
{
    return setting_check(text, amount_parse_price(text, field), error);
}

static bool parse_threshold(const char *text, void *field, GError **error)
{
    struct amount amount;
    const char *problem = amount_parse(text, &amount);
    if (!problem && (amount.value == 0 || !(amount.bare || amount.unit == UNIT_TOKENS)))
        problem = "is not a number of input tokens above 0, such as 200K";
    if (!problem)
        *(uint64_t *)field = amount.value;
    return setting_check(text, problem, error);
}

#define FIGURE(step, member)                                                                       \
#member, (step) + offsetof(struct price_step, member), .parse = parse_figure

static bool read_step(struct reader *reader, const config_setting_t *node, void *field,
                      GError **error)
{
    static const struct setting settings[] = {
        {"tokens", offsetof(struct price_step, above_tokens), .parse = parse_threshold,
         .required = true},
        {FIGURE(0, input)},
        {FIGURE(0, output)},
        {FIGURE(0, cache_read)},
        {FIGURE(0, cache_write)},
        {FIGURE(0, reasoning)},
        {0},
    };
    *(struct price_step *)field = price_steps_blank(0);
    return reader_group(reader, node, settings, field, error);
}

static bool read_above(struct reader *reader, const config_setting_t *node, void *field,
                       GError **error)
{
    static const struct reader_list list = {sizeof(struct price_step), .read_item = read_step,
                                            .most = PRICE_STEPS_MAX - 1};
    struct price *price = field;
    size_t count;
    const struct price_step *steps = reader_list(reader, node, &list, &count, error);
    if (!steps)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (steps[i].above_tokens <= price->steps[i].above_tokens)
            return config_fail(error, "each step's tokens must be above those of the one before");
        price->steps[price->step_count++] = steps[i];
    }
    return true;
}

#define FIRST_STEP offsetof(struct config_model, price.steps)

static bool read_model(struct reader *reader, const config_setting_t *node, void *field,
                       GError **error)
{
    static const struct setting settings[] = {
        {"name", offsetof(struct config_model, name), .read = reader_name, .required = true},
        {FIGURE(FIRST_STEP, input), .required = true},
        {FIGURE(FIRST_STEP, output), .required = true},
        {FIGURE(FIRST_STEP, cache_read)},
        {FIGURE(FIRST_STEP, cache_write)},
        {FIGURE(FIRST_STEP, reasoning)},
        {"above", offsetof(struct config_model, price), .read = read_above},
        {0},
    };
    struct config_model *model = field;
    model->price = (struct price){.step_count = 1, .steps = {price_steps_blank(0)}};
    if (!reader_group(reader, node, settings, model, error))
        return false;
    price_steps_inherit(&model->price);
    price_steps_finish(&model->price);
    return true;
}

static bool read_models(struct reader *reader, const config_setting_t *node, void *field,
                        GError **error)
{
    static const struct reader_list list = {
        sizeof(struct config_model), read_model, reader_hash_named,
        reader_equal_named,          "model",    .most = MODELS_MAX};
    struct config *config = field;
    config->models = reader_list(reader, node, &list, &config->model_count, error);
    return config->models != NULL;
}

static void add_published(const char *name, const struct price *price, void *context)
{
    struct price_list *list = context;
    if (g_hash_table_contains(list->own_names, name))
        return;
    struct config_model model = {g_string_chunk_insert(list->reader->store->texts, name), *price};
    g_array_append_val(list->models, model);
}

static bool read_file(struct reader *reader, const config_setting_t *node, void *field,
                      GError **error)
{
    struct config *config = field;
    const char *path;
    if (!reader_path(reader, node, &path, error))
        return false;
    g_autoptr(GHashTable) own_names = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < config->model_count; i++)
        g_hash_table_add(own_names, (void *)config->models[i].name);
    GArray *models = g_array_new(FALSE, FALSE, sizeof(struct config_model));
    g_array_append_vals(models, config->models, (guint)config->model_count);

    struct price_list list = {reader, models, own_names};
    bool read = litellm_read(path, add_published, &list, error);
    config->model_count = models->len;
    config->models = reader_keep(reader, g_array_free(models, FALSE));
    return read;
}

bool section_prices(struct reader *reader, const config_setting_t *node, void *field,
                    GError **error)
{
    static const struct setting settings[] = {
        {"models", .read = read_models},
        {"file", .read = read_file},
        {0},
    };
    return reader_group(reader, node, settings, field, error);
}
