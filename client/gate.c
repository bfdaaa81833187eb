/* Opens and closes gates, and keeps their threads attached. */
#include "client/gate.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "client/error.h"
#include "client/exchange.h"

#define PROBE_INTERVAL_NS NS_PER_SECOND
/* A daemon that is moving the segment, and has been silent for this long, is given up on. */
#define MOVE_SILENCE_NS NS_PER_SECOND
#define MOVE_POLL_NS 200000
enum { OPENING_TRIES = 50 };

struct thread_link {
    struct gate_thread *thread;
    struct thread_link *next;
};

/* No lock guards it, so a fork can leave none held. */
struct slotgate {
    uint64_t serial;
    struct attachment *_Atomic attachment;
    struct thread_link *_Atomic threads;
    pthread_key_t thread_key;
    char socket_path[];
};

_Thread_local struct gate_cache gate_last __attribute__((tls_model("initial-exec")));

/* The worker stays attached for the next thread, since leases that it opened may be in use. */
static void release_thread(void *thread)
{
    const void *self = &gate_last;
    gate_last.gate_serial = 0;
    atomic_compare_exchange_strong(&((struct gate_thread *)thread)->owner, &self, NULL);
}

static struct gate_thread *add_thread(slotgate *gate)
{
    struct thread_link *link = malloc(sizeof *link);
    struct gate_thread *thread =
        mmap(NULL, sizeof *thread, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!link || thread == MAP_FAILED || madvise(thread, sizeof *thread, MADV_WIPEONFORK) != 0) {
        error_set(SLOTGATE_ERROR_SYSTEM, "cannot map a page for this thread: %m");
        if (thread != MAP_FAILED)
            munmap(thread, sizeof *thread);
        free(link);
        return NULL;
    }
    thread->owner = &gate_last;
    *link = (struct thread_link){thread, atomic_load(&gate->threads)};
    while (!atomic_compare_exchange_weak(&gate->threads, &link->next, link))
        continue;
    return thread;
}

static struct gate_thread *own_thread(slotgate *gate)
{
    struct gate_thread *thread = pthread_getspecific(gate->thread_key);
    if (thread && atomic_load(&thread->owner) == &gate_last)
        return thread;
    struct thread_link *link = atomic_load(&gate->threads);
    for (const void *none = NULL;
         link && !atomic_compare_exchange_strong(&link->thread->owner, &none, &gate_last);
         none = NULL)
        link = link->next;
    thread = link ? link->thread : add_thread(gate);
    pthread_setspecific(gate->thread_key, thread);
    return thread;
}

static void detach(struct gate_thread *thread)
{
    if (!thread->attachment)
        return;
    attachment_leave(&thread->worker, thread->lock);
    if (thread->connection >= 0)
        close(thread->connection);
    thread->attachment = NULL;
}

static bool attach(slotgate *gate, struct gate_thread *thread)
{
    struct attachment *attachment = atomic_load(&gate->attachment);
    if (thread->attachment == attachment)
        return attachment_refresh(attachment, &thread->worker) == 0;
    if (thread->attachment && thread->attachment->segment_id == attachment->segment_id) {
        bool has_followed = attachment_follow(attachment, &thread->worker) == 0;
        thread->attachment = has_followed ? attachment : thread->attachment;
        return has_followed;
    }
    detach(thread);
    if (attachment_join(attachment, &thread->worker, &thread->lock) < 0)
        return false;
    thread->attachment = attachment;
    thread->connection = -1;
    return true;
}

/* Without this, workers would go on counting in a segment that someone has removed. */
static bool follow_new_segment(slotgate *gate)
{
    struct attachment *older = atomic_load(&gate->attachment), *newer;
    if (!attachment_is_replaced(older, gate->socket_path) ||
        attachment_open(gate->socket_path, &newer) < 0)
        return false;
    newer->older = older;
    if (!atomic_compare_exchange_strong(&gate->attachment, &older, newer))
        attachment_close(newer);
    return true;
}

static bool is_time_to_probe(struct gate_thread *thread)
{
    struct worker *worker = &thread->worker;
    worker_read_clock(worker);
    if (!worker_is_due_to_probe(worker))
        return false;
    worker->probe_at = worker->now + PROBE_INTERVAL_NS;
    return true;
}

static void pause_for_move(void)
{
    nanosleep(&(struct timespec){0, MOVE_POLL_NS}, NULL);
}

/* Waits while a daemon moves the segment. If that daemon is lost before it has sent the workers
 * across, they open the old segment again; if just after, they must wait for the next one. */
static bool wait_out_move(slotgate *gate)
{
    struct clock clock;
    clock_start(&clock, 0);
    for (;; pause_for_move()) {
        struct attachment *attachment = atomic_load(&gate->attachment);
        struct segment_header *header = attachment->header;
        uint32_t stage = atomic_load(&header->move_stage);
        if (stage == MOVE_NONE)
            return true;
        if ((stage == MOVE_DONE && follow_new_segment(gate)) ||
            attachment != atomic_load(&gate->attachment) ||
            clock_renew(&clock) - atomic_load(&header->heartbeat_ns) + MOVE_SILENCE_NS <
                2 * MOVE_SILENCE_NS)
            continue;
        if (stage == MOVE_DONE)
            return !error_set(SLOTGATE_ERROR_NO_SEGMENT,
                              "%s is being moved; start slotgated to finish that",
                              attachment->path);
        atomic_compare_exchange_strong(&header->move_stage, &stage, MOVE_NONE);
    }
}

static bool is_moving(slotgate *gate)
{
    const struct attachment *attachment = atomic_load(&gate->attachment);
    return !attachment->in_daemon && atomic_load(&attachment->header->move_stage) != MOVE_NONE;
}

static bool attach_to_newest(slotgate *gate, struct gate_thread *thread)
{
    bool attached = attach(gate, thread);
    if ((attached && !is_time_to_probe(thread)) || !follow_new_segment(gate))
        return attached;
    if (!attach(gate, thread))
        return false;
    worker_read_clock(&thread->worker);
    return true;
}

struct worker *gate_enter_slowly(slotgate *gate)
{
    gate_last.gate_serial = 0;
    struct gate_thread *thread = own_thread(gate);
    bool attached;
    do {
        if (!thread || (is_moving(gate) && !wait_out_move(gate)))
            return NULL;
        attached = attach_to_newest(gate, thread);
    } while (is_moving(gate));
    if (!attached)
        return NULL;
    /* After a move that was given up. */
    uint32_t none = 0;
    if (!thread->worker.wary && !atomic_load(&thread->worker.header->revision))
        atomic_compare_exchange_strong(&thread->worker.header->revision, &none,
                                       thread->worker.revision);
    gate_last = (struct gate_cache){gate->serial, thread};
    return &thread->worker;
}

struct worker *gate_enter_for_lease(slotgate *gate)
{
    struct worker *worker = gate_enter(gate);
    if (likely(worker && !worker_is_sealed_out(worker)) || (worker = gate_enter_slowly(gate)))
        return worker;
    struct gate_thread *thread = own_thread(gate);
    if (!thread || !thread->attachment || worker_is_sealed_out(&thread->worker))
        return NULL;
    worker_read_clock(&thread->worker);
    return &thread->worker;
}

static int open_on(struct attachment *attachment, const char *socket_path, slotgate **result)
{
    static _Atomic uint64_t gates_opened;
    slotgate *gate = calloc(1, sizeof *gate + strlen(socket_path) + 1);
    if (!gate || pthread_key_create(&gate->thread_key, release_thread) != 0) {
        free(gate);
        attachment_close(attachment);
        return error_set(SLOTGATE_ERROR_SYSTEM, "out of memory, or too many gates are open");
    }
    gate->serial = ++gates_opened;
    gate->attachment = attachment;
    memcpy(gate->socket_path, socket_path, strlen(socket_path) + 1);
    *result = gate;
    return 0;
}

int slotgate_open(const char *socket_path, slotgate **gate)
{
    struct attachment *attachment;
    *gate = NULL;
    socket_path = exchange_socket_path(socket_path);
    /* The process may change its folder later. */
    char folder[PATH_MAX], absolute[2 * PATH_MAX];
    if (socket_path[0] != '/' && getcwd(folder, sizeof folder) &&
        snprintf(absolute, sizeof absolute, "%s/%s", folder, socket_path) > 0)
        socket_path = absolute;
    int result = attachment_open(socket_path, &attachment);
    for (int tries = 0; result == ATTACHMENT_IN_FLUX && tries < OPENING_TRIES; tries++) {
        pause_for_move();
        result = attachment_open(socket_path, &attachment);
    }
    result = result == ATTACHMENT_IN_FLUX ? SLOTGATE_ERROR_NO_SEGMENT : result;
    return result < 0 ? result : open_on(attachment, socket_path, gate);
}

int gate_open_own(const char *path, const char *policy_path, const char *workers_path,
                  slotgate **gate)
{
    struct attachment *attachment;
    int result = attachment_open_own(path, policy_path, workers_path, &attachment);
    return result < 0 ? result : open_on(attachment, "", gate);
}

void slotgate_close(slotgate *gate)
{
    if (!gate)
        return;
    pthread_key_delete(gate->thread_key);
    for (struct thread_link *link = gate->threads, *next; link; link = next) {
        next = link->next;
        detach(link->thread);
        munmap(link->thread, sizeof *link->thread);
        free(link);
    }
    for (struct attachment *attachment = gate->attachment, *older; attachment; attachment = older) {
        older = attachment->older;
        attachment_close(attachment);
    }
    free(gate);
}

const char *gate_socket_path(const slotgate *gate)
{
    return gate->socket_path;
}

int *gate_connection(slotgate *gate)
{
    return gate_enter(gate) ? &gate_last.thread->connection : NULL;
}

struct attachment *gate_attachment(slotgate *gate)
{
    return atomic_load(&gate->attachment);
}
