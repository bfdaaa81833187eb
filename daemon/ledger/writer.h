/* The thread that writes the books: it commits ended leases and waiting jobs together. */
#pragma once

#include "daemon/ledger/database.h"
#include "daemon/ledger/feed.h"
#include "daemon/ledger/job.h"
#include "daemon/ledger/spending.h"

struct writer;

struct writer_settings {
    GBytes *zone; /* a struct zone's bytes */
    uint64_t detail_seconds;
};

/* It has the database to itself until it stops. Reader's jobs go to the outlet unanswered. */
struct writer *writer_start(struct database *database, struct segment *segment,
                            const struct key_secret *secret, struct writer_settings settings,
                            struct job_outlet outlet, struct feed *feed);
void writer_configure(struct writer *writer, struct writer_settings settings);
void writer_submit(struct writer *writer, struct job *job);
/* All but `jobs_waiting`. */
struct spending *writer_spending(struct writer *writer);
void writer_health(struct writer *writer, struct ledger_health *health);
/* Finishes the jobs, books what is waiting, and frees the writer. */
void writer_stop(struct writer *writer);
