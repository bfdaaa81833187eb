/* Turns the tier and key that a caller wrote into a key. */
#include "daemon/call/subject.h"

#include "daemon/tiers.h"
#include "proto/hash.h"
#include "proto/suggest.h"

int subject_find_name(const char *name, const char *const *names, int count)
{
    for (int index = 0; index < count; index++)
        if (names[index] && g_ascii_strcasecmp(name, names[index]) == 0)
            return index;
    return -1;
}

bool subject_parse_tier(const char *name, enum tier *tier, GError **error)
{
    int found = tier_find(name, TIER_COUNT);
    const char *names[TIER_COUNT];
    size_t count = 0;
    for (enum tier other = 0; found < 0 && other < TIER_COUNT; other++)
        if (tier_is_in_use(other))
            names[count++] = tier_name(other);
    const char *nearest = suggest_nearest(name, names, count);
    if (nearest)
        return CALL_FAIL(error, INVALID, "there is no such tier; did you mean \"%s\"?", nearest);
    /* Not quoted: with the tier left out by mistake, it may be a token. */
    if (found < 0)
        return CALL_FAIL(error, INVALID,
                         "the tier must be global, ip, token, user, pool or channel, or one of the "
                         "config's `tiers`");
    *tier = found;
    return true;
}

bool subject_check_size(const char *what, ProtobufCBinaryData text, GError **error)
{
    return text.len <= SLOTGATE_TEXT_MAX ||
           CALL_FAIL(error, INVALID, "the %s has %zu bytes; the most is %d", what, text.len,
                     SLOTGATE_TEXT_MAX);
}

bool subject_find_network(struct call *call, const Slotgate__Subject *given,
                          struct subject *subject, struct network *network, GError **error)
{
    unsigned ipv6_prefix = rules_policy(call->services->rules)->ipv6_prefix;
    if (!given->has_key_case ||
        !override_parse_network(text_of(given->key), given->key.len, ipv6_prefix, network))
        return CALL_FAIL(error, INVALID,
                         "the key must be an IP address or a network, such as 192.0.2.9, "
                         "2001:db8::1 or 10.0.0.0/8");
    *subject = (struct subject){.key.tier = TIER_IP, .has_key = true};
    struct key_name *name = &subject->key.name;
    key_name_of_network(name, network->first, network->prefix);
    name->bytes[name->size - 1] = (char)network->prefix; /* an IPv4 network's too */
    return true;
}

/* Takes an IPv6 key also as it is shown: "2001:db8::/64". */
static bool find_address(struct call *call, const Slotgate__Subject *given, struct subject *subject,
                         GError **error)
{
    struct network network;
    if (!subject_find_network(call, given, subject, &network, error))
        return false;
    const struct policy *policy = rules_policy(call->services->rules);
    if (network.prefix < (address_is_ipv4(network.first) ? 128 : policy->ipv6_prefix))
        return CALL_FAIL(error, INVALID,
                         "only block and unblock take a whole network; give one address");
    key_from_address(&subject->key, &policy->secret, network.first, policy->ipv6_prefix);
    return true;
}

bool subject_find(struct call *call, const Slotgate__Subject *given, struct subject *subject,
                  GError **error)
{
    enum tier tier;
    if (!given)
        return CALL_FAIL(error, INVALID, "the call needs a subject");
    if (!subject_parse_tier(given->tier, &tier, error))
        return false;
    *subject = (struct subject){
        .key = {.tier = tier, .tag = tier == TIER_GLOBAL ? GLOBAL_TAG : 0},
        .has_key = given->has_key_case || tier == TIER_GLOBAL,
    };
    if (!given->has_key_case)
        return true;
    if (tier == TIER_GLOBAL)
        return CALL_FAIL(error, INVALID, "the global tier takes no key");
    if (!subject_check_size("key", given->key, error))
        return false;
    if (tier == TIER_IP)
        return find_address(call, given, subject, error);
    if (tier == TIER_TOKEN && call->caller.admin && (!given->literal || call->caller.no_token_text))
        return subject_find_token(call, given->key, subject, error);
    key_from_text(&subject->key, rules_secret(call->services->rules), tier, text_of(given->key),
                  given->key.len);
    return true;
}

bool subject_find_key(struct call *call, const Slotgate__Subject *given, struct subject *subject,
                      GError **error)
{
    return subject_find(call, given, subject, error) &&
           (subject->has_key ||
            CALL_FAIL(error, INVALID, "say which %s is meant", tier_name(subject->key.tier)));
}
