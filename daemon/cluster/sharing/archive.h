/* Facts in the ledger. A record's row and its facts are always written in one transaction, so that
 * a row which differs from its facts can only have been changed outside the cluster. */
#pragma once

#include "daemon/call/call.h"
#include "daemon/cluster/sharing/translate.h"
#include "daemon/ledger/jobs.h"

/* What a host keeps about itself. */
struct membership {
    char host_id[DIGEST_SIZE];
    int64_t offset_ms;
    bool has_joined; /* it has once read all that Redis had */
};

void archive_load_membership(struct database *stored, struct membership *membership);
void archive_load_facts(struct database *stored, struct replica *replica, uint32_t now);

/* Writes the facts of a change that is being made here, within its transaction. */
void archive_write_own(struct books *books, const GPtrArray *facts);
/* Writes the facts and records that the alterations name, the audit entries of other hosts' notes,
 * and the forgets that are due. It takes those that it has written off the list. */
bool archive_save(const struct services *services, const struct replica *replica,
                  const struct membership *membership, uint32_t now, GPtrArray *alterations,
                  GError **error);
