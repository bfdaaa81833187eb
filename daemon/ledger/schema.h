/* The ledger's tables, and the steps that bring an older file up to them. */
#pragma once

#include "daemon/ledger/database.h"

/* Opens the file, or ":memory:", for writing. It changes nothing in a file that it refuses. */
struct database *schema_open(const char *path, GError **error);
