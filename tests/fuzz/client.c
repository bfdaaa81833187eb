/* What a worker reads from strangers: a request's headers, and a provider's usage object. */
#include <jansson.h>

#include "proto/address.h"
#include "proto/vocabulary.h"
#include "tests/fuzz/fuzz.h"

static bool lies_in(slotgate_text part, slotgate_text whole)
{
    return whole.data && part.data >= whole.data &&
           part.data + part.size <= whole.data + whole.size;
}

static void try_token(slotgate_text authorization, slotgate_text api_key)
{
    slotgate_text token;
    int result = slotgate_request_token(authorization, api_key, &token);
    REQUIRE(result == 0 || (result == SLOTGATE_ERROR_INVALID && !token.data));
    REQUIRE(!token.data || lies_in(token, authorization) || lies_in(token, api_key));
    REQUIRE(!token.data || (token.size && !memchr(token.data, ',', token.size)));
}

static void try_address(slotgate_text peer, slotgate_text first, slotgate_text second)
{
    static slotgate_proxies *proxies;
    const slotgate_text trusted[] = {slotgate_string("10.0.0.0/8"), slotgate_string("::1"),
                                     slotgate_string("unix")};
    REQUIRE(proxies || slotgate_proxies_new(trusted, G_N_ELEMENTS(trusted), &proxies) == 0);
    const slotgate_text lists[] = {first, second, slotgate_string("10.0.0.1, 192.0.2.7")};
    struct address address;
    slotgate_text client = slotgate_client_address(proxies, peer, lists, 2);
    REQUIRE(!client.data || address_parse(client.data, client.size, &address));
    REQUIRE(!client.data || lies_in(client, peer) || lies_in(client, first) ||
            lies_in(client, second));

    /* Nothing that a caller writes counts before the hop that a trusted proxy saw. */
    client = slotgate_client_address(proxies, slotgate_string("10.1.2.3"), lists, 3);
    REQUIRE(client.size == strlen("192.0.2.7") && lies_in(client, lists[2]));
    client = slotgate_client_address(NULL, peer, lists, 3);
    REQUIRE(!client.data || lies_in(client, peer));
}

static void run_headers(slotgate_text input)
{
    slotgate_text first = fuzz_take_line(&input), second = fuzz_take_line(&input);
    try_token(first, second);
    try_address(first, second, input);
}

TARGET(headers, .run = run_headers);

static int look_up(void *object, int parent, int field, int64_t *count)
{
    if (parent != SLOTGATE_NO_FIELD)
        object = json_object_get(object, slotgate_usage_field(parent));
    json_t *value = json_object_get(object, slotgate_usage_field(field));
    *count = json_integer_value(value);
    return !value || json_is_null(value) ? SLOTGATE_LOOKUP_ABSENT
           : json_is_integer(value)      ? SLOTGATE_LOOKUP_FOUND
                                         : SLOTGATE_LOOKUP_INVALID;
}

static void run_usage(slotgate_text input)
{
    json_auto_t *object = json_loadb(input.data, input.size, 0, NULL);
    slotgate_usage whole = {0}, partial = {0};
    int result = slotgate_usage_read(look_up, object, &whole);
    int partial_result = slotgate_usage_read_partial(look_up, object, &partial);
    REQUIRE(result == 0 ? whole.has_input : result == SLOTGATE_ERROR_INVALID);
    REQUIRE(partial_result != 0 || partial.has_input || partial.has_output);
    /* A side adds up four counts at the most, so it has not wrapped. */
    REQUIRE(whole.input_tokens <= 4 * CALL_AMOUNT_MAX &&
            whole.output_tokens <= 4 * CALL_AMOUNT_MAX);
}

TARGET(usage, .run = run_usage);
