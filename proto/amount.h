/* Amounts, lengths of time and shares as people write them. Exact: no floating point.
 *
 * Each parser returns NULL, or a fixed phrase that says what is wrong and what would be right, to
 * follow the quoted text: `"1.5" is not a whole number`. Letter case and outer spaces are free. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "proto/vocabulary.h"

enum { AMOUNT_TEXT_MAX = 48, PER_MILLION = 1000000 };

struct amount {
    uint64_t value; /* at most AMOUNT_MAX; money is in nano-dollars */
    enum unit unit;
    bool bare; /* no unit was written, so it counts requests */
};

/* "60", "60 requests", "1.5M", "20K tokens", "1,000", "$5.50" or "5.50 USD". */
const char *amount_parse(const char *text, struct amount *amount);
/* An amount with no unit: "100K". */
const char *amount_parse_count(const char *text, uint64_t *count);
/* "10ms", "15m", "1.5 hours", "1h30m", "30d" or "year". A month is 30 days and a year 365. It may
 * be zero, and is below 2^63. */
const char *amount_parse_duration(const char *text, uint64_t *length_ns);
/* "200K tokens/min" or "3 per 10ms". The length is not zero. */
const char *amount_parse_rate(const char *text, struct amount *amount, uint64_t *length_ns);
/* "$50/month", or "1M tokens" for life. */
const char *amount_parse_quota(const char *text, struct amount *amount, enum period *period);
/* "hour", "day", "week", "month" or "lifetime", in their usual spellings. */
const char *amount_parse_period(const char *text, enum period *period);
/* "90%" or "12.5%", from 0 to 100. */
const char *amount_parse_percent(const char *text, uint32_t *per_million);
/* "1.5" or "1.5x", up to 1,000. */
const char *amount_parse_multiplier(const char *text, uint32_t *per_mille);
/* "$0.10/1M" or "$0.002/1K tokens", as atto-dollars a token. */
const char *amount_parse_price(const char *text, uint64_t *attodollars);

/* Each writes text that its parser reads back exactly, and returns `text`. */

/* "60", "20K tokens" or "$5.50". */
char *amount_format(uint64_t value, enum unit unit, char text[AMOUNT_TEXT_MAX]);
/* "5.50" or "0.000000125": dollars with no sign, for JSON and CSV. */
char *amount_format_dollars(uint64_t nanodollars, char text[AMOUNT_TEXT_MAX]);
/* "10ms", "15min" or "30d": in the largest unit that divides it. */
char *amount_format_duration(uint64_t length_ns, char text[AMOUNT_TEXT_MAX]);
/* "200K tokens/min" or "3/10ms". */
char *amount_format_rate(uint64_t value, enum unit unit, uint64_t length_ns,
                         char text[AMOUNT_TEXT_MAX]);
/* "$50.00/month", or "1M tokens" for life. */
char *amount_format_quota(uint64_t value, enum unit unit, enum period period,
                          char text[AMOUNT_TEXT_MAX]);
/* `value` over ten to the `decimals` (at most 18), with no trailing zeros: "12.5". */
char *amount_format_decimal(uint64_t value, unsigned decimals, char text[AMOUNT_TEXT_MAX]);
