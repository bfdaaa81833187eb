/* One run of the lending script for another thread, which waits for it. */
#pragma once

#include "daemon/cluster/lending/lending.h"
#include "daemon/cluster/lending/wire.h"

/* It speaks as the host `id`, or with NULL as this one. The receipt has no roster. */
bool lending_inquire(struct lending *lending, const char *id, const struct batch *batch,
                     struct receipt *receipt, GError **error);
