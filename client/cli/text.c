/* Keeps users' bytes harmless on their way to the terminal. */
#include "client/cli/text.h"

#include <stdarg.h>
#include <stdlib.h>
#include <wchar.h>
#include <wctype.h>

enum { MESSAGE_MAX = 4096 };

/* Unicode's direction controls count as printable, but they reorder the rest of the line. */
static bool is_harmless(wchar_t character)
{
    return iswprint((wint_t)character) && !(character >= 0x202a && character <= 0x202e) &&
           !(character >= 0x2066 && character <= 0x2069);
}

static size_t print_bytes(FILE *stream, const char *text, size_t size)
{
    /* Nearly every cell is plain ASCII, which needs no decoding. */
    size_t width = 0;
    while (width < size && text[width] >= ' ' && text[width] <= '~')
        width++;
    if (stream && width)
        fwrite(text, 1, width, stream);
    for (size_t at = width; at < size;) {
        wchar_t character;
        size_t taken = admin_json_decode(text + at, size - at, &character);
        bool harmless = taken && is_harmless(character);
        if (stream && harmless)
            fwrite(text + at, 1, taken, stream);
        else if (stream)
            fprintf(stream, "\\x%02x", (unsigned char)text[at]);
        width += harmless ? (size_t)wcwidth(character) : 4;
        at += harmless ? taken : 1;
    }
    return width;
}

void text_print_cut(const json_t *string, size_t room)
{
    const char *text = json_string_value(string);
    size_t size = json_string_length(string), kept = 0;
    if (text_print(NULL, string) <= room) {
        text_print(stdout, string);
        return;
    }
    for (size_t width = 0, taken; kept < size; kept += taken) {
        taken = admin_json_decode(text + kept, size - kept, &(wchar_t){0}) ?: 1;
        width += print_bytes(NULL, text + kept, taken);
        if (width >= room)
            break;
    }
    print_bytes(stdout, text, kept);
    fputs("…", stdout);
}

size_t text_print(FILE *stream, const json_t *string)
{
    return print_bytes(stream, json_string_value(string), json_string_length(string));
}

void text_print_line(json_t *line)
{
    text_print(stdout, line);
    putchar('\n');
    json_decref(line);
}

enum exit_status text_complain(const char *format, ...)
{
    char message[MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fputs("slotgate: ", stderr);
    print_bytes(stderr, message, strlen(message));
    fputc('\n', stderr);
    return EXIT_ERROR;
}

void text_exit_out_of_memory(void)
{
    fputs("slotgate: out of memory\n", stderr);
    exit(EXIT_ERROR);
}
