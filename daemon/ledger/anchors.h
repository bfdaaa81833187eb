/* Keys' billing anniversaries as they are set now, by the keys' numbers. */
#pragma once

#include "daemon/ledger/database.h"
#include "daemon/segment/segment.h"

struct anchors;

/* For one transaction: it remembers what it has looked up. */
struct anchors *anchors_new(struct database *database, struct segment *segment);
/* Takes NULL. */
void anchors_free(struct anchors *anchors);
/* Unix time, or 0 for a key that has none. */
uint32_t anchors_find(struct anchors *anchors, int64_t key);
