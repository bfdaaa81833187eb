/* Reads the command line by the table of commands. Flags may stand anywhere after the command, and
 * the common ones before it too. */
#include <ctype.h>

#include "client/cli/command.h"
#include "client/cli/text.h"
#include "client/cli/value.h"
#include "proto/suggest.h"

enum { NAMES_MAX = 64, FLAG_SIZE_MAX = 28, WORDS_MAX = 8 };

struct operands {
    const char *words[WORDS_MAX];
    unsigned count;
};

static bool misused(const struct command *command)
{
    if (command) {
        help_print_synopsis(stderr, command);
        fprintf(stderr, "See `slotgate help %s`.\n", command->name);
    } else {
        fputs("See `slotgate help`.\n", stderr);
    }
    return false;
}

/* --- The command --- */

static bool take_command(struct invocation *invocation, const char *word)
{
    const char *names[NAMES_MAX] = {"help"};
    size_t count = 1;
    if (!strcmp(word, "help")) {
        invocation->help = true;
        return true;
    }
    for (const struct command *command = commands; command->name; command++) {
        if (!strcmp(word, command->name)) {
            invocation->command = command;
            return true;
        }
        names[count++] = command->name;
    }
    const char *nearest = suggest_nearest(word, names, count);
    if (nearest)
        text_complain("there is no command \"%s\"; did you mean \"%s\"?", word, nearest);
    else
        text_complain("there is no such command");
    return misused(NULL);
}

/* --- Flags --- */

/* Returns their count. */
static size_t list_flags(const struct command *command, const struct parameter *flags[NAMES_MAX])
{
    size_t count = 0;
    for (const struct parameter *flag = common_flags; flag->flag; flag++)
        flags[count++] = flag;
    for (size_t i = 0; command && command->flags[i]; i++) {
        for (const struct parameter *flag = command->flags[i]; flag->flag; flag++)
            flags[count++] = flag;
    }
    return count;
}

/* A token may begin with a dash too, so only what is spelt like a flag is repeated. */
static void complain_of_flag(const struct command *command, const char *name, const char *nearest)
{
    const char *owner = command ? command->name : "without a command before it, slotgate";
    if (nearest)
        text_complain("%s has no flag %s; did you mean %s?", owner, name, nearest);
    else if (strlen(name) < FLAG_SIZE_MAX && !name[strspn(name, "-_abcdefghijklmnopqrstuvwxyz")])
        text_complain("%s has no flag %s", owner, name);
    else
        text_complain("%s has no such flag; put -- before an operand that begins with -", owner);
}

static const struct parameter *find_flag(const struct command *command, const char *word)
{
    char typed[FLAG_SIZE_MAX + 1];
    snprintf(typed, sizeof typed, "%.*s", (int)strcspn(word, "="), word);
    const char *name = !strcmp(typed, "-s") ? "--socket" : !strcmp(typed, "-h") ? "--help" : typed;

    const struct parameter *flags[NAMES_MAX];
    const char *names[NAMES_MAX];
    size_t count = list_flags(command, flags);
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(name, flags[i]->flag))
            return flags[i];
        names[i] = flags[i]->flag;
    }
    complain_of_flag(command, name, suggest_nearest(name, names, count));
    return NULL;
}

/* The flags that steer the command itself, and are no part of the call. */
static bool take_own_flag(struct invocation *invocation, const char *name, const char *value)
{
    const struct {
        const char *name;
        bool *given;
    } switches[] = {{"json", &invocation->json},
                    {"csv", &invocation->csv},
                    {"http", &invocation->http},
                    {"help", &invocation->help},
                    {"version", &invocation->version}};
    for (size_t i = 0; i < sizeof switches / sizeof *switches; i++) {
        if (!strcmp(name, switches[i].name))
            return *switches[i].given = true;
    }
    if (strcmp(name, "socket"))
        return false;
    invocation->socket_path = value;
    return true;
}

static bool is_long_flag(const char *word)
{
    return !strncmp(word, "--", 2) && islower((unsigned char)word[2]);
}

/* Takes the flag at `*words`, and moves on to its value if that is a word of its own. */
static bool take_flag(struct invocation *invocation, char ***words)
{
    const struct parameter *flag = find_flag(invocation->command, **words);
    if (!flag)
        return misused(invocation->command);
    const char *equals = strchr(**words, '='), *value = equals ? equals + 1 : NULL;
    /* An empty shell variable must not make the next flag into this one's value. */
    if (flag->placeholder && !value && (*words)[1] && !is_long_flag((*words)[1]))
        value = *++*words;
    if (flag->placeholder && !value) {
        text_complain("%s needs a value: %s %s", flag->flag, flag->flag, flag->placeholder);
        return false;
    }
    if (!flag->placeholder && value) {
        text_complain("%s takes no value", flag->flag);
        return false;
    }
    return take_own_flag(invocation, flag->argument, value) || value_take(invocation, flag, value);
}

/* --- Operands --- */

static bool too_many_operands(const struct command *command)
{
    text_complain("%s was given too many operands; quote a value that has spaces", command->name);
    return misused(command);
}

static bool take_remaining_words(struct invocation *invocation, const struct parameter *operand,
                                 const struct operands *given, unsigned *next)
{
    json_auto_t *joined = admin_json_text(slotgate_string(given->words[(*next)++]));
    while (*next < given->count) {
        json_auto_t *word = admin_json_text(slotgate_string(given->words[(*next)++]));
        json_auto_t *head = joined;
        joined = json_sprintf("%s %s", json_string_value(head), json_string_value(word));
    }
    return value_take(invocation, operand, json_string_value(joined));
}

static bool is_global(struct invocation *invocation)
{
    const slotgate_argument *tier = invocation_find(invocation, "tier");
    return tier && !strcmp(tier->value.data, slotgate_tier_name(SLOTGATE_TIER_GLOBAL));
}

static bool take_operands(struct invocation *invocation, const struct operands *given)
{
    const struct command *command = invocation->command;
    unsigned next = 0;
    for (unsigned i = 0; command->operands[i].argument; i++) {
        const struct parameter *operand = &command->operands[i];
        bool taken = true;
        if (operand->kind == PARAMETER_KEY && is_global(invocation))
            continue;
        if (operand->kind == PARAMETER_TIER && command->default_tier && given->count < 2) {
            taken = value_take(invocation, operand, command->default_tier);
        } else if (next < given->count) {
            taken = operand->kind == PARAMETER_AMOUNT
                        ? take_remaining_words(invocation, operand, given, &next)
                        : value_take(invocation, operand, given->words[next++]);
        } else if (i < command->required) {
            text_complain("%s needs %s (%s)", command->name, operand->placeholder, operand->help);
            return misused(command);
        }
        if (!taken)
            return false;
    }
    return next == given->count || too_many_operands(command);
}

/* --- The line --- */

static bool take_word(struct invocation *invocation, struct operands *operands, const char *word)
{
    if (!invocation->command)
        return take_command(invocation, word);
    if (operands->count == WORDS_MAX)
        return too_many_operands(invocation->command);
    operands->words[operands->count++] = word;
    return true;
}

bool invocation_parse(struct invocation *invocation, char **words)
{
    struct operands operands = {0};
    bool flags_ended = false;
    invocation->texts = json_array();
    for (; *words; words++) {
        bool is_flag = !flags_ended && (*words)[0] == '-' && (*words)[1];
        if (is_flag && !strcmp(*words, "--"))
            flags_ended = true;
        else if (is_flag ? !take_flag(invocation, &words)
                         : !take_word(invocation, &operands, *words))
            return false;
    }
    if (invocation->json && invocation->csv) {
        text_complain("give --json or --csv, not both");
        return false;
    }
    return !invocation->command || invocation->help || invocation->version ||
           take_operands(invocation, &operands);
}

void invocation_free(struct invocation *invocation)
{
    json_decref(invocation->texts);
}
