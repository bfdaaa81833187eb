/* `slotgate hosts`, and what other commands say of a cluster. */
#pragma once

#include "client/cli/command.h"

enum exit_status cluster_run_hosts(struct invocation *invocation);
void cluster_show_hosts(const json_t *answer);

/* For people: lines on the `cluster` of a status, if it has one. */
void cluster_show_health(const json_t *answer);
/* Says what the answer's `cluster` lacks: on stdout for people, or else on stderr. Returns whether
 * a host is missing. */
bool cluster_tell_coverage(const json_t *answer, bool for_people);
