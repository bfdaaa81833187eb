/* The alerts' side of the ledger: changes gather on the loop, and go to the writer in batches. */
#pragma once

#include "daemon/ledger/database.h"
#include "daemon/ledger/ledger.h"

struct store;

struct store *store_open(struct ledger *ledger);
/* Hands what is left to the ledger, which must close afterwards. */
void store_close(struct store *store);

/* As database_change, but later. It copies the parameters. */
void store_change(struct store *store, const char *sql, const struct parameter *parameters);
/* Sends the changes so far as one transaction, unless the last is still on its way. */
void store_flush(struct store *store);

/* A ticket stands for every change so far. */
uint64_t store_ticket(const struct store *store);
bool store_has_saved(const struct store *store, uint64_t ticket);
