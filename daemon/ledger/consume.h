/* Books usage that is reported after the fact, within an open transaction. */
#pragma once

#include "daemon/ledger/books.h"

/* As ledger_consume. */
void consume_book(struct books *books, const struct key_secret *secret,
                  const slotgate_request *request, const struct key *token,
                  const slotgate_usage *usage, struct outcome *outcome);
