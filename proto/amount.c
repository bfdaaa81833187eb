/* Reads amounts, lengths of time and shares. Each reader moves a cursor past what it takes. */
#include "proto/amount.h"

#include <string.h>

#include "proto/amount_units.h"

enum { DIGITS_MAX = 20, EXPONENT_MAX = 40, DOLLAR_DECIMALS = 9, PRICE_DECIMALS = 18 };

#define PRICE_MAX UINT64_C(18000000000000000000)

/* digits × 10^exponent */
struct decimal {
    uint128 digits;
    int exponent;
};

enum fit { FITS, TOO_FINE, TOO_LARGE };

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

/* Not tolower, which follows the caller's locale. */
static int lower(char byte)
{
    return byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte;
}

static bool is_letter(char byte)
{
    return lower(byte) >= 'a' && lower(byte) <= 'z';
}

static const char *past_spaces(const char *text)
{
    return text + strspn(text, " \t");
}

static bool at_end(const char *text)
{
    return *past_spaces(text) == '\0';
}

/* Takes any one of `words`, which are lower case with spaces between them. */
static bool take(const char **cursor, const char *words)
{
    const char *text = past_spaces(*cursor);
    while (*words) {
        size_t size = strcspn(words, " "), same = 0;
        while (same < size && lower(text[same]) == words[same])
            same++;
        if (same == size && !(is_letter(text[size - 1]) && is_letter(text[size]))) {
            *cursor = text + size;
            return true;
        }
        words = past_spaces(words + size);
    }
    return false;
}

static int take_digits(const char **cursor, uint128 *digits)
{
    int count = 0;
    for (; is_digit(**cursor) && count <= 2 * DIGITS_MAX; count++)
        *digits = *digits * 10 + (unsigned)(*(*cursor)++ - '0');
    return count;
}

/* A comma is taken only between thousands, so that "1,5" is never read as 15. */
static bool take_whole_part(const char **cursor, uint128 *digits, int *count)
{
    *count = take_digits(cursor, digits);
    bool may_group = *count <= 3 && *digits != 0;
    for (; (**cursor == ',' || **cursor == '_') && *count <= DIGITS_MAX; *count += 3) {
        ++*cursor;
        if (!may_group || take_digits(cursor, digits) != 3)
            return false;
    }
    return true;
}

static void take_exponent(const char **cursor, struct decimal *number)
{
    const char *text = *cursor;
    if (lower(*text++) != 'e')
        return;
    int sign = *text == '-' ? -1 : 1;
    text += *text == '-' || *text == '+';
    uint128 power = 0;
    int count = take_digits(&text, &power);
    if (count > 0 && count <= 3 && power <= EXPONENT_MAX) {
        number->exponent += sign * (int)power;
        *cursor = text;
    }
}

static const char *take_decimal(const char **cursor, struct decimal *number, const char *expected)
{
    *cursor = past_spaces(*cursor);
    *number = (struct decimal){0};
    if (**cursor == '-')
        return "is negative; the least is 0";
    int count;
    if (!take_whole_part(cursor, &number->digits, &count))
        return "has a comma that does not part thousands; write decimals with a point, as in 1.5";
    if (**cursor == '.') {
        ++*cursor;
        number->exponent = -take_digits(cursor, &number->digits);
        count -= number->exponent;
    }
    if (count == 0)
        return expected;
    if (count > DIGITS_MAX)
        return "has over 20 digits";
    take_exponent(cursor, number);
    return NULL;
}

static enum fit to_integer(struct decimal number, int decimals, uint64_t most, uint64_t *value)
{
    int exponent = number.exponent + decimals;
    for (; exponent < 0; exponent++, number.digits /= 10)
        if (number.digits % 10)
            return TOO_FINE;
    for (; exponent > 0 && number.digits <= most; exponent--)
        number.digits *= 10;
    *value = (uint64_t)number.digits;
    return number.digits > most ? TOO_LARGE : FITS;
}

/* The power of ten that a K, M or B stands for, or 0. */
static int take_scale(const char **cursor)
{
    if (take(cursor, "k thousand"))
        return 3;
    if (take(cursor, "m million"))
        return 6;
    return take(cursor, "b bn billion") ? 9 : 0;
}

static bool take_dollars(const char **cursor)
{
    return take(cursor, "$ us$ usd dollar dollars");
}

static bool take_tokens(const char **cursor)
{
    return take(cursor, "tokens token tok");
}

static void take_unit(const char **cursor, bool after_dollar_sign, struct amount *amount)
{
    *amount = (struct amount){.unit = UNIT_REQUESTS};
    if (take_dollars(cursor) || after_dollar_sign)
        amount->unit = UNIT_MONEY;
    else if (take_tokens(cursor))
        amount->unit = UNIT_TOKENS;
    else
        amount->bare = !take(cursor, "requests request reqs req r calls call");
}

static const char *take_amount(const char **cursor, struct amount *amount)
{
    bool dollar_sign = take_dollars(cursor);
    struct decimal number;
    const char *problem =
        take_decimal(cursor, &number, "is not an amount such as 60, 20K tokens or $5.50");
    if (problem)
        return problem;
    int scale = take_scale(cursor);
    take_unit(cursor, dollar_sign, amount);
    const char *rest = *cursor;
    if (!at_end(rest) && !take(&rest, "/ per"))
        return "has an unknown unit; write 60 for requests, 20K tokens, or $5.50";

    bool money = amount->unit == UNIT_MONEY;
    if (!money && !scale && number.exponent == -3)
        return "may mean thousands or a fraction; write a whole number with no point";
    enum fit fit =
        to_integer(number, scale + (money ? DOLLAR_DECIMALS : 0), AMOUNT_MAX, &amount->value);
    if (fit == TOO_FINE)
        return money ? "is finer than a nano-dollar, $0.000000001" : "is not a whole number";
    if (fit == TOO_LARGE)
        return money ? "is too large; the most is $72M" : "is too large; the most is 72,000,000B";
    return NULL;
}

const char *amount_parse(const char *text, struct amount *amount)
{
    const char *problem = take_amount(&text, amount);
    return problem || at_end(text) ? problem : "takes no period here; write only the amount";
}

const char *amount_parse_count(const char *text, uint64_t *count)
{
    struct amount amount;
    const char *problem = amount_parse(text, &amount);
    if (problem)
        return problem;
    *count = amount.value;
    return amount.bare ? NULL : "takes no unit here; write a number such as 500 or 100K";
}

static const char not_a_length[] =
    "has no known length of time; write one such as s, 10ms, 15min, hour, 30d, week or year";

/* One number and its unit. A unit that stands first needs no number. */
static const char *take_length(const char **cursor, bool first, uint64_t *length_ns)
{
    struct decimal number = {.digits = 1};
    if (!first || !is_letter(*past_spaces(*cursor))) {
        const char *problem = take_decimal(cursor, &number, not_a_length);
        if (problem)
            return problem;
    }
    const char *word = past_spaces(*cursor);
    if (word[0] == 'M' && !is_letter(word[1]))
        return "has M, which may be minutes or months; write min or month";
    for (size_t i = 0; i < TIME_UNIT_COUNT; i++) {
        if (!take(cursor, time_units[i].spellings))
            continue;
        number.digits *= time_units[i].ns;
        enum fit fit = to_integer(number, 0, INT64_MAX, length_ns);
        if (fit == FITS)
            return NULL;
        return fit == TOO_FINE ? "is finer than a nanosecond" : "is longer than 292 years";
    }
    return not_a_length;
}

const char *amount_parse_duration(const char *text, uint64_t *length_ns)
{
    *length_ns = 0;
    for (bool first = true; first || !at_end(text); first = false) {
        uint64_t part_ns;
        const char *problem = take_length(&text, first, &part_ns);
        if (problem)
            return problem;
        *length_ns += part_ns;
        if (*length_ns > INT64_MAX)
            return "is longer than 292 years";
    }
    return NULL;
}

const char *amount_parse_rate(const char *text, struct amount *amount, uint64_t *length_ns)
{
    const char *problem = take_amount(&text, amount);
    if (problem)
        return problem;
    if (!take(&text, "/ per"))
        return "has no length of time; write it as in 60/min or 3/10ms";
    problem = amount_parse_duration(text, length_ns);
    return problem || *length_ns ? problem : "has a length of zero; write one such as 1s";
}

const char *amount_parse_period(const char *text, enum period *period)
{
    static const char *const spellings[PERIOD_COUNT] = {
        [PERIOD_LIFETIME] = "lifetime life total ever",
        [PERIOD_HOUR] = "hour hours h hr hourly",
        [PERIOD_DAY] = "day days d daily",
        [PERIOD_WEEK] = "week weeks w wk weekly",
        [PERIOD_MONTH] = "month months mo mon monthly",
    };
    take(&text, "1");
    for (enum period candidate = 0; candidate < PERIOD_COUNT; candidate++) {
        const char *rest = text;
        if (take(&rest, spellings[candidate]) && at_end(rest)) {
            *period = candidate;
            return NULL;
        }
    }
    return "has no calendar period; write hour, day, week, month or lifetime (a window takes any "
           "length)";
}

const char *amount_parse_quota(const char *text, struct amount *amount, enum period *period)
{
    const char *problem = take_amount(&text, amount);
    *period = PERIOD_LIFETIME;
    return problem || !take(&text, "/ per") ? problem : amount_parse_period(text, period);
}

static bool take_fixed(const char **cursor, int decimals, uint32_t *value)
{
    struct decimal number;
    uint64_t fixed;
    if (take_decimal(cursor, &number, "") ||
        to_integer(number, decimals, PER_MILLION, &fixed) != FITS)
        return false;
    *value = (uint32_t)fixed;
    return true;
}

const char *amount_parse_percent(const char *text, uint32_t *per_million)
{
    if (take_fixed(&text, 4, per_million) && take(&text, "% percent") && at_end(text))
        return NULL;
    return "is not a share from 0% to 100% with at most four decimals, such as 90%";
}

const char *amount_parse_multiplier(const char *text, uint32_t *per_mille)
{
    if (take_fixed(&text, 3, per_mille)) {
        take(&text, "x");
        if (at_end(text))
            return NULL;
    }
    return "is not a multiplier from 0 to 1000 with at most three decimals, such as 1.5";
}

/* "1M tokens", "1000", "MTok" or "token", as a power of ten. */
static bool take_token_count(const char **cursor, int *power)
{
    if (take(cursor, "mtok")) {
        *power = 6;
        return true;
    }
    const char *start = *cursor;
    uint128 digits = 0;
    int count;
    *cursor = past_spaces(*cursor);
    if (!take_whole_part(cursor, &digits, &count) || count > DIGITS_MAX)
        return false;
    for (*power = take_scale(cursor); digits && digits % 10 == 0; digits /= 10)
        ++*power;
    take_tokens(cursor);
    return (count == 0 || digits == 1) && *cursor != past_spaces(start);
}

const char *amount_parse_price(const char *text, uint64_t *attodollars)
{
    static const char expected[] = "is not a price such as $0.10/1M or $0.002/1K tokens";
    bool dollars = take_dollars(&text);
    struct decimal number;
    const char *problem = take_decimal(&text, &number, expected);
    if (problem)
        return problem;
    dollars |= take_dollars(&text);
    int power = 0;
    bool plain_zero = number.digits == 0 && at_end(text);
    if (!plain_zero &&
        !(dollars && take(&text, "/ per") && take_token_count(&text, &power) && at_end(text)))
        return expected;
    enum fit fit = to_integer(number, PRICE_DECIMALS - power, PRICE_MAX, attodollars);
    if (fit == FITS)
        return NULL;
    return fit == TOO_FINE ? "is finer than $1e-18 a token" : "is over $18 a token";
}
