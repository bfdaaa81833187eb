/* Serves the console, whose files are compiled in from daemon/console/. */
#pragma once

#include "daemon/http/http.h"

struct console_file {
    const char *name;
    const unsigned char *bytes;
    size_t size;
};

/* Written by daemon/console/embed. It ends with an empty row. */
extern const struct console_file console_files[];
/* Their context is the struct rules. */
extern const struct http_route console_routes[];
