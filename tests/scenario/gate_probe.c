/* Uses a gate in two ways that the line-driven worker cannot, and prints how many calls passed:
 *   gate_probe threads KEYS   eight threads share the gate, and each asks once for every key
 *   gate_probe sealed KEYS    one thread asks for every key, with system calls forbidden */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <slotgate.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { THREADS = 8, EXIT_CANNOT_RUN = 77 };

static slotgate *gate;
static unsigned key_count;
static bool checks_first;
static atomic_uint admitted;
static volatile sig_atomic_t status_when_trapped = EXIT_CANNOT_RUN;

static void ask(unsigned number)
{
    char address[32];
    (void)snprintf(address, sizeof address, "10.0.%u.%u", number >> 8 & 255, number & 255);
    slotgate_text key = slotgate_string(address);
    slotgate_request request = {.ip = key, .token = key, .user = key, .input_tokens = 5};
    slotgate_usage usage = {.input_tokens = 1};
    slotgate_decision decision;
    slotgate_lease lease;
    if (checks_first && slotgate_check(gate, &request, &decision) != SLOTGATE_OK)
        return;
    if (slotgate_acquire(gate, &request, &decision, &lease) == SLOTGATE_OK &&
        slotgate_update(gate, &lease, &usage) == SLOTGATE_OK &&
        slotgate_settle(gate, &lease, &usage, 0) == SLOTGATE_OK)
        admitted++;
}

static void *ask_for_all(void *unused)
{
    for (unsigned number = 0; number < key_count; number++)
        ask(number);
    return unused;
}

static void run_threads(void)
{
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, ask_for_all, NULL) != 0)
            abort();
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

/* Not exit or _exit, in which a sanitizer would make calls of its own. */
static void leave(int descriptor, const char *label, unsigned number, int status)
{
    char line[64];
    int size = snprintf(line, sizeof line, "%s%u\n", label, number);
    syscall(SYS_write, descriptor, line, size);
    syscall(SYS_exit_group, status);
}

static void on_system_call(int number, siginfo_t *call, void *context)
{
    (void)number, (void)context;
    leave(STDERR_FILENO, "system call ", (unsigned)call->si_syscall, status_when_trapped);
}

static bool forbid_system_calls(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    struct sigaction action = {.sa_sigaction = on_system_call, .sa_flags = SA_SIGINFO};
    return sigaction(SIGSYS, &action, NULL) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

static int run_sealed(void)
{
    struct timespec now;
    checks_first = true;
    ask(0); /* a thread's first call attaches it */
    if (!forbid_system_calls())
        return EXIT_CANNOT_RUN;
    clock_gettime(CLOCK_MONOTONIC, &now);
    status_when_trapped = EXIT_FAILURE;
    ask_for_all(NULL);
    leave(STDOUT_FILENO, "", admitted, EXIT_SUCCESS);
    return EXIT_FAILURE;
}

int main(int count, char **words)
{
    if (count != 3 || slotgate_open(NULL, &gate) != SLOTGATE_OK)
        return EXIT_FAILURE;
    key_count = (unsigned)strtoul(words[2], NULL, 10);
    if (strcmp(words[1], "sealed") == 0)
        return run_sealed();
    run_threads();
    slotgate_close(gate);
    return printf("%u\n", admitted) < 0;
}
