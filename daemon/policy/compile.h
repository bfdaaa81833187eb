/* Turns the config and the admin's overrides into the policy that workers read. */
#pragma once

#include "daemon/policy/overrides.h"

#define POLICY_ERROR g_quark_from_static_string("slotgate-policy")

struct config;

/* Gives `size` bytes, aligned to 64, to release with free(). `overrides` may be NULL. Fails if an
 * override does not pass policy_check_override, as when the file has lost a plan that it uses. */
struct policy *policy_compile(const struct config *config, const struct overrides *overrides,
                              const struct key_secret *secret, GError **error);

/* Whether the record's plan exists, its limits are valid and its fields suit its tier. */
bool policy_check_override(const struct config *config, const struct override *record,
                           GError **error);

/* The same of every record, but for those that did not fit `former` either; that may be NULL.
 * policy_compile checks this, except in a cluster, where a record may come from a host with another
 * config. Its key then has the file's limits. */
bool policy_check_fit(const struct config *config, const struct config *former,
                      const struct overrides *overrides, GError **error);

/* Whether the overrides may have this record, which they now lack, as well. */
bool policy_check_room(const struct config *config, const struct overrides *overrides,
                       const struct override *record, GError **error);

/* Applies one record, which may be empty, after overrides_put, while workers read the policy.
 * `config` is the one that it was compiled from. The time does not depend on the number of keys; a
 * block of more than one caller rebuilds the set of blocked networks. Returns false, with no change
 * that a reader can see, if this needs policy_compile: the spare room is spent, the record is a
 * tier's default, attack mode begins or ends, or it does not pass policy_check_override. */
bool policy_amend(struct policy *policy, const struct config *config,
                  const struct overrides *overrides, const struct override *record);
