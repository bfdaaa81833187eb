/* The thread that answers reports, exports and the audit trail, on a connection of its own. */
#pragma once

#include "daemon/ledger/job.h"

struct reader;

/* `zone` is a struct zone's bytes. */
struct reader *reader_start(const char *path, struct segment *segment, GBytes *zone,
                            struct job_outlet outlet, GError **error);
void reader_set_zone(struct reader *reader, GBytes *zone);
void reader_submit(struct reader *reader, struct job *job);
/* Cuts short the job in hand, fails the rest, and frees the reader. */
void reader_stop(struct reader *reader);
