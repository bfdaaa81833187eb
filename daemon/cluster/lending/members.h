/* The roster as this host has it. A copy stays in the state_dir, so that after Redis has lost its
 * data the hosts still know whose reports to wait for. */
#pragma once

#include "daemon/cluster/lending/lending.h"

struct members;

/* Fails if the copy is there and cannot be read. */
struct members *members_open(const char *state_dir, const char *own_id, GError **error);
void members_close(struct members *members);

/* Takes Redis's lines, and stores them if the hosts are others. After a failure they are still
 * listed. */
bool members_update(struct members *members, const char *lines, size_t size, GError **error);
/* The lines that are on disk. */
const char *members_lines(const struct members *members);
/* struct cluster_host. It never changes: an update makes another. */
GArray *members_list(const struct members *members);

/* What the roster says of a host, for g_free. */
char *members_label(const char *name, uint64_t config_digest);
