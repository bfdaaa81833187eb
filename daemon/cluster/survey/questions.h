/* Both ends of each question that hosts ask one another. None of these is for the loop. */
#pragma once

#include "daemon/call/call.h"
#include "daemon/cluster/survey/survey.pb-c.h"
#include "daemon/ledger/jobs.h"

/* The question may hold anything. The call only lends its services and its memory. */
typedef bool question_answerer(struct call *call, const Survey__Question *question,
                               Survey__Answer *answer, GError **error);

question_answerer answer_report, answer_key, answer_tier, answer_token_digits;

/* As ledger_report, for all hosts: calls `take`, and then returns the page's `cluster`, or fails. A
 * page is empty while the hosts are still answering. */
Slotgate__Coverage *ask_report(struct call *call, const struct report_query *query,
                               ledger_done *take, void *context, GError **error);
Slotgate__KeyUsage *ask_key(struct call *call, const struct key *key);
bool ask_tier(struct call *call, enum tier tier, uint64_t cursor, Slotgate__KeyUsageList *list,
              GError **error);
/* Visits a token of each other host whose SHA-256 begins so, and returns whether a host has
 * several. The digits go through Redis, so they must not be a token's text. */
bool ask_token_digits(struct call *call, const char *digits,
                      void (*visit)(const struct key *, void *), void *context);

/* A key as it travels, and back. A token comes back with tag 0. */
Survey__Key *question_write_key(struct call *call, const struct key *key);
bool question_read_key(const struct services *services, const Survey__Key *given, struct key *key);
