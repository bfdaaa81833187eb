/* Reads the `from` and `to` of a query. */
#include "daemon/call/span.h"

#include "daemon/config/datetime.h"
#include "proto/amount.h"

/* As an end, a day stands for the whole of it. */
static bool read_bound(const struct zone *zone, const char *text, bool is_end, uint32_t *bound,
                       GError **error)
{
    struct datetime moment;
    if (!*text)
        return true;
    uint64_t ago_ns;
    if (g_ascii_isdigit(*text) && g_ascii_isalpha(text[strlen(text) - 1]) &&
        !amount_parse_duration(text, &ago_ns)) {
        *bound = (uint32_t)MAX(ev_time() - (double)ago_ns / NS_PER_SECOND, 1);
        return true;
    }
    if (!datetime_parse(text, strlen(text), zone, &moment, error)) {
        g_prefix_error(error, is_end ? "to: " : "from: ");
        return call_blame_input(error);
    }
    *bound = (uint32_t)(moment.unix_ns / NS_PER_SECOND);
    if (is_end && moment.date_only)
        *bound = calendar_span(zone, PERIOD_DAY, 0, *bound).ends_at;
    return true;
}

bool span_read(struct call *call, const char *from, const char *to, struct page_query *query,
               GError **error)
{
    const struct zone *zone = rules_zone(call->services->rules);
    return read_bound(zone, from, false, &query->from, error) &&
           read_bound(zone, to, true, &query->until, error) &&
           (!*to || query->from < query->until ||
            CALL_FAIL(error, INVALID, "`to` must come after `from`"));
}
