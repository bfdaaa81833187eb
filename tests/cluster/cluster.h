/* Hosts with real borrowers, and the network between them and Redis. */
#pragma once

#include "daemon/cluster/lending/borrower.h"
#include "tests/cluster/machine.h"

struct cluster;

struct host {
    struct cluster *cluster;
    struct machine machine;
    struct borrower *borrower; /* NULL while the daemon is stopped */
    char id[HOST_ID_SIZE];
    char *roster; /* as on its disk */

    unsigned connection; /* counts them, so that what was on its way over an old one is lost */
    bool is_connected, is_out;
    uint64_t cut_until, stopped_until;
    uint64_t wake_at, heard_until;
    GQueue sleepers;
};

/* The chances that the network fails. */
struct hazards {
    double lost_batch, lost_reply, stale_batch, lost_notice;
    uint64_t slow_ns; /* the most that is added to a delay */
};

struct cluster {
    struct host *hosts;
    unsigned host_count;
    struct config *config;
    struct hazards hazards;
    unsigned history; /* of Redis's data */
    bool is_closing;
    uint64_t troubled_at; /* when a host last lost its connection, or had none */
    /* Sees each batch that reaches Redis, and the notices that come of it. */
    void (*observer)(const struct batch *batch, const redisReply *notices, void *context);
    void *context;
};

/* Flushes Redis, and starts the hosts within a second. Wall clocks are up to `skew_ns` ahead. */
void cluster_open(struct cluster *cluster, unsigned host_count, struct config *config,
                  uint64_t unix_ns, uint64_t skew_ns);
/* Runs out what is pending. */
void cluster_close(struct cluster *cluster);
bool cluster_is_healthy(const struct cluster *cluster);
/* Each running daemon takes it up within a second, and a stopped one when it starts. */
void cluster_reload(struct cluster *cluster, struct config *config);
/* As a restart of Redis or a failover does. */
void cluster_change_history(struct cluster *cluster);

void host_cut_off(struct host *host, uint64_t span_ns);
/* Its workers go on. */
void host_stop_daemon(struct host *host, uint64_t span_ns, bool is_killed);
void host_reboot(struct host *host, uint64_t span_ns);

/* A worker that waits for an answer on a loan. */
struct sleeper {
    struct cell *loan;
    uint32_t answers;
    uint64_t until;
    void (*wake)(void *subject);
    void *subject;
};

void host_ring(struct host *host);
/* It is woken once, at the latest at its time. */
void host_add_sleeper(struct host *host, struct sleeper sleeper);
