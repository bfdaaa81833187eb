/* Replaces an estimate with the real usage, within an open transaction. */
#pragma once

#include "daemon/ledger/books.h"

/* As ledger_settle_late. */
void late_settle(struct books *books, uint64_t segment, uint64_t serial,
                 const slotgate_usage *usage, struct outcome *outcome);
