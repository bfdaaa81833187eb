/* Lets a thread other than the loop's ask something of the ledger, and wait for the answer. */
#pragma once

#include "daemon/call/call.h"
#include "daemon/ledger/jobs.h"

/* Each is the ledger's job of that name, and `argument` is what the job takes. */
enum books_job {
    BOOKS_STORE_CHANGE,
    BOOKS_FORGET,
    BOOKS_FIND_TOKEN,
    BOOKS_ASSIGN_TIER,
    BOOKS_CATCH_UP,
    BOOKS_EVENTS,
    BOOKS_REPORT,
    BOOKS_EXPORT,
    BOOKS_AUDIT
};

/* If the job succeeds, `take` (unless NULL) is given the answer, on the loop. */
bool books_ask(const struct services *services, enum books_job job, const void *argument,
               ledger_done *take, void *context, GError **error);
/* The protocol's error for an answer, or NULL if it is a success. */
GError *books_error(const struct ledger_answer *answer);
