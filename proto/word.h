/* A 16-byte word that processes share. The __sync builtin is inlined where C11 atomics of this size
 * would go to libatomic, whose locks are private to a process. */
#pragma once

#include <stdbool.h>

#include "proto/vocabulary.h"

typedef union {
    _Alignas(16) volatile uint128 bits;
    volatile uint64_t halves[2];
} shared_word;

/* An acquire load. */
static inline uint128 word_load(shared_word *word)
{
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
    /* Intel and AMD promise that this is atomic on every processor with AVX. */
    __extension__ uint64_t halves __attribute__((vector_size(16)));
    __asm__ volatile("movdqa %1, %0" : "=x"(halves) : "m"(word->bits) : "memory");
    return (uint128)halves[1] << 64 | halves[0];
#else
    return __sync_val_compare_and_swap(&word->bits, 0, 0);
#endif
}

/* Sequentially consistent. On failure `*expected` becomes what the word holds. */
static inline bool word_swap(shared_word *word, uint128 *expected, uint128 desired)
{
    if (__builtin_expect(__sync_bool_compare_and_swap(&word->bits, *expected, desired), 1))
        return true;
    *expected = word_load(word);
    return false;
}

static inline void word_store(shared_word *word, uint128 desired)
{
    for (uint128 seen = word_load(word); !word_swap(word, &seen, desired);)
        continue;
}

struct word_halves {
    uint64_t low, high;
};

static inline uint128 word_of_halves(struct word_halves halves)
{
    return (uint128)halves.high << 64 | halves.low;
}

/* These two are only for a word whose every change changes its low half. The halves that are loaded
 * may then be of different moments, but only if the low one is out of date, and so the swap fails.
 */
static inline struct word_halves word_load_halves(shared_word *word)
{
#ifdef __x86_64__
    uint64_t low = __atomic_load_n(&word->halves[0], __ATOMIC_ACQUIRE);
    return (struct word_halves){low, __atomic_load_n(&word->halves[1], __ATOMIC_ACQUIRE)};
#else
    uint128 bits = word_load(word);
    return (struct word_halves){(uint64_t)bits, (uint64_t)(bits >> 64)};
#endif
}

static inline bool word_swap_halves(shared_word *word, struct word_halves expected,
                                    struct word_halves desired)
{
#ifdef __x86_64__
    if (__builtin_expect(expected.high == desired.high, 1))
        return __sync_bool_compare_and_swap(&word->halves[0], expected.low, desired.low);
#endif
    return __sync_bool_compare_and_swap(&word->bits, word_of_halves(expected),
                                        word_of_halves(desired));
}
