/* A real redis-server, which runs the lending script in virtual time. A failure of it is fatal. */
#pragma once

#include "daemon/cluster/lending/wire.h"

struct store_load {
    uint64_t commands, counters, notices;
    double cpu_seconds; /* the server's, all told */
};

void store_start(void);
void store_stop(void);

/* Gives the script's reply, and then a list of the notices that it has published. */
redisReply *store_run(const struct batch *batch, const char *id, const char *roster);
/* Since the start. */
struct store_load store_load(void);

void store_flush(void);
void store_take_snapshot(void);
void store_restore_snapshot(void);
long long store_keys_without_ttl(void);
