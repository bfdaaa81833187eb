/* Steps through accesses to the segment, by page protection and the processor's trap flag. */
#include "tests/unit/stepper.h"

#ifdef __x86_64__

#include <signal.h>
#include <sys/mman.h>

#include "daemon/segment/state.h"
#include "tests/unit/rig.h"

enum { TRAP_FLAG = 0x100, PAGE_BYTES = 4096, OPEN_PAGES_MAX = 64 };

static void (*callback)(void);
static int protection;
static char *views[2];
static size_t view_bytes;
static char *open_pages[OPEN_PAGES_MAX];
static size_t open_count;

static bool is_in_a_view(const char *address)
{
    return (size_t)(address - views[0]) < view_bytes || (size_t)(address - views[1]) < view_bytes;
}

static void on_fault(int number, siginfo_t *fault, void *context)
{
    char *address = fault->si_addr;
    if (!is_in_a_view(address) || open_count == OPEN_PAGES_MAX) {
        (void)signal(number, SIG_DFL);
        return;
    }
    open_pages[open_count] = address - (uintptr_t)address % PAGE_BYTES;
    mprotect(open_pages[open_count++], PAGE_BYTES, PROT_READ | PROT_WRITE);
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] |= TRAP_FLAG;
}

static void on_trap(int number, siginfo_t *trap, void *context)
{
    (void)number, (void)trap;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
    while (open_count)
        mprotect(open_pages[--open_count], PAGE_BYTES, protection);
    callback();
}

static void protect_views(int how)
{
    for (size_t i = 0; i < G_N_ELEMENTS(views); i++)
        mprotect(views[i], view_bytes, how);
}

void stepper_start(void (*stepped)(void), bool reads_too)
{
    callback = stepped;
    protection = reads_too ? PROT_NONE : PROT_READ;
    views[0] = (char *)gate_attachment(rig.gate)->header;
    views[1] = (char *)rig.segment->header;
    view_bytes = segment_policy(rig.segment)->geometry.backed_bytes;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    protect_views(protection);
}

void stepper_stop(void)
{
    protect_views(PROT_READ | PROT_WRITE);
}

#endif
