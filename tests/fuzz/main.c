/* Hands libFuzzer's calls to the target that $SLOTGATE_FUZZ names. */
#include <fcntl.h>
#include <locale.h>
#include <sanitizer/common_interface_defs.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"

static const struct target *chosen;

void fuzz_register(const struct target *target)
{
    if (g_strcmp0(target->name, g_getenv("SLOTGATE_FUZZ")) == 0)
        chosen = target;
}

/* Not to stderr, which is closed so as to drop the daemon's log. */
void fuzz_fail(const char *place, const char *what)
{
    __sanitizer_report_error_summary(g_strdup_printf("%s: failed: %s", place, what));
    abort();
}

const char *fuzz_write(const char *path, slotgate_text contents)
{
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    REQUIRE(write(file, contents.data, contents.size) == (ssize_t)contents.size);
    REQUIRE(ftruncate(file, (off_t)contents.size) == 0 && close(file) == 0);
    return path;
}

slotgate_text fuzz_take_line(slotgate_text *input)
{
    slotgate_text line = *input;
    const char *end = line.size ? memchr(line.data, '\n', line.size) : NULL;
    line.size = end ? (size_t)(end - line.data) : line.size;
    *input = end ? (slotgate_text){end + 1, input->size - line.size - 1} : (slotgate_text){0};
    return line;
}

bool fuzz_mentions(slotgate_text input, const char *word)
{
    for (size_t at = 0, size = strlen(word); at + size <= input.size; at++)
        if (g_ascii_strncasecmp(input.data + at, word, size) == 0)
            return true;
    return false;
}

/* GLib warns of a misuse, such as setting an error twice, and goes on. */
static void on_warning(G_GNUC_UNUSED const char *domain, GLogLevelFlags level, const char *message,
                       G_GNUC_UNUSED void *context)
{
    if (level & (G_LOG_LEVEL_ERROR | G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING))
        fuzz_fail("GLib", message);
}

int LLVMFuzzerInitialize(G_GNUC_UNUSED int *count, G_GNUC_UNUSED char ***arguments)
{
    REQUIRE(chosen && "tests/fuzz/run starts this program");
    (void)setlocale(LC_CTYPE, "C.UTF-8");
    (void)signal(SIGPIPE, SIG_IGN);
    g_log_set_default_handler(on_warning, NULL);
    if (chosen->set_up)
        chosen->set_up();
    REQUIRE(!chosen->tear_down || atexit(chosen->tear_down) == 0);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    chosen->run((slotgate_text){(const char *)bytes, size});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed)
{
    if (!chosen->mutate)
        return LLVMFuzzerMutate(bytes, size, room);
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    return chosen->mutate(bytes, size, room, random);
}
