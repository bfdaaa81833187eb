/* Keeps users' bytes harmless on their way to the terminal. */
#pragma once

#include "client/admin/json.h"
#include "client/cli/command.h"

/* Prints a string, with \xNN for what a terminal would act on. Returns its width in columns. With
 * `stream` NULL it only measures. */
size_t text_print(FILE *stream, const json_t *string);
/* On stdout, in `room` columns, with an ellipsis if it is cut. */
void text_print_cut(const json_t *string, size_t room);
/* On stdout, with a line's end. It takes the line. */
void text_print_line(json_t *line);
/* Prints "slotgate: " and the message on stderr, and returns EXIT_ERROR. Never pass a token. */
__attribute__((format(printf, 1, 2))) enum exit_status text_complain(const char *format, ...);
_Noreturn void text_exit_out_of_memory(void);
