/* A 16-byte word that processes share. The __sync builtin is inlined where C11 atomics of this size
 * would go to libatomic, whose locks are private to a process. */
#pragma once

#include <stdbool.h>

#include "proto/vocabulary.h"

typedef struct {
    _Alignas(16) volatile uint128 bits;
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
