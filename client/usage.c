/* Where each provider's usage object keeps its counts. Bindings only look fields up. */
#include "client/error.h"
#include "client/slotgate.h"
#include "proto/vocabulary.h"

/* Every field has two spellings: an even index is snake_case, and the next one camelCase. */
#define FIELDS(X)                                                                                  \
    X(PROMPT, "prompt_tokens", "promptTokens")                                                     \
    X(COMPLETION, "completion_tokens", "completionTokens")                                         \
    X(PROMPT_DETAILS, "prompt_tokens_details", "promptTokensDetails")                              \
    X(COMPLETION_DETAILS, "completion_tokens_details", "completionTokensDetails")                  \
    X(INPUT, "input_tokens", "inputTokens")                                                        \
    X(OUTPUT, "output_tokens", "outputTokens")                                                     \
    X(INPUT_DETAILS, "input_tokens_details", "inputTokensDetails")                                 \
    X(OUTPUT_DETAILS, "output_tokens_details", "outputTokensDetails")                              \
    X(CACHED, "cached_tokens", "cachedTokens")                                                     \
    X(REASONING, "reasoning_tokens", "reasoningTokens")                                            \
    X(CACHE_READ, "cache_read_input_tokens", "cacheReadInputTokens")                               \
    X(CACHE_CREATION, "cache_creation_input_tokens", "cacheCreationInputTokens")                   \
    X(CACHE_WRITE, "cache_write_input_tokens", "cacheWriteInputTokens")                            \
    X(PROMPT_COUNT, "prompt_token_count", "promptTokenCount")                                      \
    X(TOOL_USE_COUNT, "tool_use_prompt_token_count", "toolUsePromptTokenCount")                    \
    X(CANDIDATES_COUNT, "candidates_token_count", "candidatesTokenCount")                          \
    X(CACHED_COUNT, "cached_content_token_count", "cachedContentTokenCount")                       \
    X(THOUGHTS_COUNT, "thoughts_token_count", "thoughtsTokenCount")

#define FIELD_INDEXES(field, snake, camel) field, field##_IN_CAMEL_CASE,
#define FIELD_NAMES(field, snake, camel) snake, camel,

enum field { TOP = SLOTGATE_NO_FIELD, FIELDS(FIELD_INDEXES) FIELD_COUNT };
enum spelling { SNAKE_CASE, CAMEL_CASE, SPELLING_COUNT };

static const char *const field_names[FIELD_COUNT] = {FIELDS(FIELD_NAMES)};
_Static_assert(FIELD_COUNT < SLOTGATE_USAGE_FIELDS_MAX, "bindings have room for every name");

enum total {
    TO_INPUT = 1,
    TO_OUTPUT = 2,
    TO_CACHE_READ = 4,
    TO_CACHE_WRITE = 8,
    TO_REASONING = 16
};

/* A count that a provider reports on top of input or output adds to two totals. */
struct rule {
    int8_t parent, field;
    uint8_t totals;
};

/* A shape's first field identifies it. OpenAI Responses, Anthropic and Bedrock share one, since
 * they differ only in fields that the others lack. */
static const struct rule shapes[][8] = {
    {
        /* OpenAI Chat, and embeddings */
        {TOP, PROMPT, TO_INPUT},
        {TOP, COMPLETION, TO_OUTPUT},
        {PROMPT_DETAILS, CACHED, TO_CACHE_READ},
        {COMPLETION_DETAILS, REASONING, TO_REASONING},
    },
    {
        /* OpenAI Responses, then Anthropic, then Bedrock */
        {TOP, INPUT, TO_INPUT},
        {TOP, OUTPUT, TO_OUTPUT},
        {INPUT_DETAILS, CACHED, TO_CACHE_READ},
        {OUTPUT_DETAILS, REASONING, TO_REASONING},
        {TOP, CACHE_READ, TO_CACHE_READ | TO_INPUT},
        {TOP, CACHE_CREATION, TO_CACHE_WRITE | TO_INPUT},
        {TOP, CACHE_WRITE, TO_CACHE_WRITE | TO_INPUT},
    },
    {
        /* Gemini */
        {TOP, PROMPT_COUNT, TO_INPUT},
        {TOP, TOOL_USE_COUNT, TO_INPUT},
        {TOP, CANDIDATES_COUNT, TO_OUTPUT},
        {TOP, CACHED_COUNT, TO_CACHE_READ},
        {TOP, THOUGHTS_COUNT, TO_REASONING | TO_OUTPUT},
    },
    {
        /* Anthropic's message_delta. It comes last, since it will do only for an update. */
        {TOP, OUTPUT, TO_OUTPUT},
    },
};
enum { SHAPE_COUNT = sizeof shapes / sizeof *shapes };

struct reader {
    slotgate_usage_lookup *lookup;
    void *object;
    int spelling;
    slotgate_usage usage;
};

static void add_count(slotgate_usage *usage, unsigned totals, uint64_t count)
{
    usage->has_input |= (totals & TO_INPUT) != 0;
    usage->has_output |= (totals & TO_OUTPUT) != 0;
    usage->input_tokens += totals & TO_INPUT ? count : 0;
    usage->output_tokens += totals & TO_OUTPUT ? count : 0;
    usage->cache_read_tokens += totals & TO_CACHE_READ ? count : 0;
    usage->cache_write_tokens += totals & TO_CACHE_WRITE ? count : 0;
    usage->reasoning_tokens += totals & TO_REASONING ? count : 0;
}

/* Returns whether the field is there, or an error. */
static int apply_rule(struct reader *reader, const struct rule *rule)
{
    int parent = rule->parent == TOP ? TOP : rule->parent + reader->spelling;
    int field = rule->field + reader->spelling;
    int64_t count = 0;
    int found = reader->lookup(reader->object, parent, field, &count);
    if (found == SLOTGATE_LOOKUP_ABSENT)
        return false;
    if (found != SLOTGATE_LOOKUP_FOUND || count < 0 || (uint64_t)count > CALL_AMOUNT_MAX)
        return error_set(
            SLOTGATE_ERROR_INVALID, "the usage's %s%s%s must be a whole number from 0 to 2^50 - 1",
            parent == TOP ? "" : field_names[parent], parent == TOP ? "" : ".", field_names[field]);
    add_count(&reader->usage, rule->totals, (uint64_t)count);
    return true;
}

/* Returns whether the object has this shape, or an error. */
static int apply_shape(struct reader *reader, const struct rule *rules)
{
    int matched = apply_rule(reader, rules);
    for (const struct rule *rule = rules + 1; matched > 0 && rule->totals; rule++) {
        int result = apply_rule(reader, rule);
        if (result < 0)
            return result;
    }
    return matched;
}

static int read_shapes(size_t count, slotgate_usage_lookup *lookup, void *object,
                       slotgate_usage *usage)
{
    struct reader reader = {.lookup = lookup, .object = object};
    for (reader.spelling = 0; reader.spelling < SPELLING_COUNT; reader.spelling++) {
        for (size_t i = 0; i < count; i++) {
            int matched = apply_shape(&reader, shapes[i]);
            if (matched < 0)
                return matched;
            if (matched) {
                *usage = reader.usage;
                return 0;
            }
        }
    }
    return error_set(SLOTGATE_ERROR_INVALID,
                     "this is not a usage object: it needs prompt_tokens, input_tokens or "
                     "promptTokenCount; pass the response's usage (Gemini: usageMetadata)");
}

int slotgate_usage_read(slotgate_usage_lookup *lookup, void *object, slotgate_usage *usage)
{
    return read_shapes(SHAPE_COUNT - 1, lookup, object, usage);
}

int slotgate_usage_read_partial(slotgate_usage_lookup *lookup, void *object, slotgate_usage *usage)
{
    return read_shapes(SHAPE_COUNT, lookup, object, usage);
}

const char *slotgate_usage_field(int index)
{
    return index >= 0 && index < FIELD_COUNT ? field_names[index] : NULL;
}
