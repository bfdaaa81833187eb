/* What the peers that take locks have in common. */
#pragma once

#define XXH_INLINE_ALL
#include <pthread.h>
#include <xxhash.h>

#include "tests/bench/contender.h"

static inline void share_mutex(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(mutex, &attributes);
}

static inline bool spend_locked(uint64_t *full_at_ns, uint64_t now_ns)
{
    uint64_t next = bucket_after(*full_at_ns, now_ns);
    if (next)
        *full_at_ns = next;
    return next;
}

typedef bool spend_on_key(unsigned tier, const char *key, size_t size, uint64_t now_ns);

/* A refusal does not undo the earlier tiers, which favours these peers. */
static inline bool check_each_tier(spend_on_key *spend, const struct arrival *arrival)
{
    uint64_t now_ns = monotonic_ns();
    return spend(0, "*", 1, now_ns) && spend(1, arrival->ip, arrival->ip_size, now_ns) &&
           spend(2, arrival->token, TOKEN_SIZE, now_ns) &&
           spend(3, arrival->user, arrival->user_size, now_ns) &&
           spend(4, arrival->channel, CHANNEL_SIZE, now_ns);
}
