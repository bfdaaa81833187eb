/* Prints the table of commands as help. */
#include "client/cli/command.h"

enum { HELP_COLUMN = 30 };

static void print_parameters(const struct parameter *parameter)
{
    for (; parameter->argument; parameter++) {
        int width = printf("  %s%s%s%s", parameter == common_flags ? "-s, " : "",
                           parameter->flag ? parameter->flag : "",
                           parameter->flag && parameter->placeholder ? " " : "",
                           parameter->placeholder ? parameter->placeholder : "");
        printf("%*s%s\n", HELP_COLUMN - width, "", parameter->help);
    }
}

void help_print_overview(void)
{
    puts("Usage: slotgate [-s SOCKET] COMMAND [OPERANDS] [FLAGS] [--json]");
    for (const struct command *command = commands; command->name; command++) {
        if (command->heading)
            printf("\n%s:\n", command->heading);
        printf("  %-11s%s\n", command->name, command->summary);
    }
    puts("\nFor every command:");
    print_parameters(common_flags);
    puts("\n`slotgate help COMMAND` shows a command's flags and examples.\n"
         "The exit status is 0 when done or admitted, 1 when refused, and 2 on an error.");
}

void help_print_synopsis(FILE *stream, const struct command *command)
{
    fprintf(stream, "Usage: slotgate %s", command->name);
    for (unsigned i = 0; command->operands[i].argument; i++) {
        const struct parameter *operand = &command->operands[i];
        bool optional =
            i >= command->required || (operand->kind == PARAMETER_TIER && command->default_tier);
        fprintf(stream, optional ? " [%s]" : " %s", operand->placeholder);
    }
    fputs(command->flags[0] ? " [FLAGS]\n" : "\n", stream);
}

void help_print_command(const struct command *command)
{
    printf("slotgate %s: %s\n\n", command->name, command->summary);
    help_print_synopsis(stdout, command);
    putchar('\n');
    print_parameters(command->operands);
    for (const struct parameter *const *list = command->flags; *list; list++)
        print_parameters(*list);
    print_parameters(common_flags);
    if (command->examples)
        puts("\nExamples:");
    for (const char *line = command->examples; line && *line; line = strchr(line, '\n') + 1)
        printf("  slotgate %.*s\n", (int)strcspn(line, "\n"), line);
}
