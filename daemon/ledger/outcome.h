/* How a job went. */
#pragma once

#include "daemon/ledger/ledger.h"

/* The fields are those of struct ledger_answer. */
struct outcome {
    int result;
    bool repeated;
    bool in_segment; /* its usage stays counted, and is booked later, even if this commit fails */
    char message[LEDGER_MESSAGE_SIZE];
};

__attribute__((format(printf, 3, 4))) static inline void
outcome_fail(struct outcome *outcome, int result, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(outcome->message, sizeof outcome->message, format, arguments);
    va_end(arguments);
    outcome->result = result;
    outcome->repeated = false;
}
