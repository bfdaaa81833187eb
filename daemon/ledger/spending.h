/* Tokens and cost by model and by channel since the daemon started, for the metrics. Callers choose
 * the names, so only the first so many get a sum of their own. */
#pragma once

#include "proto/key.h"

struct ledger;
struct spending;

struct spent {
    uint64_t input_tokens, output_tokens, cost_nanodollars;
};

struct spending *spending_new(void);
void spending_free(struct spending *spending);

/* For the writer. `tier` is the models' or the channels'. `key` is NULL if none was named. */
void spending_add(struct spending *spending, enum tier tier, const struct key *key, bool priced,
                  const struct spent *spent);
/* Ends each transaction: what was added since the last counts only if this one committed. */
void spending_end(struct spending *spending, bool committed);

struct spending *ledger_spending(struct ledger *ledger);

/* `name` is empty for usage that named none, and NULL for all the names that found no room. */
typedef void spending_visitor(enum tier tier, const struct key_name *name,
                              const struct spent *spent, void *context);

/* Any thread may call. */
void spending_visit(struct spending *spending, spending_visitor *visit, void *context);
