/* Under the ordinary policy, sched_setattr takes `runtime` as the length of the thread's slice. */
#include "daemon/ledger/time_slice.h"

#include <sched.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SHORTEST_SLICE_NS = 100000 };

/* The kernel's struct sched_attr, whose header clashes with the C library's. */
struct schedule {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime_ns, deadline_ns, period_ns;
};

void time_slice_shorten(void)
{
    struct schedule schedule = {0};
    if (syscall(SYS_sched_getattr, 0, &schedule, sizeof schedule, 0) != 0 ||
        schedule.policy != SCHED_OTHER)
        return;
    schedule.runtime_ns = SHORTEST_SLICE_NS;
    syscall(SYS_sched_setattr, 0, &schedule, 0);
}
