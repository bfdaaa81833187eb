/* Waits on the header's bell. */
#include "daemon/segment/bell.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/segment/state.h"

struct bell {
    _Atomic uint32_t *word;
    void (*rung)(void *);
    void *context;
    GThread *thread;
    atomic_bool stopping;
};

/* The wait is bounded, since a worker could swallow the ring that stops it. */
static void *listen_for_rings(void *context)
{
    struct bell *bell = context;
    for (uint32_t heard = *bell->word; !bell->stopping;) {
        syscall(SYS_futex, bell->word, FUTEX_WAIT, heard, &(struct timespec){1, 0}, NULL, 0);
        heard = *bell->word;
        bell->rung(bell->context);
    }
    return NULL;
}

struct bell *bell_open(struct segment *segment, void (*rung)(void *), void *context)
{
    struct bell *bell = g_new(struct bell, 1);
    *bell = (struct bell){.word = &segment->header->bell, .rung = rung, .context = context};
    bell->thread = g_thread_new("bell", listen_for_rings, bell);
    return bell;
}

void bell_close(struct bell *bell)
{
    bell->stopping = true;
    ++*bell->word;
    syscall(SYS_futex, bell->word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    g_thread_join(bell->thread);
    g_free(bell);
}
