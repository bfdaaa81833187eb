/* Writes decisions as JSON lines. Building a Jansson object for each would take most of the run. */
#include "daemon/simulate/decision.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>

#include "daemon/tiers.h"
#include "proto/amount.h"

static void print_text(const char *field, slotgate_text text)
{
    (void)fputs(field, stdout);
    if (!text.data) {
        (void)fputs("null", stdout);
        return;
    }
    g_autofree char *valid = g_utf8_make_valid(text.data, (gssize)text.size);
    json_t *string = json_string_nocheck(valid);
    json_dumpf(string, stdout, JSON_ENCODE_ANY);
    json_decref(string);
}

/* For text that needs no escaping. */
static void print_word(const char *field, const char *word, bool quoted)
{
    const char *quote = word && quoted ? "\"" : "";
    const char *parts[] = {field, quote, word ? word : "null", quote};
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
        (void)fputs_unlocked(parts[i], stdout);
}

/* Rounded up to a microsecond, so that a retry at that time passes. */
static void print_seconds(const char *field, double seconds)
{
    char text[AMOUNT_TEXT_MAX];
    uint64_t microseconds = (uint64_t)ceil(seconds * 1e6 - 1e-4);
    print_word(field, seconds > 0 ? amount_format_decimal(microseconds, 6, text) : NULL, false);
}

static void print_amount(const char *field, const slotgate_decision *decision, uint64_t amount)
{
    char text[AMOUNT_TEXT_MAX];
    if (decision->kind == SLOTGATE_KIND_NONE)
        print_word(field, NULL, false);
    else if (decision->unit == SLOTGATE_UNIT_NANODOLLARS)
        print_word(field, amount_format_dollars(amount, text), true);
    else
        print_word(field, amount_format_decimal(amount, 0, text), false);
}

void decision_print(const struct trace_row *row, const slotgate_decision *decision)
{
    char text[AMOUNT_TEXT_MAX];
    bool has_limit = decision->kind != SLOTGATE_KIND_NONE;
    print_word("{\"row\":", amount_format_decimal(row->number, 0, text), false);
    print_word(",\"time\":", amount_format_decimal(row->unix_ns, 9, text), false);
    print_word(",\"allowed\":", decision->allowed ? "true" : "false", false);
    print_word(",\"reason\":", decision->reason ? reason_names[decision->reason] : NULL, true);
    print_word(",\"tier\":", decision->tier < 0 ? NULL : tier_name(decision->tier), true);
    print_word(",\"kind\":", has_limit ? kind_names[decision->kind] : NULL, true);
    print_word(",\"unit\":", has_limit ? unit_names[decision->unit] : NULL, true);
    print_amount(",\"limit\":", decision, decision->limit);
    print_text(",\"limit_name\":",
               slotgate_string(*decision->limit_name ? decision->limit_name : NULL));
    print_amount(",\"remaining\":", decision, decision->remaining);
    print_seconds(",\"reset\":", decision->reset);
    print_seconds(",\"retry_after\":", decision->retry_after);
    print_text(",\"model\":", decision->model);
    print_text(",\"original_model\":",
               decision->downgraded ? decision->original_model : (slotgate_text){0});
    print_text(",\"channel\":", decision->channel);
    print_word(",\"shadowed\":", decision->shadowed ? reason_names[decision->shadowed] : NULL,
               true);
    (void)fputs("}\n", stdout);
}
