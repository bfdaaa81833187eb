/* Prepares a config file's text for libconfig, which would misread some of what people write. */
#pragma once

#include "daemon/config/error.h"

enum { SYNTAX_GROUP_MAX = 64 }; /* settings between one pair of braces */

/* One text with its includes in place, no comments, and every number in quotes. */
struct syntax {
    GString *text;
    GArray *origins; /* of each line */
    GStringChunk *paths;
};

struct syntax_origin {
    const char *path;
    unsigned line;
};

/* Call syntax_clear afterwards, whether or not it failed. */
bool syntax_prepare(struct syntax *syntax, const char *path, GError **error);
void syntax_clear(struct syntax *syntax);
/* Where a line of the prepared text, counted from 1, came from. */
struct syntax_origin syntax_origin_of(const struct syntax *syntax, unsigned line);
/* An absolute form of `path`, as written in the file at `written_in`. For g_free. */
char *syntax_resolve_path(const char *path, const char *written_in);
/* A file's bytes less any byte-order mark, or NULL. For g_string_free. */
GString *syntax_read_file(const char *path, unsigned most_mib, GError **error);
