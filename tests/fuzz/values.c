/* Amounts, dates and addresses: whatever is read is in range, and reads the same once written. */
#include <arpa/inet.h>

#include "daemon/config/datetime.h"
#include "daemon/config/zone.h"
#include "proto/address.h"
#include "proto/amount.h"
#include "tests/fuzz/fuzz.h"

static bool same_amount(struct amount first, struct amount second)
{
    return first.value <= AMOUNT_MAX && first.value == second.value && first.unit == second.unit;
}

static void try_amounts(const char *text)
{
    char written[AMOUNT_TEXT_MAX];
    struct amount amount, again;
    uint64_t length_ns, length_again;
    enum period period, period_again;
    if (!amount_parse(text, &amount)) {
        REQUIRE(!amount_parse(amount_format(amount.value, amount.unit, written), &again));
        REQUIRE(same_amount(amount, again) && (!amount.bare || amount.unit == UNIT_REQUESTS));
    }
    if (!amount_parse_rate(text, &amount, &length_ns)) {
        amount_format_rate(amount.value, amount.unit, length_ns, written);
        REQUIRE(!amount_parse_rate(written, &again, &length_again));
        REQUIRE(same_amount(amount, again) && length_ns && length_ns == length_again);
    }
    if (!amount_parse_quota(text, &amount, &period)) {
        amount_format_quota(amount.value, amount.unit, period, written);
        REQUIRE(!amount_parse_quota(written, &again, &period_again));
        REQUIRE(same_amount(amount, again) && period == period_again);
    }
    if (!amount_parse_duration(text, &length_ns)) {
        REQUIRE(!amount_parse_duration(amount_format_duration(length_ns, written), &length_again));
        REQUIRE(length_ns <= INT64_MAX && length_ns == length_again);
    }
}

static void try_figures(const char *text)
{
    char digits[AMOUNT_TEXT_MAX];
    uint64_t number, again;
    uint32_t share;
    REQUIRE(amount_parse_count(text, &number) || number <= AMOUNT_MAX);
    REQUIRE(amount_parse_percent(text, &share) || share <= PER_MILLION);
    REQUIRE(amount_parse_multiplier(text, &share) || share <= 1000 * 1000);
    if (!amount_parse_price(text, &number)) {
        g_autofree char *written =
            g_strdup_printf("$%s/1M", amount_format_decimal(number, 12, digits));
        REQUIRE(!amount_parse_price(written, &again) && number == again);
    }
}

static void run_amount(slotgate_text input)
{
    g_autofree char *text = g_strndup(input.data, input.size);
    try_amounts(text);
    try_figures(text);
}

TARGET(amount, .run = run_amount);

static void try_date(slotgate_text input, const char *zone_name)
{
    const struct zone *zone = zone_find(zone_name, NULL)->table;
    g_autoptr(GError) error = NULL;
    struct datetime read, again;
    char written[DATETIME_TEXT_MAX];
    if (!datetime_parse(input.data, input.size, zone, &read, &error)) {
        REQUIRE(error);
        return;
    }
    int64_t seconds = (int64_t)(read.unix_ns / NS_PER_SECOND);
    REQUIRE(seconds < FOREVER);
    datetime_format(seconds, zone, written);
    SUCCEED(datetime_parse(written, strlen(written), zone_utc()->table, &again, &error));
    REQUIRE(again.unix_ns == (uint64_t)seconds * NS_PER_SECOND);
    g_autoptr(GDateTime) by_glib = g_date_time_new_from_iso8601(written, NULL);
    REQUIRE(by_glib && g_date_time_to_unix(by_glib) == seconds);
}

/* Santiago's clocks change at midnight, and Lord Howe's by half an hour. */
static void run_date(slotgate_text input)
{
    try_date(input, "America/Santiago");
    try_date(input, "Australia/Lord_Howe");
}

TARGET(date, .run = run_date);

static void run_address(slotgate_text input)
{
    g_autofree char *text = g_strndup(input.data, input.size);
    uint64_t halves[2] = {0, GUINT64_TO_BE(UINT64_C(0xffff) << 32)};
    bool valid =
        strlen(text) == input.size && (inet_pton(AF_INET, text, (char *)halves + 12) == 1 ||
                                       inet_pton(AF_INET6, text, halves) == 1);
    struct address address;
    REQUIRE(address_parse(input.data, input.size, &address) == valid);
    REQUIRE(!valid || (address.high == GUINT64_FROM_BE(halves[0]) &&
                       address.low == GUINT64_FROM_BE(halves[1])));

    struct network network, again;
    char written[ADDRESS_TEXT_MAX];
    if (!network_parse(input.data, input.size, &network))
        return;
    REQUIRE(network_parse(written, network_format(network, written), &again));
    REQUIRE(network.prefix <= 128 && network.prefix == again.prefix);
    REQUIRE(network.first.high == again.first.high && network.first.low == again.first.low);
}

TARGET(address, .run = run_address);
