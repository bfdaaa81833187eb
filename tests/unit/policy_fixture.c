/* Makes configs, overrides and policies from short texts. */
#include "tests/unit/policy_fixture.h"

#include <check.h>
#include <stdlib.h>
#include <unistd.h>

struct policy_fixture fixture;

void fixture_set_up(void)
{
    fixture = (struct policy_fixture){.overrides = overrides_new()};
    g_autoptr(GRand) random = g_rand_new_with_seed(4);
    for (size_t at = 0; at < KEY_SECRET_SIZE; at++)
        fixture.secret.bytes[at] = (uint8_t)g_rand_int(random);
}

void fixture_tear_down(void)
{
    free(fixture.policy);
    overrides_free(fixture.overrides);
    config_unref(fixture.config);
}

void fixture_load(const char *text)
{
    g_autofree char *contents = g_strdelimit(g_strdup(text), "'", '"');
    g_autofree char *path = NULL;
    int file = g_file_open_tmp("slotgate-XXXXXX.conf", &path, NULL);
    ck_assert_int_eq(write(file, contents, strlen(contents)), strlen(contents));
    close(file);
    GError *error = NULL;
    config_unref(fixture.config);
    fixture.config = config_load(path, &error);
    unlink(path);
    ck_assert_msg(fixture.config, "%s", error ? error->message : "");
}

void fixture_compile(void)
{
    GError *error = NULL;
    free(fixture.policy);
    fixture.policy = policy_compile(fixture.config, fixture.overrides, &fixture.secret, &error);
    ck_assert_msg(fixture.policy, "%s", error ? error->message : "");
}

struct key fixture_key(enum tier tier, const char *text)
{
    struct key key;
    struct address address;
    if (tier == TIER_IP && address_parse(text, strlen(text), &address))
        key_from_address(&key, &fixture.secret, address, fixture.config->ipv6_prefix);
    else
        key_from_text(&key, &fixture.secret, tier, text, strlen(text));
    return key;
}

struct override *fixture_put(enum tier tier, const char *text, const char *json)
{
    struct key key = fixture_key(tier, text);
    g_autoptr(Override) subject = overrides_edit_key(fixture.overrides, &key);
    g_autofree char *identity = override_identity(subject);
    g_autofree char *stored = g_strdelimit(g_strdup(json), "'", '"');
    struct override *record = override_from_json(identity, stored, NULL);
    ck_assert_msg(record, "%s", json);
    overrides_put(fixture.overrides, record);
    return record;
}

const struct policy_entry *fixture_entry(enum tier tier, const char *text)
{
    struct key key = fixture_key(tier, text);
    const struct policy *policy = fixture.policy;
    policy_ref ref =
        policy_find(policy, &policy->tiers[tier].entries, key.name.bytes, key.name.size);
    return ref ? policy_at(policy, ref) : NULL;
}
