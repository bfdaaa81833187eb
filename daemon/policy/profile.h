/* Writes lists of limits into a policy: a plan's, or one that the file or the admin gives. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/policy/compile.h"
#include "daemon/policy/writer.h"

/* Writes every plan, and both indexes of them. */
bool profile_write_plans(struct writer *writer, const struct config *config, GError **error);
/* Each gives 0 if there is neither a plan nor limits. The record has passed its check. */
policy_ref profile_of_file(struct writer *writer, const struct config_profile *profile);
policy_ref profile_of_override(struct writer *writer, const struct config *config,
                               const struct override *record);
/* The IP tier's default, which `record` may override, with its rates, windows and seats cut to the
 * config's share for an attack. The shapes stay, and so usage carries over. */
policy_ref profile_under_attack(struct writer *writer, const struct config *config,
                                const struct override *record);
/* Lets the writer use a profile that is in the policy, if `ref` is not 0, again. */
void profile_offer(struct writer *writer, policy_ref ref);

/* Parses a record's `limits`. */
bool profile_parse_limits(const struct config *config, json_t *list,
                          struct config_limit limits[PROFILE_LIMITS_MAX], size_t *count,
                          GError **error);

/* `limit` is one of the profile's own. */
const struct thresholds *profile_thresholds(const struct policy_profile *profile,
                                            const struct policy_limit *limit);
