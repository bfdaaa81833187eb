/* Finds a caller's address and token in an HTTP request. */
#include <stdlib.h>
#include <strings.h>

#include "client/error.h"
#include "client/slotgate.h"
#include "proto/address_set.h"

struct slotgate_proxies {
    struct address_set *networks;
    bool trusts_unix;
};

static slotgate_text between(const char *start, const char *end)
{
    return (slotgate_text){start, (size_t)(end - start)};
}

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

static slotgate_text trim(slotgate_text text)
{
    while (text.size && is_blank(text.data[0]))
        text = (slotgate_text){text.data + 1, text.size - 1};
    while (text.size && is_blank(text.data[text.size - 1]))
        text.size--;
    return text;
}

static slotgate_text before(slotgate_text text, char separator)
{
    const char *found = memchr(text.data, separator, text.size);
    return found ? between(text.data, found) : text;
}

/* --- Proxies --- */

static int parse_networks(const slotgate_text *texts, size_t count, struct network *networks,
                          slotgate_proxies *proxies)
{
    size_t parsed = 0, size;
    for (size_t i = 0; i < count; i++) {
        slotgate_text text = trim(texts[i].data ? texts[i] : slotgate_string(""));
        if (text.size == 4 && !memcmp(text.data, "unix", 4))
            proxies->trusts_unix = true;
        else if (!network_parse(text.data, text.size, &networks[parsed++]))
            return error_set(SLOTGATE_ERROR_INVALID,
                             "trusted proxy \"%.*s\" is not an address, a network such as "
                             "10.0.0.0/8, or \"unix\"",
                             text.size < 64 ? (int)text.size : 64, text.data);
    }
    proxies->networks = address_set_build(networks, parsed, &size);
    return proxies->networks ? 0 : error_set(SLOTGATE_ERROR_SYSTEM, "out of memory");
}

int slotgate_proxies_new(const slotgate_text *networks, size_t count, slotgate_proxies **proxies)
{
    struct network *parsed = calloc(count + 1, sizeof *parsed);
    *proxies = calloc(1, sizeof **proxies);
    int result = parsed && *proxies ? parse_networks(networks, count, parsed, *proxies)
                                    : error_set(SLOTGATE_ERROR_SYSTEM, "out of memory");
    free(parsed);
    if (result) {
        free(*proxies);
        *proxies = NULL;
    }
    return result;
}

void slotgate_proxies_free(slotgate_proxies *proxies)
{
    if (proxies)
        free(proxies->networks);
    free(proxies);
}

/* --- The address --- */

/* "1.2.3.4:80", "[::1]:80" and "fe80::1%eth0" all hold a bare address. */
static slotgate_text bare_address(slotgate_text hop)
{
    if (hop.data[0] == '[')
        hop = before(between(hop.data + 1, hop.data + hop.size), ']');
    else if (memchr(hop.data, ':', hop.size) == memrchr(hop.data, ':', hop.size))
        hop = before(hop, ':');
    return before(hop, '%');
}

/* Makes `hop` the client if it is an address. Returns whether it vouches for the one before it. */
static bool take_hop(const slotgate_proxies *proxies, slotgate_text hop, slotgate_text *client)
{
    struct address address;
    hop = bare_address(hop);
    if (!address_parse(hop.data, hop.size, &address))
        return false;
    *client = hop;
    return proxies && address_set_contains(proxies->networks, address);
}

/* Each proxy appends its own peer, so only the right-hand end of a list can be believed. */
static bool take_hops(const slotgate_proxies *proxies, slotgate_text list, slotgate_text *client)
{
    while (list.data && list.size) {
        const char *comma = memrchr(list.data, ',', list.size);
        slotgate_text hop = trim(between(comma ? comma + 1 : list.data, list.data + list.size));
        if (hop.size && !take_hop(proxies, hop, client))
            return false;
        list.size = comma ? (size_t)(comma - list.data) : 0;
    }
    return true;
}

slotgate_text slotgate_client_address(const slotgate_proxies *proxies, slotgate_text peer,
                                      const slotgate_text *forwarded, size_t count)
{
    slotgate_text client = {0};
    bool trusted = peer.data && peer.size && take_hop(proxies, peer, &client);
    if (!client.data)
        trusted = proxies && proxies->trusts_unix;
    while (trusted && count)
        trusted = take_hops(proxies, forwarded[--count], &client);
    return client;
}

/* --- The token --- */

static slotgate_text bearer_token(slotgate_text value)
{
    static const char scheme[] = "Bearer";
    const size_t scheme_size = sizeof scheme - 1;
    if (value.size > scheme_size && !strncasecmp(value.data, scheme, scheme_size) &&
        is_blank(value.data[scheme_size]))
        return trim(between(value.data + scheme_size, value.data + value.size));
    return (slotgate_text){0};
}

static bool has_comma(slotgate_text text)
{
    return text.size && memchr(text.data, ',', text.size);
}

/* In one credential, such as Digest's, a comma comes only before `name=value`. */
static bool lists_credentials(slotgate_text value)
{
    while (has_comma(value)) {
        value = trim(between(value.data + before(value, ',').size + 1, value.data + value.size));
        slotgate_text word = before(before(before(value, ','), ' '), '\t');
        if (!memchr(word.data, '=', word.size))
            return true;
    }
    return false;
}

int slotgate_request_token(slotgate_text authorization, slotgate_text api_key, slotgate_text *token)
{
    *token = (slotgate_text){0};
    authorization = authorization.data ? trim(authorization) : *token;
    api_key = api_key.data ? trim(api_key) : *token;
    slotgate_text bearer = bearer_token(authorization);
    if (has_comma(bearer) || has_comma(api_key) || lists_credentials(authorization))
        return error_set(SLOTGATE_ERROR_INVALID, "Send Authorization or x-api-key only once.");
    if (bearer.size && api_key.size &&
        (bearer.size != api_key.size || memcmp(bearer.data, api_key.data, bearer.size) != 0))
        return error_set(SLOTGATE_ERROR_INVALID, "Authorization and x-api-key differ. Send one.");
    *token = api_key.size ? api_key : bearer;
    return 0;
}
