/* What the benchmark times: Slotgate, the floor and the peers, each over the same arrivals. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

enum { TOKEN_SIZE = 51, CHANNEL_SIZE = 9, TIERS = 5 };

/* One request. The texts do not end in a zero. */
struct arrival {
    char token[TOKEN_SIZE], channel[CHANNEL_SIZE], user[12], ip[39];
    uint8_t user_size, ip_size;
};

struct setting {
    const char *place; /* the server's socket, or a file to share between workers */
    size_t callers;
    unsigned worker; /* from 0. No worker is timed until all have opened. */
};

struct tally {
    size_t expected;     /* calls that ended as they should */
    uint64_t longest_ns; /* only where each call is timed */
};

/* A table of these ends with an empty row. */
struct contender {
    const char *name;
    void (*open)(const struct setting *setting);
    struct tally (*run)(const struct arrival *arrivals, size_t count);
};

extern const struct contender floor_contenders[], table_contenders[], tree_contenders[],
    redis_contenders[], gate_contenders[];

/* Defines run_CALL, a loop around `bool CALL(const struct arrival *)` with no indirect call. */
#define DEFINE_RUN(call)                                                                           \
    static struct tally run_##call(const struct arrival *arrivals, size_t count)                   \
    {                                                                                              \
        struct tally tally = {0};                                                                  \
        for (size_t i = 0; i < count; i++)                                                         \
            tally.expected += call(&arrivals[i]);                                                  \
        return tally;                                                                              \
    }

static inline uint64_t monotonic_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* The floor's and the peers' token bucket: a request a nanosecond, with a second of burst. Returns
 * the bucket's next value, or 0 to refuse. */
static inline uint64_t bucket_after(uint64_t full_at_ns, uint64_t now_ns)
{
    uint64_t next_ns = (full_at_ns > now_ns ? full_at_ns : now_ns) + 1;
    return next_ns - now_ns <= 1000000000 ? next_ns : 0;
}

static inline size_t power_of_two_from(size_t least)
{
    size_t size = 1;
    while (size < least)
        size *= 2;
    return size;
}

_Noreturn void give_up(const char *what, const char *why);
/* Maps a file that workers share, making it if need be. */
void *map_shared(const char *path, size_t size);
/* Every caller once, in order, and then `draws` of them at random. */
void workload_write(const char *path, size_t callers, size_t draws, bool ipv6);
