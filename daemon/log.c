/* Writes log lines to stderr. */
#include "daemon/log.h"

#include <glib.h>
#include <stdio.h>

void log_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    g_autoptr(GString) line = g_string_new("slotgated: ");
    for (const char *next = message; *next; next++) {
        if (g_ascii_iscntrl(*next))
            g_string_append_printf(line, "\\x%02x", (unsigned)*next);
        else
            g_string_append_c(line, *next);
    }
    g_string_append_c(line, '\n');
    (void)fputs(line->str, stderr);
}
