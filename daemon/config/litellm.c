/* Turns LiteLLM's dollars a token into prices, and leaves out what tokens alone cannot price. */
#include "daemon/config/litellm.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config/price_steps.h"
#include "daemon/config/syntax.h"

/* Over ten times the published file. Jansson takes up to 250 bytes for a value, however short. */
enum { FILE_MIB_MAX = 32, VALUES_MAX = 1000000 };

static const struct {
    const char *name;
    size_t offset;
} figures[] = {
    {"input_cost_per_token", offsetof(struct price_step, input)},
    {"output_cost_per_token", offsetof(struct price_step, output)},
    {"cache_read_input_token_cost", offsetof(struct price_step, cache_read)},
    {"cache_creation_input_token_cost", offsetof(struct price_step, cache_write)},
    {"output_cost_per_reasoning_token", offsetof(struct price_step, reasoning)},
};

/* Fifteen digits give back the decimal that was written, less noise such as 2.1429999999999996. */
static bool to_attodollars(const json_t *number, uint64_t *attodollars)
{
    double dollars = json_number_value(number);
    if (!json_is_number(number) || dollars < 0 || dollars > 18 || (dollars > 0 && dollars < 1e-18))
        return false;
    char text[G_ASCII_DTOSTR_BUF_SIZE];
    const char *at = g_ascii_formatd(text, sizeof text, "%.14e", dollars);
    for (*attodollars = 0; *at != 'e'; at++)
        if (g_ascii_isdigit(*at))
            *attodollars = *attodollars * 10 + (uint64_t)(*at - '0');
    long power = strtol(at + 1, NULL, 10) - 14 + 18;
    uint64_t divisor = 1;
    for (; power > 0; power--)
        *attodollars *= 10;
    for (; power < 0; power++)
        divisor *= 10;
    *attodollars = (*attodollars + divisor / 2) / divisor;
    return true;
}

/* The step for this threshold, added in its place if it is new. NULL if there is no room. */
static struct price_step *step_above(struct price *price, uint64_t tokens)
{
    struct price_step *step = price->steps, *end = step + price->step_count;
    while (step < end && step->above_tokens < tokens)
        step++;
    if (step < end && step->above_tokens == tokens)
        return step;
    if (price->step_count == PRICE_STEPS_MAX)
        return NULL;
    memmove(step + 1, step, (size_t)(end - step) * sizeof *step);
    price->step_count++;
    *step = price_steps_blank(tokens);
    return step;
}

/* Takes "" or "_above_200k_tokens", but not the price of a batch, a priority or a longer cache. */
static bool parse_threshold(const char *suffix, uint64_t *tokens)
{
    if (!*suffix)
        return true;
    if (!g_str_has_prefix(suffix, "_above_"))
        return false;
    char *rest;
    uint64_t thousands = g_ascii_strtoull(suffix + strlen("_above_"), &rest, 10);
    *tokens = thousands * 1000;
    return thousands <= UINT32_MAX && strcmp(rest, "k_tokens") == 0;
}

static bool read_figures(json_t *object, uint64_t from_tokens, struct price *price)
{
    const char *field;
    json_t *value;
    json_object_foreach(object, field, value)
    {
        for (size_t i = 0; i < G_N_ELEMENTS(figures) && !json_is_null(value); i++) {
            size_t size = strlen(figures[i].name);
            uint64_t tokens = from_tokens;
            if (strncmp(field, figures[i].name, size) != 0 ||
                !parse_threshold(field + size, &tokens))
                continue;
            char *step = (char *)step_above(price, tokens);
            if (!step || !to_attodollars(value, (uint64_t *)(step + figures[i].offset)))
                return false;
        }
    }
    return true;
}

/* Each tier stands alone, and prices a whole call whose input is in its range. */
static bool read_tiers(json_t *tiers, struct price *price)
{
    for (size_t i = 0; i < json_array_size(tiers); i++) {
        json_t *tier = json_array_get(tiers, i);
        json_t *start = json_array_get(json_object_get(tier, "range"), 0);
        double tokens = json_number_value(start);
        if (!json_is_number(start) || tokens < 0 || tokens > UINT32_MAX ||
            !step_above(price, (uint64_t)tokens) || !read_figures(tier, (uint64_t)tokens, price))
            return false;
    }
    return true;
}

static bool has_mode(json_t *model, const char *mode)
{
    return g_strcmp0(json_string_value(json_object_get(model, "mode")), mode) == 0;
}

static bool charges_for_other_units(json_t *model)
{
    static const char *const units[] = {"image",     "pixel", "audio", "video",   "second",
                                        "character", "query", "page",  "session", "per_request"};
    const char *field;
    json_t *value;
    json_object_foreach(model, field, value)
    {
        if (json_number_value(value) <= 0 || !strstr(field, "cost"))
            continue;
        for (size_t i = 0; i < G_N_ELEMENTS(units); i++)
            if (strstr(field, units[i]))
                return true;
    }
    return false;
}

/* A text model that also takes images, say, is priced for its text. Where other units are the main
 * charge, or every call pays one, tokens would understate the cost. */
static bool is_priced_by_tokens(json_t *model, const struct price_step *step)
{
    if (!charges_for_other_units(model))
        return true;
    if (step->input == 0 || json_number_value(json_object_get(model, "input_cost_per_request")) > 0)
        return false;
    return has_mode(model, "embedding") ||
           (step->output > 0 && (has_mode(model, "chat") || has_mode(model, "completion") ||
                                 has_mode(model, "responses")));
}

/* The file also writes zeros where it does not know a price, as for a router or an instance that is
 * rented by the hour. Only a model that one hosts oneself is known to be free. */
static bool has_placeholder_zeros(json_t *model, const struct price_step *step)
{
    static const char *const self_hosted[] = {"ollama", "lemonade", NULL};
    const char *provider = json_string_value(json_object_get(model, "litellm_provider"));
    return !step->input && !step->output && provider && !g_strv_contains(self_hosted, provider);
}

/* Audio tokens cost many times what text does, and a call's usage does not tell them apart. */
static bool is_mainly_audio(const char *name, json_t *model)
{
    static const char *const words[] = {"audio", "realtime", "-tts"};
    const char *mode = json_string_value(json_object_get(model, "mode"));
    g_autofree char *lower = g_ascii_strdown(name, -1);
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        if (strstr(lower, words[i]) || (mode && strstr(mode, words[i])))
            return true;
    return false;
}

static bool read_price(json_t *model, struct price *price)
{
    json_t *tiers = json_object_get(model, "tiered_pricing");
    bool tiered = json_array_size(tiers) > 0;
    if (!(tiered ? read_tiers(tiers, price) : read_figures(model, 0, price)) ||
        price->step_count == 0 || price->steps[0].above_tokens != 0)
        return false;
    if (has_mode(model, "embedding") && price->steps[0].output == PRICE_UNSET)
        price->steps[0].output = 0;
    if (!tiered)
        price_steps_inherit(price);
    for (uint32_t i = 0; i < price->step_count; i++)
        if (price->steps[i].input == PRICE_UNSET || price->steps[i].output == PRICE_UNSET)
            return false;
    price_steps_finish(price);
    return is_priced_by_tokens(model, &price->steps[0]) &&
           !has_placeholder_zeros(model, &price->steps[0]);
}

/* Marks inside texts are counted too. */
static size_t most_values_in(const char *json)
{
    size_t count = 0;
    for (; (json = strpbrk(json, ",[{")); json++)
        count++;
    return count;
}

bool litellm_read(const char *path,
                  void (*visit)(const char *model, const struct price *price, void *context),
                  void *context, GError **error)
{
    g_autoptr(GString) text = syntax_read_file(path, FILE_MIB_MAX, error);
    if (!text)
        return false;
    if (most_values_in(text->str) > VALUES_MAX)
        return config_fail(error, "%s has over a million values; keep the models in use", path);
    json_error_t fault;
    json_t *models = json_loadb(text->str, text->len, 0, &fault), *model;
    /* Jansson's own message quotes the file, which by mistake may be one with secrets. */
    if (!models)
        return config_fail(error, "%s:%d: not valid JSON, at column %d", path, fault.line,
                           fault.column);
    size_t count = 0;
    const char *name;
    json_object_foreach(models, name, model)
    {
        struct price price = {0};
        if (strcmp(name, "sample_spec") != 0 && !is_mainly_audio(name, model) &&
            read_price(model, &price)) {
            visit(name, &price, context);
            count++;
        }
    }
    json_decref(models);
    return count || config_fail(error,
                                "%s prices no model; expected LiteLLM's format, { \"MODEL\": { "
                                "\"input_cost_per_token\": ..., \"output_cost_per_token\": ... } }",
                                path);
}
