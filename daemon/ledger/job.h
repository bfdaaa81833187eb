/* A job on its way from the loop, through the writer and perhaps the reader, and back. */
#pragma once

#include <stdalign.h>

#include "daemon/ledger/jobs.h"
#include "daemon/ledger/outcome.h"

enum job_kind {
    JOB_CONSUME,
    JOB_RUN,
    JOB_AWAIT_LEASE,
    JOB_SETTLE_LATE,
    JOB_STORE_CHANGE,
    JOB_FORGET,
    JOB_FIND_TOKEN,
    JOB_ASSIGN_TIER,
    JOB_STORE_EVENTS,
    JOB_CATCH_UP,
    /* The reader's. They pass through the writer first, so that they see what has just ended. */
    JOB_REPORT,
    JOB_EXPORT,
    JOB_AUDIT,
    JOB_EVENTS,
};

enum { JOB_ROOM_BYTES = 256 };

struct job {
    GList link; /* its place in whichever queue holds it */
    enum job_kind kind;
    int64_t submitted_us; /* monotonic */
    ledger_done *done;
    void *context;
    /* The copies that it points to: in `room`, which is enough for most consumes, or `owned`. */
    alignas(max_align_t) char room[JOB_ROOM_BYTES];
    size_t room_used;
    GSList *owned;

    union {
        struct {
            slotgate_request request;
            const struct key *token;
            uint64_t segment, serial;
            slotgate_usage usage;
        };
        struct ledger_change change;
        ledger_work *work;
        const char *hex_prefix;
        const struct ledger_tier *tier;
        struct event_batch batch;
        const struct event_query *event_query;
        const struct report_query *query; /* export and audit use only its page */
    };

    struct outcome outcome;
    struct ledger_answer answer; /* but for what the outcome and the page give */
    GArray *page;
    GStringChunk *strings;
};

static inline bool job_is_for_reader(const struct job *job)
{
    return job->kind >= JOB_REPORT;
}

/* Takes a queue of finished jobs from a thread, and leaves it empty. */
struct job_outlet {
    void (*take)(GQueue *jobs, void *context);
    void *context;
};

/* Appends all of `from` to `to`. */
void job_move_all(GQueue *to, GQueue *from);
/* A copy that lasts as long as the job. NULL gives NULL, and it ends in a zero byte. */
void *job_keep(struct job *job, const void *bytes, size_t size);
/* Calls back and frees it. */
void job_finish(struct job *job);

/* In ledger.c. */
void ledger_submit(struct ledger *ledger, struct job *job);
