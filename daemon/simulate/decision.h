/* Prints a replayed row's decision, for programs. */
#pragma once

#include "daemon/simulate/trace.h"

/* One line of JSON, with the fields of `slotgate check --json` after the row's number and time. */
void decision_print(const struct trace_row *row, const slotgate_decision *decision);
