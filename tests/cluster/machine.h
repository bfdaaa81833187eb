/* A simulated computer: a real private segment, its clocks, and a ledger that outlives it. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/segment/state.h"

struct machine {
    struct segment *segment;
    struct config *config;
    struct key_secret secret;
    uint64_t uptime_ns; /* at time 0 */
    uint64_t unix_ns;   /* likewise */
    unsigned boots;     /* leases of an earlier boot are gone */
    GArray *totals;     /* the ledger */
};

/* For config_unref. */
struct config *machine_read_config(const char *text);

void machine_open(struct machine *machine, struct config *config, uint64_t unix_ns);
void machine_close(struct machine *machine);
void machine_reload(struct machine *machine, struct config *config);
/* A new segment, with the quotas' usage from the ledger. */
void machine_reboot(struct machine *machine);

/* Brings its clocks to the simulation's time. Call it before any use of the segment. */
slotgate *machine_enter(struct machine *machine);
/* A round of the keeper's work, and of the ledger's. */
void machine_keep_up(struct machine *machine);
