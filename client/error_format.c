/* Formats the message of an error, for both libraries. */
#include <stdarg.h>
#include <stdio.h>

#include "client/error.h"

int error_set(int code, const char *format, ...)
{
    char *message;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&message, format, arguments) < 0)
        message = NULL;
    va_end(arguments);
    slotgate_keep_error(message);
    return code;
}
