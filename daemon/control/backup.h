/* The snapshot of the ledger that a backup is fetching. Only the lane of backups touches it. */
#pragma once

#include <stdatomic.h>

#include "daemon/lane.h"

struct backup;

struct backup *backup_new(const atomic_bool *stopping);
/* From the loop, now and then: gives back the disk space of a snapshot whose caller has gone. */
void backup_expire(struct backup *backup, struct lane *lane);
/* After the lane has closed. */
void backup_free(struct backup *backup);
