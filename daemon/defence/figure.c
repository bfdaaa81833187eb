/* Writes an event's figure. */
#include "daemon/defence/figure.h"

#include <inttypes.h>

#include "proto/amount.h"

static const struct policy_limit *find_in(const struct policy *policy, policy_ref ref,
                                          const struct event *event)
{
    const struct policy_profile *profile = policy_at(policy, ref);
    for (uint32_t i = 0; ref && i < profile->count; i++)
        if (profile->limits[i].shape == event->shape &&
            profile->limits[i].capacity == event->capacity)
            return &profile->limits[i];
    return NULL;
}

/* A sample gives a rate's burst and not its amount, so look where the key's limits can come from.
 */
static const struct policy_limit *find_rate(const struct policy *policy, const struct event *event)
{
    const struct policy_tier *tier = &policy->tiers[event->tier];
    const struct event_name *key = &event->names[EVENT_KEY];
    policy_ref found = policy_find(policy, &tier->entries, key->bytes, key->size);
    const struct policy_entry *entry = policy_at(policy, found);
    const struct policy_limit *limit =
        find_in(policy, found && entry->profile ? entry->profile : tier->profile, event);
    const _Atomic uint64_t *plans = policy_at(policy, policy->plans.words);
    for (uint64_t i = 0; !limit && policy->plans.words && i <= policy->plans.mask; i++) {
        const struct policy_plan *plan = policy_at(policy, (policy_ref)plans[i]);
        limit = plans[i] ? find_in(policy, plan->profile, event) : NULL;
    }
    return limit;
}

static void append_amount(GString *text, uint64_t value, enum unit unit)
{
    char money[AMOUNT_TEXT_MAX];
    if (unit == UNIT_MONEY)
        g_string_append(text, amount_format_dollars(value, money));
    else
        g_string_append_printf(text, "%" PRIu64, value);
}

static void append_length(GString *text, const struct policy *policy, uint64_t length_ns,
                          const struct event *event)
{
    char rate[AMOUNT_TEXT_MAX];
    const struct policy_limit *limit =
        shape_kind(event->shape) == KIND_RATE ? find_rate(policy, event) : NULL;
    if (limit && limit->amount != limit->capacity)
        g_string_append_printf(
            text, " in a burst, at %s",
            amount_format_rate(limit->amount, limit->unit, limit->length_ns, rate));
    else if (length_ns)
        g_string_append(text, strchr(amount_format_rate(0, UNIT_REQUESTS, length_ns, rate), '/'));
}

void figure_write(const struct policy *policy, uint64_t length_ns, struct event *event)
{
    enum kind kind = shape_kind(event->shape);
    enum unit unit = shape_unit(event->shape);
    if (!event->shape)
        return;
    g_autoptr(GString) text = g_string_new("");
    append_amount(text, event->demand, unit);
    g_string_append_c(text, '/');
    append_amount(text, event->capacity, unit);
    g_string_append_printf(text, " %s",
                           kind == KIND_CONCURRENT ? "at once"
                           : unit == UNIT_MONEY    ? "USD"
                                                   : unit_names[unit]);
    if (kind == KIND_RATE || kind == KIND_WINDOW)
        append_length(text, policy, length_ns, event);
    else if (shape_period(event->shape) != PERIOD_LIFETIME)
        g_string_append_printf(text, "/%s", period_names[shape_period(event->shape)]);
    g_strlcpy(event->figure, text->str, sizeof event->figure);
}
