/* Keys' billing periods: the periods of each one's longest quota, as the totals record them. */
#pragma once

#include "daemon/ledger/items.h"

struct periods;

struct billed_period {
    struct span span, uncut; /* a change of plan cuts the first */
    uint32_t first_used_at;
    enum period length;
};

/* For every key of the tier, or with `key` not 0 for that one, within the selection's times. */
struct periods *periods_load(struct database *database, const struct selection *selection,
                             enum tier tier, int64_t key);
/* Takes NULL. */
void periods_free(struct periods *periods);
/* The key's period that holds `at`, or NULL. */
const struct billed_period *periods_find(const struct periods *periods, int64_t key, uint32_t at);
