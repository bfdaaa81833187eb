/* What a command of `slotgate` is, and what one run of it was given. */
#pragma once

#include <jansson.h>

#include "client/slotgate.h"

enum exit_status { EXIT_DONE, EXIT_REFUSED, EXIT_ERROR, EXIT_INCOMPLETE };

enum parameter_kind {
    PARAMETER_TEXT,
    PARAMETER_SWITCH,
    PARAMETER_TIER,
    PARAMETER_KEY,      /* the global tier has none; a token's may come from standard input */
    PARAMETER_TOKEN,    /* it may come from standard input */
    PARAMETER_EXTRA,    /* "device=ab12" */
    PARAMETER_AMOUNT,   /* the remaining words, so that it needs no quotes */
    PARAMETER_COUNT,    /* "20K" */
    PARAMETER_DOLLARS,  /* becomes nano-dollars */
    PARAMETER_DURATION, /* becomes milliseconds */
    PARAMETER_LIMIT,    /* begins a limit */
    PARAMETER_SETTING,  /* belongs to the limit before it; with no placeholder it is a switch */
    PARAMETER_UNSET,    /* a switch that names a setting to undo */
};

/* A flag or an operand. A list of them ends with an empty one. */
struct parameter {
    const char *flag;        /* with its dashes; NULL for an operand */
    const char *placeholder; /* NULL if it takes no value */
    const char *argument;    /* its name for slotgate_admin_call */
    enum parameter_kind kind;
    const char *help;
};

enum { OPERANDS_MAX = 3, FLAG_LISTS_MAX = 4, ARGUMENTS_MAX = 256 };

struct invocation;
struct listing;

struct command {
    const char *name, *summary;
    const char *heading; /* in the help, of the group that begins here */
    struct parameter operands[OPERANDS_MAX + 1];
    unsigned required;        /* operands */
    const char *default_tier; /* lets a lone operand be the key */
    const struct parameter *flags[FLAG_LISTS_MAX + 1];
    const char *examples;
    enum exit_status (*run)(struct invocation *); /* NULL: call_and_show */
    void (*show)(const json_t *answer);           /* for people */
    const struct listing *listing; /* for an answer that has its list, in place of `show` */
    const char *done;              /* for a change, in place of `show`: "Blocked" */
};

struct invocation {
    const struct command *command;
    const char *socket_path;
    bool json, csv, http, help, version;
    slotgate_argument arguments[ARGUMENTS_MAX];
    size_t count;
    json_t *texts; /* owns the arguments' values */
};

/* It ends with an empty one. */
extern const struct command commands[];
/* For every command. */
extern const struct parameter common_flags[];

/* Says why and returns false if the words are wrong. Either way, free the invocation. */
bool invocation_parse(struct invocation *invocation, char **words);
void invocation_free(struct invocation *invocation);
/* NULL if it was not given. */
slotgate_argument *invocation_find(struct invocation *invocation, const char *name);
/* The others keep their order. */
void invocation_remove(struct invocation *invocation, slotgate_argument *argument);
uint64_t invocation_number(struct invocation *invocation, const char *name, uint64_t otherwise);

void help_print_overview(void);
void help_print_command(const struct command *command);
/* "slotgate set TIER [KEY] [FLAGS]" and a line's end. */
void help_print_synopsis(FILE *stream, const struct command *command);
