/* Turns the word given for one parameter into arguments of the call. A misplaced word may be a
 * token, so no message repeats one. */
#include "client/cli/value.h"

#include <ctype.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <strings.h>
#include <termios.h>
#include <unistd.h>

#include "client/cli/text.h"
#include "proto/amount.h"
#include "proto/suggest.h"

slotgate_argument *invocation_find(struct invocation *invocation, const char *name)
{
    for (size_t i = 0; i < invocation->count; i++) {
        if (!strcmp(invocation->arguments[i].name, name))
            return &invocation->arguments[i];
    }
    return NULL;
}

void invocation_remove(struct invocation *invocation, slotgate_argument *argument)
{
    const slotgate_argument *end = invocation->arguments + --invocation->count;
    memmove(argument, argument + 1, (size_t)(end - argument) * sizeof *argument);
}

uint64_t invocation_number(struct invocation *invocation, const char *name, uint64_t otherwise)
{
    const slotgate_argument *argument = invocation_find(invocation, name);
    return argument ? strtoull(argument->value.data, NULL, 10) : otherwise;
}

static const char *label(const struct parameter *parameter)
{
    return parameter->flag ? parameter->flag : parameter->placeholder;
}

static bool reject(const struct parameter *parameter, const char *fault)
{
    text_complain("%s %s", label(parameter), fault);
    return false;
}

static bool add(struct invocation *invocation, const char *name, const char *value)
{
    if (invocation->count == ARGUMENTS_MAX) {
        text_complain("a command takes at most %d values", ARGUMENTS_MAX);
        return false;
    }
    json_t *copy = json_string_nocheck(value);
    json_array_append_new(invocation->texts, copy);
    invocation->arguments[invocation->count++] =
        (slotgate_argument){name, slotgate_string(json_string_value(copy))};
    return true;
}

/* --- Tokens --- */

static struct termios terminal_before;

static void restore_terminal(int signal_number)
{
    tcsetattr(STDIN_FILENO, TCSANOW, &terminal_before);
    signal(SIGINT, SIG_DFL);
    if (signal_number)
        raise(signal_number);
}

static char *read_unseen(char *line, int size)
{
    if (tcgetattr(STDIN_FILENO, &terminal_before) != 0)
        return fgets(line, size, stdin);
    struct termios unseen = terminal_before;
    unseen.c_lflag = (unseen.c_lflag & ~(tcflag_t)ECHO) | ECHONL;
    signal(SIGINT, restore_terminal);
    tcsetattr(STDIN_FILENO, TCSANOW, &unseen);
    fputs("Token: ", stderr);
    char *read = fgets(line, size, stdin);
    restore_terminal(0);
    return read;
}

static bool add_token_from_input(struct invocation *invocation, const struct parameter *parameter)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char line[SLOTGATE_TEXT_MAX + 8] = "";
    char *token = read_unseen(line, sizeof line) ? line : NULL;
    if (token && !strncmp(token, byte_order_mark, strlen(byte_order_mark)))
        token += strlen(byte_order_mark);
    if (token)
        token[strcspn(token, "\r\n")] = 0;
    if (!token || !*token)
        return reject(parameter, "is -, but standard input has no token on its first line");
    if (strlen(token) > SLOTGATE_TEXT_MAX)
        return reject(parameter, "is longer than 4096 bytes");
    return add(invocation, parameter->argument, token) &&
           (invocation_find(invocation, "literal") || add(invocation, "literal", "true"));
}

static bool add_key(struct invocation *invocation, const struct parameter *parameter,
                    const char *word)
{
    bool is_token =
        parameter->kind == PARAMETER_TOKEN ||
        !strcmp(invocation_find(invocation, "tier")->value.data, tier_names[TIER_TOKEN]);
    if (is_token && !strcmp(word, "-"))
        return add_token_from_input(invocation, parameter);
    return add(invocation, parameter->argument, word);
}

static bool may_name_extra_tier(const char *word)
{
    size_t size = 0;
    while (isalnum((unsigned char)word[size]) || word[size] == '_')
        size++;
    return size && size < TIER_NAME_SIZE && !word[size];
}

static bool add_extra(struct invocation *invocation, const struct parameter *parameter,
                      const char *word)
{
    size_t size = strcspn(word, "=");
    char tier[TIER_NAME_SIZE] = "";
    if (!word[size] || size >= sizeof tier)
        return reject(parameter, "must be a tier's name and a key, as in device=ab12");
    memcpy(tier, word, size);
    return add(invocation, parameter->argument, tier) &&
           add(invocation, "extra_keys", word + size + 1);
}

static bool add_tier(struct invocation *invocation, const struct parameter *parameter,
                     const char *word)
{
    const char *nearest = suggest_nearest(word, tier_names, TIER_COUNT);
    if (nearest && !strcasecmp(word, nearest))
        return add(invocation, parameter->argument, nearest);
    /* Only the daemon knows the extra tiers. */
    if (may_name_extra_tier(word))
        return add(invocation, parameter->argument, word);
    if (nearest)
        text_complain("there is no such tier; did you mean \"%s\"?", nearest);
    else
        text_complain("TIER must be %s", parameter->help);
    return false;
}

/* --- Numbers --- */

static const char *parse_dollars(const char *word, uint64_t *nanodollars)
{
    struct amount amount;
    json_auto_t *with_unit = json_sprintf("%s USD", word);
    if (!with_unit || amount_parse(json_string_value(with_unit), &amount)) {
        const char *fault = amount_parse(word, &amount);
        if (fault)
            return fault;
    }
    *nanodollars = amount.value;
    return amount.unit == UNIT_MONEY ? NULL : "must be dollars, such as 0.25";
}

static const char *parse_milliseconds(const char *word, uint64_t *duration_ms)
{
    uint64_t duration_ns = 0;
    const char *fault = strcmp(word, "0") ? amount_parse_duration(word, &duration_ns) : NULL;
    *duration_ms = (duration_ns + NS_PER_MS - 1) / NS_PER_MS;
    return fault;
}

static bool add_number(struct invocation *invocation, const struct parameter *parameter,
                       const char *word, const char *(*parse)(const char *, uint64_t *))
{
    uint64_t number;
    const char *fault = parse(word, &number);
    if (fault)
        return reject(parameter, fault);
    json_auto_t *digits = json_sprintf("%" PRIu64, number);
    return add(invocation, parameter->argument, json_string_value(digits));
}

static bool add_amount(struct invocation *invocation, const struct parameter *parameter,
                       const char *word)
{
    struct amount amount;
    const char *fault = amount_parse(word, &amount);
    return fault ? reject(parameter, fault) : add(invocation, parameter->argument, word);
}

/* --- Any parameter --- */

static bool may_repeat(const struct parameter *parameter)
{
    return parameter->kind == PARAMETER_LIMIT || parameter->kind == PARAMETER_SETTING ||
           parameter->kind == PARAMETER_UNSET || parameter->kind == PARAMETER_EXTRA;
}

bool value_take(struct invocation *invocation, const struct parameter *parameter, const char *word)
{
    const char *name = parameter->argument;
    if (!may_repeat(parameter) && invocation_find(invocation, name))
        return reject(parameter, "is given twice");
    switch (parameter->kind) {
    case PARAMETER_TIER:
        return add_tier(invocation, parameter, word);
    case PARAMETER_KEY:
    case PARAMETER_TOKEN:
        return add_key(invocation, parameter, word);
    case PARAMETER_EXTRA:
        return add_extra(invocation, parameter, word);
    case PARAMETER_AMOUNT:
        return add_amount(invocation, parameter, word);
    case PARAMETER_COUNT:
        return add_number(invocation, parameter, word, amount_parse_count);
    case PARAMETER_DOLLARS:
        return add_number(invocation, parameter, word, parse_dollars);
    case PARAMETER_DURATION:
        return add_number(invocation, parameter, word, parse_milliseconds);
    case PARAMETER_LIMIT:
        return add(invocation, "limit", "") && add(invocation, name, word);
    case PARAMETER_SETTING:
        if (!invocation_find(invocation, "limit"))
            return reject(parameter, "must follow its --rate, --window, --concurrent or --quota");
        return add(invocation, name, word ? word : "true");
    case PARAMETER_UNSET:
        return add(invocation, name, parameter->flag + strlen("--"));
    default:
        return add(invocation, name, word ? word : "true");
    }
}
