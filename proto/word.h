/* A 16-byte word that processes share. The __sync builtin is inlined where C11 atomics of this size
 * would go to libatomic, whose locks are private to a process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "proto/vocabulary.h"

typedef union {
    _Alignas(16) volatile uint128 bits;
    volatile uint64_t halves[2];
} shared_word;

/* ThreadSanitizer sees no assembly, and guards a word by a lock that a swap of half would pass. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define WORD_BY_X86
#endif

/* An acquire load. */
static inline uint128 word_load(shared_word *word)
{
#ifdef WORD_BY_X86
    /* Intel and AMD promise that this is atomic on every processor with AVX. */
    __extension__ uint64_t halves __attribute__((vector_size(16)));
    __asm__ volatile("movdqa %1, %0" : "=x"(halves) : "m"(word->bits) : "memory");
    return (uint128)halves[1] << 64 | halves[0];
#elif defined(__SANITIZE_THREAD__)
    return __atomic_load_n(&word->bits, __ATOMIC_ACQUIRE); /* a swap would hide races */
#else
    return __sync_val_compare_and_swap(&word->bits, 0, 0);
#endif
}

/* The high half alone, as part of the word. */
static inline uint128 word_load_high(shared_word *word)
{
#ifdef WORD_BY_X86
    return (uint128)__atomic_load_n(&word->halves[1], __ATOMIC_ACQUIRE) << 64;
#else
    return word_load(word) >> 64 << 64;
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
#ifdef WORD_BY_X86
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
#ifdef WORD_BY_X86
    if (__builtin_expect(expected.high == desired.high, 1))
        return __sync_bool_compare_and_swap(&word->halves[0], expected.low, desired.low);
#endif
    return __sync_bool_compare_and_swap(&word->bits, word_of_halves(expected),
                                        word_of_halves(desired));
}

/* As memcpy and memset, in relaxed steps of 8 bytes, for memory that another may be touching. */
typedef uint64_t __attribute__((may_alias)) any_half;

static inline void word_copy(void *to, const void *from, size_t size)
{
    for (size_t i = 0; i < size / sizeof(any_half); i++)
        __atomic_store_n((any_half *)to + i,
                         __atomic_load_n((const any_half *)from + i, __ATOMIC_RELAXED),
                         __ATOMIC_RELAXED);
}

static inline void word_clear(void *to, size_t size)
{
    for (size_t i = 0; i < size / sizeof(any_half); i++)
        __atomic_store_n((any_half *)to + i, 0, __ATOMIC_RELAXED);
}
