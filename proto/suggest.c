/* Ranks names by the slips of the keyboard that part them from what was typed. */
#include "proto/suggest.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>

enum { COMPARED_MAX = 48 };

static bool same(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* A letter added, dropped or changed is one slip, and so are two neighbours swapped. */
static unsigned count_slips(const char *a, const char *b)
{
    size_t rows = strnlen(a, COMPARED_MAX), columns = strnlen(b, COMPARED_MAX);
    unsigned slips[COMPARED_MAX + 1][COMPARED_MAX + 1];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                slips[i][j] = (unsigned)(i + j);
                continue;
            }
            unsigned least = MIN(slips[i - 1][j], slips[i][j - 1]) + 1;
            least = MIN(least, slips[i - 1][j - 1] + !same(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
                least = MIN(least, slips[i - 2][j - 2] + 1);
            slips[i][j] = least;
        }
    }
    return slips[rows][columns];
}

const char *suggest_nearest(const char *typed, const char *const *names, size_t count)
{
    const char *nearest = NULL;
    unsigned too_many = (unsigned)strnlen(typed, COMPARED_MAX) / 4 + 2;
    for (size_t i = 0; i < count; i++) {
        unsigned slips = count_slips(typed, names[i]);
        if (slips < too_many) {
            too_many = slips;
            nearest = names[i];
        }
    }
    return nearest;
}
