/* A decision as an HTTP status, headers and body. It runs for every request, so it allocates
 * nothing and formats its own numbers. */
#include "client/slotgate.h"
#include "proto/vocabulary.h"

#define TEXT(literal)                                                                              \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }

enum header {
    CONTENT_TYPE,
    RATE_LIMIT,
    RATE_REMAINING,
    RATE_RESET,
    RATE_UNIT,
    RETRY_AFTER,
    RETRY_AFTER_MS,
    SHOULD_RETRY,
    QUOTA_LIMIT,
    QUOTA_REMAINING,
    QUOTA_USED,
    QUOTA_UNIT,
    MODEL_DOWNGRADED,
    ORIGINAL_MODEL,
    ACTUAL_MODEL,
    DOWNGRADE_REASON,
    HEADER_COUNT
};

static const slotgate_text header_names[HEADER_COUNT] = {
    [CONTENT_TYPE] = TEXT("Content-Type"),
    [RATE_LIMIT] = TEXT("X-RateLimit-Limit"),
    [RATE_REMAINING] = TEXT("X-RateLimit-Remaining"),
    [RATE_RESET] = TEXT("X-RateLimit-Reset"),
    [RATE_UNIT] = TEXT("X-RateLimit-Unit"),
    [RETRY_AFTER] = TEXT("Retry-After"),
    [RETRY_AFTER_MS] = TEXT("retry-after-ms"),
    [SHOULD_RETRY] = TEXT("x-should-retry"),
    [QUOTA_LIMIT] = TEXT("X-Quota-Limit"),
    [QUOTA_REMAINING] = TEXT("X-Quota-Remaining"),
    [QUOTA_USED] = TEXT("X-Quota-Used"),
    [QUOTA_UNIT] = TEXT("X-Quota-Unit"),
    [MODEL_DOWNGRADED] = TEXT("X-Model-Downgraded"),
    [ORIGINAL_MODEL] = TEXT("X-Original-Model"),
    [ACTUAL_MODEL] = TEXT("X-Actual-Model"),
    [DOWNGRADE_REASON] = TEXT("X-Downgrade-Reason"),
};

static const struct refusal {
    int status;
    const char *type, *code, *message;
} refusals[REASON_COUNT] = {
    [REASON_NONE] = {200, "", "", ""},
    [REASON_RATE] = {429, "rate_limit_error", "rate_limit_exceeded", "Rate limit reached"},
    [REASON_CONCURRENCY] = {429, "rate_limit_error", "rate_limit_exceeded",
                            "Too many requests at once"},
    [REASON_QUOTA] = {429, "quota_exceeded", "insufficient_quota", "Not enough quota left"},
    [REASON_TOO_LARGE] = {429, "rate_limit_error", "rate_limit_exceeded", "Request too large"},
    [REASON_BLOCKED] = {403, "permission_error", "blocked", "Access denied"},
    [REASON_COOLDOWN] = {429, "rate_limit_error", "rate_limit_exceeded", "Rate limit reached"},
    [REASON_FULL] = {503, "server_error", "service_unavailable", "The service is at capacity"},
    [REASON_UNAVAILABLE] = {503, "server_error", "service_unavailable",
                            "The service is unavailable"},
};

static const char *const tier_phrases[TIER_COUNT] = {
    [TIER_IP] = " for this IP address",
    [TIER_TOKEN] = " for this API key",
    [TIER_USER] = " for this user",
    [TIER_POOL] = " for this pool of API keys",
};

enum {
    MODEL_SHOWN_MAX = 200,
    NUMBER_SIZE_MAX = 22, /* twenty digits, a point and a zero */
    NUMBER_HEADERS = 8,
};
_Static_assert(HEADER_COUNT < SLOTGATE_HEADERS_MAX, "every header fits the list");
_Static_assert(2 * (3 * MODEL_SHOWN_MAX + 1) + NUMBER_HEADERS * NUMBER_SIZE_MAX <=
                   sizeof(((slotgate_headers *)0)->storage),
               "every value fits the storage");

/* What the operator spends is not the caller's business. */
static bool is_operator_budget(const slotgate_decision *decision)
{
    return (decision->tier == TIER_GLOBAL || decision->tier == TIER_CHANNEL) &&
           (decision->kind == KIND_QUOTA || decision->unit == UNIT_MONEY);
}

static bool shows_limit(const slotgate_decision *decision)
{
    return decision->kind != SLOTGATE_KIND_NONE && !is_operator_budget(decision);
}

static const struct refusal *refusal_of(const slotgate_decision *decision)
{
    if (decision->allowed)
        return &refusals[REASON_NONE];
    if (decision->reason == REASON_NONE || decision->reason >= REASON_COUNT)
        return &refusals[REASON_UNAVAILABLE];
    bool over_a_limit = decision->reason == REASON_QUOTA || decision->reason == REASON_TOO_LARGE;
    return &refusals[over_a_limit && is_operator_budget(decision) ? REASON_RATE : decision->reason];
}

static const char *unit_name(unsigned unit)
{
    return unit < UNIT_COUNT ? unit_names[unit] : "";
}

static uint64_t divide_up(uint64_t amount, uint64_t divisor)
{
    return amount / divisor + (amount % divisor != 0);
}

/* Above zero for any wait. It goes through whole nanoseconds, so that 0.1 s is not 101 ms. */
static uint64_t wait_ms(const slotgate_decision *decision)
{
    if (decision->allowed || !(decision->retry_after > 0))
        return 0;
    double seconds = decision->retry_after < FOREVER ? decision->retry_after : FOREVER;
    uint64_t wait_ns = (uint64_t)(seconds * NS_PER_SECOND + 0.5);
    return wait_ns ? divide_up(wait_ns, NS_PER_MS) : 1;
}

static uint64_t reset_seconds(const slotgate_decision *decision)
{
    if (!(decision->reset > 0 && decision->reset < FOREVER))
        return 0;
    int64_t whole = (int64_t)decision->reset;
    return (uint64_t)whole + ((double)whole < decision->reset);
}

/* --- Values. Each is written backwards from `end`, and returns where it begins. --- */

__attribute__((noinline)) static char *prepend_integer(char *end, uint64_t number)
{
    static const char pairs[] = "00010203040506070809101112131415161718192021222324"
                                "25262728293031323334353637383940414243444546474849"
                                "50515253545556575859606162636465666768697071727374"
                                "75767778798081828384858687888990919293949596979899";
    for (; number >= 100; number /= 100)
        end = memcpy(end - 2, &pairs[2 * (number % 100)], 2);
    return (char *)memcpy(end - 2, &pairs[2 * number], 2) + (number < 10);
}

/* Cents always, and finer digits where there are any. */
__attribute__((noinline)) static char *prepend_dollars(char *end, uint64_t nanodollars)
{
    /* The leading 1 keeps the fraction's zeros, and then makes way for the point. */
    uint64_t fraction = NANODOLLARS_PER_DOLLAR + nanodollars % NANODOLLARS_PER_DOLLAR;
    while (fraction >= 1000 && fraction % 10 == 0)
        fraction /= 10;
    end = prepend_integer(end, fraction);
    *end = '.';
    return prepend_integer(end, nanodollars / NANODOLLARS_PER_DOLLAR);
}

static char *prepend_amount(char *end, uint64_t amount, unsigned unit)
{
    return unit == UNIT_MONEY ? prepend_dollars(end, amount) : prepend_integer(end, amount);
}

/* The caller chose the name, so percent-encoding keeps it from ending the header. */
__attribute__((noinline)) static char *prepend_model(char *end, slotgate_text model)
{
    static const char digits[] = "0123456789ABCDEF";
    for (size_t i = model.size < MODEL_SHOWN_MAX ? model.size : MODEL_SHOWN_MAX; i-- > 0;) {
        unsigned char byte = (unsigned char)model.data[i];
        if (byte > ' ' && byte <= '~' && byte != '%') {
            *--end = (char)byte;
        } else {
            *--end = digits[byte & 15];
            *--end = digits[byte >> 4];
            *--end = '%';
        }
    }
    return end;
}

/* --- Headers --- */

struct header_writer {
    slotgate_header *next;
    char *used; /* the storage fills from its end */
};

static inline void add(struct header_writer *writer, enum header header, slotgate_text value)
{
    *writer->next++ = (slotgate_header){header_names[header], value, header};
}

static inline void add_word(struct header_writer *writer, enum header header, const char *word)
{
    add(writer, header, slotgate_string(word));
}

static inline char *begin_value(struct header_writer *writer)
{
    *--writer->used = 0;
    return writer->used;
}

static inline void add_value(struct header_writer *writer, enum header header, char *value)
{
    add(writer, header, (slotgate_text){value, (size_t)(writer->used - value)});
    writer->used = value;
}

static inline void add_amount(struct header_writer *writer, enum header header, uint64_t amount,
                              unsigned unit)
{
    add_value(writer, header, prepend_amount(begin_value(writer), amount, unit));
}

static inline void add_integer(struct header_writer *writer, enum header header, uint64_t number)
{
    add_value(writer, header, prepend_integer(begin_value(writer), number));
}

static void add_limit(struct header_writer *writer, const slotgate_decision *decision)
{
    add_amount(writer, RATE_LIMIT, decision->limit, decision->unit);
    add_amount(writer, RATE_REMAINING, decision->remaining, decision->unit);
    uint64_t reset = reset_seconds(decision);
    if (reset)
        add_integer(writer, RATE_RESET, reset);
    if (decision->unit != UNIT_REQUESTS)
        add_word(writer, RATE_UNIT, unit_name(decision->unit));
}

static void add_refusal(struct header_writer *writer, const slotgate_decision *decision)
{
    add_word(writer, CONTENT_TYPE, "application/json");
    uint64_t wait = wait_ms(decision);
    if (wait) {
        add_integer(writer, RETRY_AFTER, divide_up(wait, 1000));
        add_integer(writer, RETRY_AFTER_MS, wait);
    }
    if (decision->hopeless)
        add_word(writer, SHOULD_RETRY, "false");
}

static void add_quota(struct header_writer *writer, const slotgate_decision *decision)
{
    add_amount(writer, QUOTA_LIMIT, decision->quota.limit, decision->quota.unit);
    add_amount(writer, QUOTA_REMAINING, decision->quota.remaining, decision->quota.unit);
    add_amount(writer, QUOTA_USED, decision->quota.used, decision->quota.unit);
    add_word(writer, QUOTA_UNIT, unit_name(decision->quota.unit));
}

static void add_downgrade(struct header_writer *writer, const slotgate_decision *decision)
{
    add_word(writer, MODEL_DOWNGRADED, "true");
    add_value(writer, ORIGINAL_MODEL, prepend_model(begin_value(writer), decision->original_model));
    add_value(writer, ACTUAL_MODEL, prepend_model(begin_value(writer), decision->model));
    add_word(writer, DOWNGRADE_REASON, "quota_limit");
}

size_t slotgate_http_headers(const slotgate_decision *decision, slotgate_headers *headers)
{
    struct header_writer writer = {headers->list, headers->storage + sizeof headers->storage};
    if (!decision->allowed)
        add_refusal(&writer, decision);
    if (shows_limit(decision))
        add_limit(&writer, decision);
    if (decision->quota.present)
        add_quota(&writer, decision);
    if (decision->downgraded)
        add_downgrade(&writer, decision);
    headers->count = (size_t)(writer.next - headers->list);
    return headers->count;
}

const char *slotgate_header_name(unsigned index)
{
    return index < HEADER_COUNT ? header_names[index].data : NULL;
}

int slotgate_http_status(const slotgate_decision *decision)
{
    return refusal_of(decision)->status;
}

/* --- The body. It holds no caller's text, so nothing in it needs escaping. --- */

static char *append_amount(char *cursor, uint64_t amount, unsigned unit)
{
    char digits[NUMBER_SIZE_MAX];
    char *end = digits + sizeof digits, *start = prepend_amount(end, amount, unit);
    return mempcpy(cursor, start, (size_t)(end - start));
}

static char *append_limit(char *cursor, const slotgate_decision *decision)
{
    cursor = stpcpy(cursor, decision->unit == UNIT_MONEY ? " (limit: $" : " (limit: ");
    cursor = append_amount(cursor, decision->limit, decision->unit);
    if (decision->unit == UNIT_TOKENS)
        cursor = stpcpy(cursor, " tokens");
    return stpcpy(cursor, ")");
}

static char *append_message(char *cursor, const slotgate_decision *decision, uint64_t wait_seconds)
{
    cursor = stpcpy(cursor, refusal_of(decision)->message);
    if (decision->tier >= 0 && decision->tier < TIER_COUNT && tier_phrases[decision->tier] &&
        slotgate_http_status(decision) != 503)
        cursor = stpcpy(cursor, tier_phrases[decision->tier]);
    if (shows_limit(decision))
        cursor = append_limit(cursor, decision);
    if (!wait_seconds)
        return stpcpy(cursor, ".");
    cursor = append_amount(stpcpy(cursor, ". Try again in "), wait_seconds, UNIT_REQUESTS);
    return stpcpy(cursor, " s.");
}

size_t slotgate_http_body(const slotgate_decision *decision, char body[SLOTGATE_BODY_MAX])
{
    *body = 0;
    if (decision->allowed)
        return 0;
    const struct refusal *refusal = refusal_of(decision);
    uint64_t wait_seconds = divide_up(wait_ms(decision), 1000);
    char *cursor = stpcpy(body, "{\"error\":{\"message\":\"");
    cursor = append_message(cursor, decision, wait_seconds);
    cursor = stpcpy(stpcpy(cursor, "\",\"type\":\""), refusal->type);
    cursor = stpcpy(stpcpy(cursor, "\",\"code\":\""), refusal->code);
    cursor = stpcpy(cursor, "\",\"param\":null,\"retry_after\":");
    cursor =
        wait_seconds ? append_amount(cursor, wait_seconds, UNIT_REQUESTS) : stpcpy(cursor, "null");
    return (size_t)(stpcpy(cursor, "}}") - body);
}
