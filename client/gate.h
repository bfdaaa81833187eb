/* A gate gives each thread that calls it a worker of its own, anew after a fork. */
#pragma once

#include "client/attachment.h"
#include "client/slotgate.h"

/* It lives in a page that a fork wipes, so a child finds it ownerless with no system call. */
struct gate_thread {
    struct worker worker;
    const void *_Atomic owner; /* the thread's gate_last */
    struct attachment *attachment;
    void *lock;
    int connection;
};

struct gate_cache {
    uint64_t gate_serial;
    struct gate_thread *thread;
};

/* Initial-exec is the kind of thread-local storage that costs no call. */
extern _Thread_local struct gate_cache gate_last __attribute__((tls_model("initial-exec")));

struct worker *gate_enter_slowly(slotgate *gate);

/* This thread's worker, if it is on the policy in force. Its time has not been read. */
ALWAYS_INLINE struct worker *gate_peek(slotgate *gate)
{
    /* A gate begins with its serial. */
    if (unlikely(gate_last.gate_serial != *(const uint64_t *)gate ||
                 atomic_load_explicit(&gate_last.thread->owner, memory_order_relaxed) !=
                     &gate_last))
        return NULL;
    struct worker *worker = &gate_last.thread->worker;
    uint32_t revision = atomic_load_explicit(&worker->header->revision, memory_order_acquire);
    return likely(revision == worker->revision) ? worker : NULL;
}

/* This thread's worker, on the policy in force and with the time read, or NULL with the error set.
 */
ALWAYS_INLINE struct worker *gate_enter(slotgate *gate)
{
    struct worker *worker = gate_peek(gate);
    return likely(worker && clock_extrapolate(&worker->clock, &worker->now))
               ? worker
               : gate_enter_slowly(gate);
}

/* As gate_enter, but on an old policy if the new one cannot be mapped: enough to end a lease. */
struct worker *gate_enter_for_lease(slotgate *gate);

const char *gate_socket_path(const slotgate *gate);
/* This thread's own descriptor for the socket, -1 when not connected. NULL with the error set. */
int *gate_connection(slotgate *gate);

/* For the daemon: a gate on files that may have no name yet, whose workers are wary. */
int gate_open_own(const char *path, const char *policy_path, const char *workers_path,
                  slotgate **gate);
struct attachment *gate_attachment(slotgate *gate);
