/* Admin changes: the overrides in force, and the audit trail of how they came about. */
#pragma once

#include "daemon/ledger/books.h"
#include "daemon/ledger/jobs.h"

/* As ledger_store_change and ledger_forget, within an open transaction. */
void changes_store(struct books *books, const struct ledger_change *change,
                   struct outcome *outcome);
void changes_forget(struct books *books, const struct ledger_change *change,
                    struct outcome *outcome);
/* Only the audit entry, unless one has its id. */
void changes_add_entry(struct books *books, const struct ledger_change *change, int64_t at_ms);

bool changes_load(struct database *database,
                  bool (*visit)(const struct ledger_override *, void *, GError **), void *context,
                  GError **error);
/* As items_export, for struct audit_entry. Their text is kept in `strings`. */
bool changes_audit(struct database *database, const struct page_query *query, GArray *entries,
                   GStringChunk *strings, uint64_t *cursor);
