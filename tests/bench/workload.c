/* Writes the requests in the order of their arrival, so that reading them misses no cache. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/bench/contender.h"

enum { CHANNELS = 8 };

/* Numbers that look random, and differ for different seeds. */
static uint64_t scramble(uint64_t seed)
{
    for (int round = 0; round < 3; round++) {
        seed = (seed + 1) * UINT64_C(0xd1342543de82ef95);
        seed ^= seed >> 32;
    }
    return seed;
}

/* An IPv6 caller has a /64 of its own, and a random interface in it. */
static int format_address(char *text, size_t room, unsigned number, bool ipv6)
{
    if (!ipv6)
        return snprintf(text, room, "100.%u.%u.%u", 64 + (number >> 16), number >> 8 & 255,
                        number & 255);
    uint64_t interface = scramble(number);
    return snprintf(text, room, "2001:db8:%x:%x:%x:%x:%x:%x", 0x1000 + (number >> 16),
                    number & 0xffff, (uint16_t)(interface >> 48), (uint16_t)(interface >> 32),
                    (uint16_t)(interface >> 16), (uint16_t)interface);
}

static void make_caller(struct arrival *caller, unsigned number, bool ipv6)
{
    char text[64];
    uint64_t seed = UINT64_C(3) * number;
    snprintf(text, sizeof text, "sk-%016" PRIx64 "%016" PRIx64 "%016" PRIx64, scramble(seed),
             scramble(seed + 1), scramble(seed + 2));
    memcpy(caller->token, text, TOKEN_SIZE);
    snprintf(text, sizeof text, "channel-%u", number % CHANNELS);
    memcpy(caller->channel, text, CHANNEL_SIZE);
    caller->user_size = (uint8_t)snprintf(text, sizeof text, "user-%u", number);
    memcpy(caller->user, text, sizeof caller->user);
    caller->ip_size = (uint8_t)format_address(text, sizeof text, number, ipv6);
    memcpy(caller->ip, text, sizeof caller->ip);
}

void workload_write(const char *path, size_t callers, size_t draws, bool ipv6)
{
    if (callers == 0)
        give_up(path, "no callers");
    struct arrival *arrivals = map_shared(path, (callers + draws) * sizeof *arrivals);
    for (size_t i = 0; i < callers; i++)
        make_caller(&arrivals[i], (unsigned)i, ipv6);
    for (size_t i = 0; i < draws; i++)
        arrivals[callers + i] = arrivals[scramble(i) % callers];
}
