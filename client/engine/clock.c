/* Reads and calibrates the clock. */
#include "client/engine/clock.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "proto/vocabulary.h"

enum {
    TRUSTED_NS = 100000,
    READING_CYCLES_MAX = 5000, /* a reading that took longer was interrupted */
    CALIBRATION_NS = 10000000,
    CALIBRATION_TRIES = 100,
};

static uint64_t read_ns(clockid_t id)
{
    struct timespec time;
    clock_gettime(id, &time);
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

static void read_small_file(const char *path, char *text, size_t room)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = file < 0 ? 0 : read(file, text, room - 1);
    text[size > 0 ? size : 0] = '\0';
    if (file >= 0)
        close(file);
}

/* A time namespace shifts the monotonic clock; taking that out makes containers agree. */
static uint64_t namespace_offset_ns(void)
{
    char text[128];
    read_small_file("/proc/self/timens_offsets", text, sizeof text);
    char *next = strstr(text, "monotonic");
    if (!next)
        return 0;
    uint64_t seconds = (uint64_t)strtoll(next + strlen("monotonic"), &next, 10);
    return seconds * NS_PER_SECOND + (uint64_t)strtoll(next, NULL, 10);
}

void clock_start(struct clock *clock, uint64_t ns_per_cycle)
{
    *clock = (struct clock){.ns_per_cycle = ns_per_cycle};
    clock->namespace_offset_ns = namespace_offset_ns();
}

uint64_t clock_renew(struct clock *clock)
{
    uint64_t before = clock_cycles();
    uint64_t unix_ns = read_ns(CLOCK_REALTIME);
    clock->base_ns = read_ns(CLOCK_MONOTONIC) - clock->namespace_offset_ns;
    clock->base_cycles = clock_cycles();
    clock->unix_offset_ns = unix_ns - clock->base_ns;
    bool usable = clock->ns_per_cycle && clock->base_cycles - before < READING_CYCLES_MAX;
    clock->trusted_cycles = usable ? ((uint64_t)TRUSTED_NS << 32) / clock->ns_per_cycle : 0;
    return clock->base_ns;
}

void clock_set(struct clock *clock, uint64_t now, uint64_t unix_ns)
{
    *clock = (struct clock){
        .base_ns = now, .trusted_cycles = UINT64_MAX, .unix_offset_ns = unix_ns - now};
}

static bool read_uninterrupted(struct clock *clock)
{
    *clock = (struct clock){.ns_per_cycle = 1};
    for (int tries = 0; tries < CALIBRATION_TRIES && !clock->trusted_cycles; tries++)
        clock_renew(clock);
    return clock->trusted_cycles;
}

uint64_t clock_calibrate(void)
{
    char source[32];
    read_small_file("/sys/devices/system/clocksource/clocksource0/current_clocksource", source,
                    sizeof source);
    struct clock first, second;
    if (strcmp(source, "tsc\n") != 0 || !read_uninterrupted(&first))
        return 0;
    for (struct timespec pause = {0, CALIBRATION_NS}; nanosleep(&pause, &pause) != 0;)
        continue;
    if (!read_uninterrupted(&second) || second.base_cycles == first.base_cycles)
        return 0;
    return (uint64_t)(((uint128)(second.base_ns - first.base_ns) << 32) /
                      (second.base_cycles - first.base_cycles));
}
