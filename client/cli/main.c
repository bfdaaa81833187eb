/* slotgate: the command that inspects and steers a running slotgated. */
#include <locale.h>
#include <stdlib.h>

#include "client/cli/call.h"
#include "client/cli/command.h"
#include "client/cli/text.h"

/* All that the command holds is Jansson's, so this spares every caller a check. */
static void *allocate(size_t size)
{
    void *block = malloc(size);
    if (!block)
        text_exit_out_of_memory();
    return block;
}

static enum exit_status dispatch(struct invocation *invocation)
{
    const struct command *command = invocation->command;
    if (invocation->version)
        puts("slotgate " PACKAGE_VERSION);
    else if (!command)
        help_print_overview();
    else if (invocation->help)
        help_print_command(command);
    else
        return command->run ? command->run(invocation) : call_and_show(invocation);
    return invocation->help || invocation->version ? EXIT_DONE : EXIT_ERROR;
}

int main(int count, char **words)
{
    /* Keys are UTF-8 whatever the caller's locale, and so is the output. */
    setlocale(LC_CTYPE, "C.UTF-8");
    json_set_alloc_funcs(allocate, free);

    struct invocation invocation = {0};
    enum exit_status status =
        count > 0 && invocation_parse(&invocation, words + 1) ? dispatch(&invocation) : EXIT_ERROR;
    invocation_free(&invocation);
    if (fflush(stdout) != 0 || ferror(stdout))
        status = text_complain("cannot write the output: %m");
    return (int)status;
}
