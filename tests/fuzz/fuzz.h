/* Lets each file add its targets to the one fuzzer, which tests/fuzz/run starts in a scratch
 * folder.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "client/slotgate.h"

#define FUZZ_CONFIG "slotgate.conf"

struct target {
    const char *name;
    /* The input has no zero after it, so that a read past its end is caught. */
    void (*run)(slotgate_text input);
    void (*set_up)(void);
    void (*tear_down)(void);
    /* Changes the bytes in place, and returns their new size. NULL leaves it to libFuzzer. */
    size_t (*mutate)(uint8_t *bytes, size_t size, size_t room, GRand *random);
};

void fuzz_register(const struct target *target);

/* TARGET(amount, .run = run); */
#define TARGET(word, ...)                                                                          \
    __attribute__((constructor)) static void register_##word(void)                                 \
    {                                                                                              \
        static const struct target target = {#word, __VA_ARGS__};                                  \
        fuzz_register(&target);                                                                    \
    }                                                                                              \
    struct target

G_GNUC_NORETURN void fuzz_fail(const char *place, const char *what);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(G_STRLOC, #condition))
/* For a call that sets the variable `error`. */
#define SUCCEED(call) ((call) ? (void)0 : fuzz_fail(G_STRLOC, error->message))

/* Returns `path`. */
const char *fuzz_write(const char *path, slotgate_text contents);
/* Takes the input's next line. Once there are no more, it is left out. */
slotgate_text fuzz_take_line(slotgate_text *input);
/* In any letter case. */
bool fuzz_mentions(slotgate_text input, const char *word);

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);
