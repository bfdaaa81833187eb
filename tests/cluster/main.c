/* Simulates clusters on the real engine, borrower and script. See docs/cluster.md. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "tests/cluster/runs.h"
#include "tests/cluster/store.h"

/* Each host takes one of the process's 1,024 thread keys. */
enum { HOSTS_MOST = 1000 };

static int seed = 1, ordeals;
static char *only;

static const GOptionEntry options[] = {
    {"seed", 0, 0, G_OPTION_ARG_INT, &seed, "The seed, or the first of them", "N"},
    {"faults", 0, 0, G_OPTION_ARG_INT, &ordeals, "Put this many small clusters through faults",
     "N"},
    {"only", 0, 0, G_OPTION_ARG_STRING, &only, "Measure only the rows that match", "REGEX"},
    {0},
};

static void allow_many_files(void)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

int main(int count, char **words)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GOptionContext) parser = g_option_context_new("[HOSTS...]");
    g_option_context_add_main_entries(parser, options, NULL);
    g_option_context_parse(parser, &count, &words, &error);
    g_autofree guint64 *sizes = g_new0(guint64, count);
    for (int i = 1; i < count && !error; i++)
        g_ascii_string_to_unsigned(words[i], 10, 2, HOSTS_MOST, &sizes[i], &error);
    if (error) {
        fprintf(stderr, "%s\n", error->message);
        return 2;
    }
    setlinebuf(stdout);
    allow_many_files();
    store_start();
    bool is_well = true;
    for (int i = 0; i < ordeals; i++)
        is_well &= run_ordeal((uint32_t)(seed + i), ordeals == 1);
    for (int i = 1; i < count; i++)
        is_well &= run_figures((unsigned)sizes[i], (uint32_t)seed, only);
    store_stop();
    return is_well ? EXIT_SUCCESS : EXIT_FAILURE;
}
