/* What the tests of the policy compiler share: a config, overrides, and the policy made of them. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/policy/compile.h"

struct policy_fixture {
    struct key_secret secret;
    struct config *config;
    struct overrides *overrides;
    struct policy *policy;
};

extern struct policy_fixture fixture;

void fixture_set_up(void);
void fixture_tear_down(void);
/* Takes a config file's text, with ' for ". */
void fixture_load(const char *text);
void fixture_compile(void);
struct key fixture_key(enum tier tier, const char *text);
/* Replaces a key's record with this stored form, with ' for ", and gives a copy. */
struct override *fixture_put(enum tier tier, const char *text, const char *json);
/* NULL if the policy has none. */
const struct policy_entry *fixture_entry(enum tier tier, const char *text);
