/* The time that all processes of a host share: its monotonic clock, in nanoseconds. Between two
 * readings at most 100 microseconds apart, a thread goes by the CPU's cycle counter. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct clock {
    uint64_t base_cycles, base_ns;
    uint64_t trusted_cycles; /* how far past the base the counter may be followed */
    uint64_t ns_per_cycle;   /* times 2^32 */
    uint64_t unix_offset_ns;
    uint64_t namespace_offset_ns;
};

static inline uint64_t clock_cycles(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}

/* Fails when the reading has to be renewed. */
static inline bool clock_extrapolate(const struct clock *clock, uint64_t *now)
{
    uint64_t cycles = clock_cycles() - clock->base_cycles;
    *now = clock->base_ns + (cycles * clock->ns_per_cycle >> 32);
    return cycles < clock->trusted_cycles;
}

void clock_start(struct clock *clock, uint64_t ns_per_cycle);
uint64_t clock_renew(struct clock *clock);
/* Stops the clock at these readings, for a simulation. */
void clock_set(struct clock *clock, uint64_t now, uint64_t unix_ns);
/* Times the cycle counter. Returns 0 where the kernel itself does not go by it. */
uint64_t clock_calibrate(void);
