/* Prints a replayed row's decision, for programs. */
#pragma once

#include "daemon/simulate/trace.h"

/* One line of JSON, with the row's number and time, and fields as in `slotgate check --json`. */
void decision_print(const struct trace_row *row, const slotgate_decision *decision);
