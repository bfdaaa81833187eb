/* A copy of the ledger as of one moment, made beside the writer and with no lock that it needs. */
#pragma once

#include <glib.h>
#include <stdatomic.h>

/* Returns the descriptor of a file with no name, in the ledger's folder, or -1. It takes as long as
 * the ledger is large, and gives up once `stopping` is set. One thread may call it at a time. */
int snapshot_take(const char *ledger_path, const atomic_bool *stopping, GError **error);
