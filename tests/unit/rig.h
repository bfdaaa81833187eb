/* A real segment in virtual time, with the test as its keeper and its ledger. */
#pragma once

#include "daemon/segment/harvest.h"
#include "daemon/segment/inspect.h"
#include "tests/unit/suite.h"

#define MS NS_PER_MS
#define SECOND NS_PER_SECOND
#define DAY (86400 * NS_PER_SECOND)
#define TEXT(literal)                                                                              \
    {                                                                                              \
        (literal), sizeof(literal) - 1                                                             \
    }
#define REQUEST(...) (&(slotgate_request){__VA_ARGS__})
#define TOKENS(count) (&(slotgate_usage){.input_tokens = (count)})

struct rig {
    struct segment *segment;
    slotgate *gate; /* a worker's, not the daemon's */
    uint64_t now, unix_ns;
    bool is_never_express;
    slotgate_decision decision;
    struct {
        uint64_t leases, estimated, tokens;
        uint64_t charged[SPILL_COUNT]; /* to quotas, by purse */
    } booked;
};

extern struct rig rig;

/* Gives each test of the case a rig. */
void rig_add_to(TCase *tests);
/* Takes a config with ' for ". The wall clock starts at 2027-01-15 12:00 UTC. */
void rig_start(const char *config);
void rig_reload(const char *config);
/* Restarts as a daemon of another layout. The old segment is emptied when the keeper next runs. */
void rig_move(const char *config);
void rig_stop(void);

/* Brings this thread's clocks to the rig's. A new process or thread calls it first. */
void rig_set_clocks(void);
void rig_advance(uint64_t ns);

int rig_check(const slotgate_request *request);
int rig_acquire(const slotgate_request *request, slotgate_lease *lease);
/* How many of these checks pass. */
unsigned rig_admitted(const slotgate_request *request, unsigned count);
/* Lets the keeper do all that it would, with the clocks a third of a second on, and books. */
void rig_tend(void);
/* Two whole passes over a tier, as when room is short. */
void rig_sweep(enum tier tier);
struct limit_state rig_limit(enum tier tier, const char *key, size_t index);
struct segment_statistics rig_statistics(void);
/* How many seeds a seeded test runs: `usual`, times $SLOTGATE_EFFORT. */
unsigned rig_effort(unsigned usual);
