/* One worker of the benchmark, which tests/bench/run starts and paces.
 *
 *   contender workload FILE CALLERS DRAWS ipv4|ipv6     writes the arrivals
 *   contender NAME FILE CALLERS PLACE WORKER            says "ready", and then
 *
 * for each line "FIRST COUNT START_NS" it waits for that time, makes COUNT calls from arrival
 * FIRST, and answers "BEGAN_NS ENDED_NS CPU_NS EXPECTED LONGEST_NS SLEEPS". */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/bench/contender.h"

void give_up(const char *what, const char *why)
{
    fprintf(stderr, "contender: %s: %s\n", what, why);
    exit(1);
}

void *map_shared(const char *path, size_t size)
{
    int file = open(path, O_RDWR | O_CREAT, 0600);
    if (file < 0 || (errno = posix_fallocate(file, 0, (off_t)size)) != 0)
        give_up(path, strerror(errno));
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    if (memory == MAP_FAILED)
        give_up(path, strerror(errno));
    close(file);
    return memory;
}

static const struct contender *find_contender(const char *name)
{
    static const struct contender *const tables[] = {
        floor_contenders, table_contenders, tree_contenders, redis_contenders, gate_contenders};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        for (const struct contender *contender = tables[i]; contender->name; contender++)
            if (strcmp(contender->name, name) == 0)
                return contender;
    give_up(name, "no such contender");
}

static const struct arrival *map_arrivals(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        give_up(path, strerror(errno));
    return map_shared(path, (size_t)status.st_size);
}

static long sleeps_so_far(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
}

static uint64_t cpu_ns(void)
{
    return (uint64_t)clock() * (1000000000 / CLOCKS_PER_SEC);
}

static void run_pass(const struct contender *contender, const struct arrival *arrivals, char *line)
{
    size_t first = strtoull(line, &line, 10), count = strtoull(line, &line, 10);
    uint64_t start_ns = strtoull(line, &line, 10);
    struct timespec start = {(time_t)(start_ns / 1000000000), (long)(start_ns % 1000000000)};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &start, NULL);

    long sleeps = sleeps_so_far();
    uint64_t cpu_before_ns = cpu_ns(), began_ns = monotonic_ns();
    struct tally tally = contender->run(arrivals + first, count);
    uint64_t ended_ns = monotonic_ns();
    printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %zu %" PRIu64 " %ld\n", began_ns, ended_ns,
           cpu_ns() - cpu_before_ns, tally.expected, tally.longest_ns, sleeps_so_far() - sleeps);
}

int main(int argc, char **argv)
{
    if (argc != 6)
        give_up("usage", "run `make bench`");
    size_t callers = strtoull(argv[3], NULL, 10);
    if (strcmp(argv[1], "workload") == 0) {
        workload_write(argv[2], callers, strtoull(argv[4], NULL, 10), strcmp(argv[5], "ipv6") == 0);
        return 0;
    }
    const struct contender *contender = find_contender(argv[1]);
    const struct arrival *arrivals = map_arrivals(argv[2]);
    contender->open(&(struct setting){argv[4], callers, (unsigned)strtoul(argv[5], NULL, 10)});
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char line[100]; fgets(line, sizeof line, stdin);)
        run_pass(contender, arrivals, line);
    return 0;
}
