/* Words the hint that follows a misspelt name. */
#include "daemon/config/suggest.h"

#include <glib.h>

enum { LISTED_MAX = 24 };

char *suggest_phrase(const char *typed, const char *const *names, size_t count)
{
    const char *nearest = suggest_nearest(typed, names, count);
    if (nearest)
        return g_strdup_printf("did you mean \"%s\"?", nearest);
    GString *phrase = g_string_new(count ? "expected one of " : "there are none");
    for (size_t i = 0; i < MIN(count, LISTED_MAX); i++)
        g_string_append_printf(phrase, "%s%s", i ? ", " : "", names[i]);
    if (count > LISTED_MAX)
        g_string_append(phrase, " and more");
    return g_string_free(phrase, FALSE);
}
