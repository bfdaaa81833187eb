/* Loaded into slotgated with LD_PRELOAD. It keeps the longest processor time of one turn of the
 * loop, in nanoseconds, in the file that $SLOTGATE_PAUSES names. */
#include <dlfcn.h>
#include <ev.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

static _Atomic uint64_t *longest_ns;

static uint64_t thread_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void time_turn(struct ev_loop *loop)
{
    uint64_t began_ns = thread_ns();
    ev_invoke_pending(loop);
    uint64_t took_ns = thread_ns() - began_ns;
    if (took_ns > *longest_ns)
        *longest_ns = took_ns;
}

__attribute__((visibility("default"))) int ev_run(struct ev_loop *loop, int flags)
{
    int (*run)(struct ev_loop *, int) = dlsym(RTLD_NEXT, "ev_run");
    const char *path = getenv("SLOTGATE_PAUSES");
    longest_ns = mmap(NULL, sizeof *longest_ns, PROT_READ | PROT_WRITE, MAP_SHARED,
                      path ? open(path, O_RDWR | O_CLOEXEC) : -1, 0);
    if (longest_ns == MAP_FAILED)
        abort();
    ev_set_invoke_pending_cb(loop, time_turn);
    return run(loop, flags);
}
